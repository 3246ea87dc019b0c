//! Each sort of call, written once for both back ends.

use std::time::Duration;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::autoscaling::v1::Scale;
use k8s_openapi::api::core::v1::{ConfigMap, Event, Pod};
use k8s_openapi::api::rbac::v1::ClusterRole;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{from_value, json};
use steadyloop::election::check_lock_for_shards;
use steadyloop::{Clock, Context, Manager, ManualClock, Random};
use steadyloop_cluster::InProcess;
use steadyloop_kube::{
    Client, CustomResource, Delete, DynamicObject, ErrorKind, Kind, LeaseLock, Metadata, Object,
    ObjectKey, Patch, Recorder, WatchEvent, retry_on_conflict,
};
use steadyloop_store::{Options, Store};
use steadyloop_tests::ControlPlane;

use super::{config_map, create_namespace, if_changed, key, pod};

const CASES: &[fn(&Client, &Context)] = &[
    errors_can_be_matched_and_name_the_object,
    every_patch_type_is_understood,
    an_unknown_field_is_not_applied,
    lists_page_and_watches_resume_from_them,
    subresources_are_read_and_written,
    finalizers_hold_an_object_and_spare_those_of_others,
    custom_resources_are_installed_discovered_and_read_dynamically,
    events_about_cluster_wide_objects_and_names_with_colons_are_accepted,
    leases_pass_the_lock_suite,
    if_changed::a_status_passes_a_new_finalizer_and_spares_a_namesake,
    if_changed::an_apply_is_sent_exactly_when_it_would_change_something,
];

#[test]
fn calls_work_on_the_embedded_store() {
    let client = Client::new(InProcess(Store::new(Options::new(Clock::system(), Random::new()))));
    CASES.iter().for_each(|case| case(&client, &Context::background()));
}

#[test]
#[ignore = "needs a real control plane"]
fn calls_work_on_a_real_server() {
    let plane = ControlPlane::start();
    CASES.iter().for_each(|case| case(&plane.client(), &Context::background()));
}

fn errors_can_be_matched_and_name_the_object(client: &Client, cx: &Context) {
    let maps = client.api::<ConfigMap>();
    assert_eq!(maps.get(cx, &key("errors")).unwrap(), None);
    let first = maps.create(cx, &config_map("errors", json!({}))).unwrap().object().unwrap();
    let taken = maps.create(cx, &config_map("errors", json!({}))).unwrap_err();
    assert!(taken.is_already_exists());
    assert!(taken.to_string().starts_with("cannot create configmaps default/errors: "), "{taken}");
    let invalid = maps.create(cx, &config_map("No Good", json!({}))).unwrap_err();
    assert_eq!(invalid.kind(), ErrorKind::Invalid);

    maps.patch(cx, &key("errors"), Patch::Merge(json!({ "data": { "a": "1" } }))).unwrap();
    let mut copies = [Some(first)].into_iter();
    let mut tries = 0;
    let updated = retry_on_conflict(cx, || {
        tries += 1;
        let read = copies.next().map_or_else(|| maps.get(cx, &key("errors")), Ok)?;
        maps.update(cx, &ConfigMap { data: None, ..read.unwrap() })
    });
    assert_eq!((tries, updated.unwrap().object().unwrap().data), (2, None));

    let other = Delete::new().if_uid("another");
    assert!(maps.delete_with(cx, &key("errors"), &other).unwrap_err().is_conflict());
    assert!(maps.delete(cx, &key("errors")).unwrap());
    assert!(!maps.delete(cx, &key("errors")).unwrap());
}

fn an_unknown_field_is_not_applied(client: &Client, cx: &Context) {
    let misspelt = json!({ "dada": { "a": "1" } });
    let refused = client.api::<ConfigMap>().patch(cx, &key("typo"), Patch::Apply(misspelt));
    assert!(refused.unwrap_err().message().contains("dada"));
    assert_eq!(client.api::<ConfigMap>().get(cx, &key("typo")).unwrap(), None);
}

