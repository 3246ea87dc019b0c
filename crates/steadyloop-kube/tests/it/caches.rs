use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::api::apps::v1::ReplicaSet;
use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::{Value, from_value, json};
use steadyloop::{Context, Manager, ManualClock};
use steadyloop_kube::{ErrorKind, Informer, Object, ObjectKey};

use crate::script::{Closures, Script, idle, key, object, reconciled, status};

pub(crate) const PODS: &str = "/api/v1/pods";

pub(crate) fn pod(name: &str, version: u64) -> Value {
    object(name, version, json!({}))
}

pub(crate) fn names(pods: Vec<Arc<Pod>>) -> Vec<String> {
    pods.iter().map(|pod| pod.key().name().to_owned()).collect()
}

pub(crate) fn manager_of(pods: &Informer<Pod>) -> Manager<'_> {
    Manager::new().controller(Closures(|| pods.keys(), idle))
}

#[test]
fn an_empty_page_goes_on_and_an_empty_token_finishes() {
    let (script, client) = Script::with_client();
    let page = |token, items| json!({ "metadata": { "resourceVersion": "5", "continue": token }, "items": items });
    script.answer(200, page("a/b=", Value::Null));
    script.answer(200, page("", json!([pod("web", 1)])));
    let pods = client.informer();
    assert_eq!(pods.list().unwrap_err().kind(), ErrorKind::NotSynced);
    let manager = manager_of(&pods);
    assert_eq!(
        reconciled(&manager.stepper(1, &ManualClock::new(), 1).unwrap(), 0),
        ["default/web"]
    );
    assert_eq!(script.take_calls()[1..], ["GET /api/v1/pods?limit=500&continue=a%2Fb%3D"]);
}

#[test]
fn a_kind_without_namespaces_ignores_that_of_a_key() {
    let (script, client) = Script::with_client();
    script.list(1, &[json!({ "metadata": { "name": "a", "resourceVersion": "1" } })]);
    let nodes = client.informer::<Node>();
    let manager = Manager::new().controller(Closures(|| nodes.keys(), idle));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(reconciled(&stepper, 0), ["a"]);
    assert!(nodes.get(&key("web").sibling("a")).unwrap().is_some());
}

#[test]
fn every_form_of_an_expired_version_lists_again_after_a_backoff() {
    let mut too_large = status(504, "Timeout");
    too_large["details"] = json!({ "causes": [{ "reason": "ResourceVersionTooLarge" }] });
    let forms: [&dyn Fn(&Script); 4] = [
        &|script| script.answer_stream(410, &status(410, "Gone").to_string()),
        &|script| script.answer_stream(504, &too_large.to_string()),
        &|script| script.show(PODS, "ERROR", status(410, "Expired")),
        &|script| script.show(PODS, "ERROR", too_large.clone()),
    ];
    for expire in forms {
        let (script, client) = Script::with_client();
        script.list(1, &[pod("old", 1)]);
        expire(&script);
        script.answer(200, json!({ "metadata": { "resourceVersion": "2", "continue": "more" } }));
        script.answer(410, status(410, "Expired"));
        script.list(3, &[pod("new", 3)]);
        let pods = client.informer();
        let manager = manager_of(&pods);
        let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
        assert_eq!(reconciled(&stepper, 0), ["default/old"]);
        assert_eq!(reconciled(&stepper, 1), ["default/new", "default/old"]);
        assert_eq!(names(pods.list().unwrap()), ["new"]);
    }
}

#[test]
fn a_watch_resumes_from_its_last_bookmark() {
    let (script, client) = Script::with_client();
    script.list(1, &[]);
    let bookmark =
        json!({ "type": "BOOKMARK", "object": { "metadata": { "resourceVersion": "9" } } });
    script.answer_stream(200, &format!("{bookmark}\n"));
    let pods = client.informer();
    reconciled(&manager_of(&pods).stepper(1, &ManualClock::new(), 1).unwrap(), 1);
    let requests = script.take_requests();
    assert!(requests[2].uri().query().unwrap().contains("resourceVersion=9&"), "{requests:?}");
}

#[test]
fn one_object_that_does_not_decode_spoils_neither_its_page_nor_the_watch() {
    let (script, client) = Script::with_client();
    let bad = |version| json!({ "metadata": pod("bad", version)["metadata"], "spec": 7 });
    script.list(2, &[bad(1), pod("listed", 2)]);
    script.show(PODS, "MODIFIED", bad(3));
    script.show(PODS, "ADDED", pod("watched", 4));
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    reconciled(&stepper, 0);
    assert_eq!(names(pods.list().unwrap()), ["listed", "watched"]);
}

#[test]
fn a_forbidden_list_is_an_error_that_names_the_verb_and_the_resource() {
    let (script, client) = Script::with_client();
    (0..100).for_each(|_| script.answer(403, status(403, "Forbidden")));
    let pods = client.api().within("shop").informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let error = stepper.run_for(Duration::from_secs(30)).unwrap_err();
    let report = steadyloop::report(&error).to_string();
    assert!(report.contains("cannot list pods in shop: Forbidden"), "{report}");
}

