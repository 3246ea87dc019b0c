//! Roles from recorded requests. What the real server demands is checked in `tests/`.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::{Value, json};
use steadyloop::{Action, Config, Manager};
use steadyloop_cluster::sim::Simulation;
use steadyloop_cluster::{Permissions, TestCluster};
use steadyloop_kube::{Client, Patch, Reconciler, Recorder};

use crate::reconciler::{Mirror, empty_cluster, mirror, mirrors};

/// Each rule as `NAMESPACE: RESOURCES [NAMES] VERBS`.
fn rules(permissions: &Permissions) -> Vec<String> {
    let mut lines = Vec::new();
    for role in permissions.manifests() {
        for rule in role["rules"].as_array().into_iter().flatten() {
            let lists = ["resources", "resourceNames", "verbs"].map(|field| rule[field].as_array());
            let words = lists
                .into_iter()
                .flatten()
                .map(|list| Vec::from_iter(list.iter().filter_map(Value::as_str)).join(","));
            let namespace = role["metadata"]["namespace"].as_str().unwrap_or("all");
            lines.push(format!("{namespace}: {}", Vec::from_iter(words).join(" ")));
        }
    }
    lines
}

fn live(
    cluster: &TestCluster,
    operator: impl Fn(&Client) -> Manager<'static> + Send + Sync + 'static,
) {
    cluster.process("operator", operator);
    let secret = json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": "s" } });
    cluster.apply([json!(mirror("a", "s")), secret]);
    cluster.wait_until("it has a status", |cluster| {
        cluster.get::<Mirror>("a").unwrap().status.is_some()
    });
    cluster.settle();
    cluster.delete::<Mirror>("a");
    cluster.settle();
}

fn recorded(operator: fn(&Client) -> Manager<'static>) -> Vec<String> {
    let (cluster, permissions) = (empty_cluster(None), Permissions::new("mirrors", "home"));
    cluster.controller("unrecorded", |client| {
        Reconciler::new(client.api::<ConfigMap>(), |_, _| Ok(Action::Done))
    });
    cluster.record(&permissions);
    live(&cluster, operator);
    rules(&permissions)
}

fn marking(api: steadyloop_kube::Api<Mirror>, events: Recorder) -> Manager<'static> {
    let manager = Manager::new().controller(events.clone());
    manager.controller(Reconciler::new(api, move |mirror, cx| {
        events.normal(cx, mirror, "Seen", "");
        cx.set_status(&json!({ "conditions": [] })).map(|_| Action::Done)
    }))
}

#[test]
fn the_roles_are_the_same_with_and_without_faults() {
    let operator = |client: &Client| {
        Manager::new().controller(mirrors(client)).election(client.election("lock"))
    };
    let permissions = Permissions::new("mirrors", "home");
    let simulation = Simulation::new(|sim| {
        let cluster = empty_cluster(Some(sim));
        cluster.record(&permissions);
        live(&cluster, operator);
    });
    simulation.seeds(0..30).check();
    let expected = [
        "all: configmaps create,delete,get,list,patch,watch",
        "all: secrets list,watch",
        "all: mirrors get,list,patch,watch",
        "all: mirrors/finalizers update",
        "all: mirrors/status patch",
        "home: leases create,list",
        "home: leases lock get,update",
    ];
    assert_eq!(rules(&permissions), expected);
    assert_eq!(recorded(operator), expected);
}

#[test]
fn an_operator_of_one_namespace_gets_no_cluster_role() {
    let expected = [
        "default: events create,patch",
        "default: mirrors get,list,watch",
        "default: mirrors/status patch",
    ];
    assert_eq!(
        recorded(|client| marking(client.api().within("default"), Recorder::new(client, "m"))),
        expected
    );
}

#[test]
fn a_watch_of_one_object_is_granted_for_that_object_alone() {
    let rules = recorded(|client| {
        let one = client.api::<Secret>().within("kube-system").fields("metadata.name=settings");
        marking(client.api(), Recorder::log_only("m"))
            .controller(Reconciler::new(one, |_, _| Ok(Action::Done)))
    });
    assert_eq!(
        rules,
        [
            "all: mirrors get,list,watch",
            "all: mirrors/status patch",
            "kube-system: secrets settings list,watch"
        ]
    );
}

#[test]
fn a_write_to_an_object_that_is_watched_alone_keeps_its_name_beside_a_wider_watch() {
    let rules = recorded(|client| {
        let one = client.api::<Secret>().within("default").fields("metadata.name=s");
        let labeller = Reconciler::new(one, |_, cx| {
            let label = Patch::Merge(json!({ "metadata": { "labels": { "seen": "yes" } } }));
            cx.client().api::<Secret>().patch(cx, cx.key(), label).map(|_| Action::Done)
        });
        let all = Reconciler::new(client.api::<Secret>(), |_, _| Ok(Action::Done));
        let manager = marking(client.api(), Recorder::log_only("m")).controller(labeller);
        manager.controller(all.with_config(Config::new().name("all")))
    });
    assert!(rules.iter().any(|rule| rule.ends_with("secrets s get,patch")), "{rules:?}");
}

#[test]
fn shards_need_every_lease_of_their_namespace() {
    let rules = recorded(|client| {
        marking(client.api(), Recorder::log_only("m")).election(client.election("lock").shards(2))
    });
    assert_eq!(rules.last().unwrap(), "home: leases create,delete,get,list,update");
}

#[test]
fn a_watch_in_one_namespace_keeps_only_its_own_resource_there() {
    let rules = recorded(|client| {
        let settings = Reconciler::new(client.api::<Secret>().within("default"), |_, cx| {
            let label = Patch::Merge(json!({ "metadata": { "labels": { "seen": "yes" } } }));
            cx.client().api::<Secret>().patch(cx, cx.key(), label).map(|_| Action::Done)
        });
        let also_in_place = client.api::<Mirror>().within("default");
        marking(client.api(), Recorder::new(client, "m")).controller(settings).controller(
            Reconciler::new(also_in_place, |_, _| Ok(Action::Done))
                .with_config(Config::new().or_named(|| "in-place".to_owned())),
        )
    });
    let expected = [
        "all: events create,patch",
        "all: mirrors get,list,watch",
        "all: mirrors/status patch",
        "default: secrets get,list,patch,watch",
    ];
    assert_eq!(rules, expected);
}

#[test]
fn a_lease_with_member_in_its_name_is_no_sign_of_shards() {
    let rules = recorded(|client| {
        marking(client.api(), Recorder::log_only("m")).election(client.election("team-member-sync"))
    });
    assert_eq!(rules.last().unwrap(), "home: leases team-member-sync get,update");
}