fn every_patch_type_is_understood(client: &Client, cx: &Context) {
    let (maps, key) = (client.with_field_manager("one").api::<ConfigMap>(), key("patches"));
    maps.patch(cx, &key, Patch::Apply(json!({ "data": { "kept": "1", "left": "1" } }))).unwrap();
    for patch in [
        Patch::Merge(json!({ "data": { "merge": "1" } })),
        Patch::Strategic(json!({ "data": { "strategic": "1" } })),
        Patch::Json(json!([{ "op": "add", "path": "/data/json", "value": "1" }])),
        Patch::Apply(json!({ "data": { "kept": "1" } })),
    ] {
        maps.patch(cx, &key, patch).unwrap();
    }
    let (rival, change) = (client.api::<ConfigMap>(), json!({ "data": { "kept": "2" } }));
    assert!(rival.patch(cx, &key, Patch::ApplyUnforced(change.clone())).unwrap_err().is_conflict());
    let data = rival.patch(cx, &key, Patch::Apply(change)).unwrap().object().unwrap().data;
    assert_eq!(json!(data), json!({ "kept": "2", "merge": "1", "strategic": "1", "json": "1" }));
}

fn lists_page_and_watches_resume_from_them(client: &Client, cx: &Context) {
    create_namespace(client, "paged");
    let maps = client.api::<ConfigMap>().within("paged").labels("tier in (a, b)".parse().unwrap());
    for (name, tier) in [("one", "a"), ("other", "c"), ("three", "b"), ("two", "a")] {
        maps.create(cx, &config_map(name, json!({ "tier": tier }))).unwrap();
    }
    let first = maps.page(cx, 2, None).unwrap();
    let rest = maps.page(cx, 2, first.next.as_deref()).unwrap();
    assert_eq!((first.items.len(), rest.items.len(), rest.next), (2, 1, None));
    let named = client.api::<Metadata<ConfigMap>>().fields("metadata.name=two").list(cx).unwrap();
    assert_eq!(named.iter().map(Object::key).collect::<Vec<_>>(), [ObjectKey::new("paged", "two")]);

    maps.delete(cx, &ObjectKey::new("paged", "one")).unwrap();
    let mut changes = maps.watch(cx, &first.version).unwrap().map(Result::unwrap);
    let change = changes.find(|change| !matches!(change, WatchEvent::Bookmark(_)));
    assert!(matches!(change, Some(WatchEvent::Deleted(map)) if map.key().name() == "one"));
}

fn subresources_are_read_and_written(client: &Client, cx: &Context) {
    let (sets, labels) = (client.api::<ReplicaSet>(), json!({ "app": "scaled" }));
    let template = json!({ "metadata": { "labels": labels }, "spec": pod("").spec });
    let spec =
        json!({ "replicas": 1, "selector": { "matchLabels": labels }, "template": template });
    sets.patch(cx, &key("scaled"), Patch::Apply(json!({ "spec": spec }))).unwrap();
    let none = Patch::Merge(json!({ "spec": { "replicas": 0 } }));
    sets.patch_subresource(cx, &key("scaled"), "scale", none).unwrap();
    let scale: Scale = sets.get_subresource(cx, &key("scaled"), "scale").unwrap().unwrap();
    assert_eq!(scale.spec.unwrap_or_default().replicas.unwrap_or(0), 0);

    let pods = client.api::<Pod>();
    pods.create(cx, &pod("bound")).unwrap();
    let binding = json!({ "metadata": { "name": "bound" }, "target": { "name": "elsewhere" } });
    pods.create_subresource(cx, &key("bound"), "binding", &binding).unwrap();
    assert!(pods.delete(cx, &key("bound")).unwrap());
    assert!(pods.get(cx, &key("bound")).unwrap().unwrap().metadata.deletion_timestamp.is_some());
    pods.delete_with(cx, &key("bound"), &Delete::new().grace(Duration::ZERO)).unwrap();
    assert_eq!(pods.get(cx, &key("bound")).unwrap(), None);
}