#[test]
fn informers_are_shared_by_namespace_and_drop_managed_fields_unless_asked() {
    let (script, client) = Script::with_client();
    let managed = |namespace| {
        object(
            namespace,
            1,
            json!({ "namespace": namespace, "managedFields": [{ "manager": "x" }] }),
        )
    };
    let both = client.api::<Pod>().within_each(["b", "a"]).informer();
    script.list(1, &[managed("a")]);
    let only_a = client.clone().api::<Pod>().within("a").informer();
    let first = manager_of(&only_a);
    let first = first.stepper(1, &ManualClock::new(), 1).unwrap();
    reconciled(&first, 0);
    script.list(1, &[managed("b")]);
    let second = manager_of(&both);
    let second = second.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(reconciled(&second, 0), ["a/a", "b/b"]);
    assert_eq!(script.take_calls().len(), 2);
    assert_eq!(names(both.list_in("b").unwrap()), ["b"]);
    assert_eq!(both.get(&key("a")).unwrap(), None);
    assert_eq!(both.list().unwrap()[0].metadata.managed_fields, None);

    script.list(1, &[managed("a")]);
    let whole = client.api::<Pod>().within("a").with_managed_fields().informer();
    let third = manager_of(&whole);
    let third = third.stepper(1, &ManualClock::new(), 1).unwrap();
    reconciled(&third, 0);
    assert!(
        whole.get(&ObjectKey::new("a", "a")).unwrap().unwrap().metadata.managed_fields.is_some()
    );
}

#[test]
fn only_a_new_generation_passes_the_generation_filter() {
    let (script, client) = Script::with_client();
    let at = |version, generation| object("web", version, json!({ "generation": generation }));
    script.list(1, &[at(1, 1)]);
    let pods = client.informer::<Pod>();
    let manager = Manager::new().controller(Closures(|| pods.generations(), idle));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(reconciled(&stepper, 0).len(), 1);
    for (change, object, runs) in
        [("MODIFIED", at(2, 1), 0), ("MODIFIED", at(3, 2), 1), ("DELETED", at(4, 2), 1)]
    {
        script.show(PODS, change, object);
        assert_eq!(reconciled(&stepper, 0).len(), runs);
    }
}

#[test]
fn a_change_wakes_the_old_and_the_new_controller_and_no_other_owner() {
    let (script, client) = Script::with_client();
    let owned = |name, version, api_version, owner, controller| {
        let reference = json!({
            "apiVersion": api_version, "kind": "ReplicaSet", "name": owner, "uid": owner, "controller": controller,
        });
        object(name, version, json!({ "ownerReferences": [reference] }))
    };
    let mut foreign = owned("foreign", 4, "apps/v1", "new", true);
    foreign["metadata"]["namespace"] = "other".into();
    let lookalike = owned("lookalike", 2, "example.com/v1", "theirs", true);
    let items = [
        owned("web", 1, "apps/v1", "old", true),
        lookalike,
        owned("loose", 3, "apps/v1", "new", false),
        foreign,
    ];
    script.list(4, &items);
    let pods = client.informer::<Pod>();
    let manager = Manager::new().controller(Closures(|| pods.owners::<ReplicaSet>(), idle));
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    assert_eq!(reconciled(&stepper, 0), ["default/old", "other/new"]);
    script.show(PODS, "MODIFIED", owned("web", 5, "apps/v1beta2", "new", true));
    assert_eq!(reconciled(&stepper, 0), ["default/new", "default/old"]);
    let set: ReplicaSet = from_value(pod("new", 1)).unwrap();
    assert_eq!(names(pods.owned_by(&set).unwrap()), ["web"]);
}

#[test]
fn an_event_is_read_however_its_line_is_laid_out() {
    let (script, client) = Script::with_client();
    script.list(1, &[]);
    let lines = [
        format!(r#"{{"type":"ADDED","object":{}}}"#, pod("usual", 2)),
        format!(r#"{{"type":"ADDED","object":{},"more":{{}}}}"#, pod("with-more", 3)),
        format!(r#"{{ "object": {}, "type": "MODIFIED" }}"#, pod("turned", 4)),
    ];
    script.answer_stream(200, &lines.join("\r\n"));
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    reconciled(&stepper, 0);
    assert_eq!(names(pods.list().unwrap()), ["turned", "usual", "with-more"]);
}

#[test]
fn an_object_that_never_decoded_is_an_error_and_its_key_fails() {
    for source in [Informer::<Pod>::keys, Informer::generations] {
        let (script, client) = Script::with_client();
        script.list(1, &[json!({ "metadata": pod("bad", 1)["metadata"], "spec": 7 })]);
        let pods = client.informer::<Pod>();
        let read = |_: &Context| pods.get(&key("bad")).map(drop);
        let manager = Manager::new().controller(Closures(|| source(&pods), read));
        let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
        assert!(reconciled(&stepper, 10).len() > 2, "it is queued, and retried");
        let error = pods.get(&key("bad")).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Decode);
        assert!(error.to_string().contains("default/bad"), "{error}");

        script.show(PODS, "MODIFIED", pod("bad", 2));
        assert_eq!(reconciled(&stepper, 60), ["default/bad"]);
    }
}

#[test]
fn informers_that_nobody_uses_are_given_back() {
    let (_, client) = Script::with_client();
    // Each cache holds the transport.
    let holders = || Arc::strong_count(client.transport());
    let before = holders();
    for tenant in 0..100 {
        let pods = client.api::<Pod>().within(&format!("tenant-{tenant}")).informer();
        let kept = (pods.keys(), pods.index(|_| [()]));
        drop(pods);
        assert_eq!(holders(), before + 1);
        drop(kept);
    }
    assert_eq!(holders(), before);
}

#[test]
fn an_index_keeps_its_cache_shared() {
    let (script, client) = Script::with_client();
    script.list(1, &[pod("web", 1)]);
    let index = client.informer::<Pod>().index(|_| [()]);
    let pods = client.informer();
    let manager = manager_of(&pods);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    reconciled(&stepper, 0);
    assert_eq!(index.count(&()).unwrap(), 1);
}