fn finalizers_hold_an_object_and_spare_those_of_others(client: &Client, cx: &Context) {
    let maps = client.api::<ConfigMap>();
    let present = || maps.get(cx, &key("held")).unwrap();
    let bare = maps.create(cx, &config_map("held", json!({}))).unwrap().object().unwrap();
    maps.add_finalizer(cx, &bare, "example.com/theirs").unwrap();
    assert!(maps.add_finalizer(cx, &bare, "example.com/ours").unwrap_err().is_conflict());
    maps.add_finalizer(cx, &present().unwrap(), "example.com/ours").unwrap();
    maps.delete(cx, &key("held")).unwrap();
    maps.remove_finalizer(cx, &present().unwrap(), "example.com/ours").unwrap();
    assert_eq!(present().unwrap().metadata.finalizers.unwrap(), ["example.com/theirs"]);
    maps.remove_finalizer(cx, &present().unwrap(), "example.com/theirs").unwrap();
    assert_eq!(present(), None);
}

#[derive(Clone, CustomResource, Debug, Deserialize, JsonSchema, Serialize)]
#[kube(group = "example.com", version = "v1", kind = "Dial", namespaced, status = "DialStatus")]
#[kube(crates(kube_core = "steadyloop_kube::kube_core"))]
struct DialSpec {
    setting: u8,
}

#[derive(Clone, Debug, Deserialize, JsonSchema, Serialize)]
struct DialStatus {
    reading: u8,
}

fn custom_resources_are_installed_discovered_and_read_dynamically(client: &Client, cx: &Context) {
    assert!(client.discover_kind(cx, "example.com/v1", "Dial").unwrap_err().is_not_found());
    client.install_crd::<Dial>(cx).unwrap();
    client.install_crd::<Dial>(cx).unwrap();
    let (dials, wanted) = (client.api(), Dial::new("volume", DialSpec { setting: 11 }));
    dials.apply(cx, &wanted).unwrap();
    dials.apply_status(cx, &key("volume"), &DialStatus { reading: 10 }).unwrap();

    let kind = steadyloop_tests::eventually("the kind is discovered", || {
        let discovery = client.discover(cx).unwrap();
        discovery.supporting(&["watch"]).find(|kind| kind.name() == "Dial").cloned()
    });
    assert_eq!(kind, Kind::of::<Dial>());
    let read = client.dynamic::<DynamicObject>(&kind).get(cx, &key("volume")).unwrap().unwrap();
    assert_eq!(read.data, json!({ "spec": { "setting": 11 }, "status": { "reading": 10 } }));

    dials.delete(cx, &key("volume")).unwrap();
    let late = dials.apply_status(cx, &key("volume"), &DialStatus { reading: 9 });
    assert!(late.unwrap_err().is_not_found());
}

fn events_about_cluster_wide_objects_and_names_with_colons_are_accepted(
    client: &Client,
    cx: &Context,
) {
    let role: ClusterRole = from_value(json!({ "metadata": { "name": "system:Odd:" } })).unwrap();
    let role = client.api().create(cx, &role).unwrap().object().unwrap();
    let recorder = Recorder::new(client, "auditor");
    let manager = Manager::new().controller(&recorder);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    for _ in 0..2 {
        recorder.warning(cx, &role, "Unused", "nobody has this role");
        stepper.run_for(Duration::ZERO).unwrap();
    }
    let events = client.api::<Event>().fields("involvedObject.kind=ClusterRole").list(cx).unwrap();
    let [event] = &events[..] else { panic!("{events:?}") };
    assert_eq!((event.count, event.involved_object.uid.as_deref()), (Some(2), Some(role.uid())));
}

fn leases_pass_the_lock_suite(client: &Client, cx: &Context) {
    check_lock_for_shards(cx, || LeaseLock::new(client)).unwrap();
}
