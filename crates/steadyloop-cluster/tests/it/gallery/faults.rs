//! Bugs that a fault brings out: a crash between two writes, a state that is never seen, a stale
//! cache, and a storm of lists.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use steadyloop::Action;
use steadyloop_cluster::TestCluster;
use steadyloop_cluster::sim::FailureKind::{Differs, OverBudget};
use steadyloop_kube::{Delete, Object, Patch, Reconciler, child_of};

use super::Twin::{self, Buggy, Corrected};
use super::{Database, DatabaseStatus, SHOP, tells_apart};

/// Sets up two children, and looks only for the first. The twin looks for the last.
#[test]
fn takes_the_first_of_two_writes_for_both() {
    fn scenario(cluster: &TestCluster, twin: Twin) {
        cluster.controller("operator", move |client| {
            let reconciler = Reconciler::new(client.api::<Database>(), move |_, cx| {
                let sentinel = if twin == Buggy { "settings" } else { "users" };
                if cx.get::<ConfigMap>(sentinel)?.is_none() {
                    cx.apply_child::<ConfigMap>("settings", json!({}))?;
                    cx.apply_child::<ConfigMap>("users", json!({}))?;
                }
                Ok(Action::Done)
            });
            reconciler.owns(client.api::<ConfigMap>())
        });
        cluster.apply(SHOP);
    }
    tells_apart(scenario, Differs, "ConfigMap default/users: found none, expected one");
}

/// Issues a random password, and notes that in the status. The twin chooses the Secret's name.
#[test]
fn lets_the_server_name_what_must_exist_once() {
    fn scenario(cluster: &TestCluster, twin: Twin) {
        cluster.controller("operator", move |client| {
            Reconciler::new(client.api::<Database>(), move |database, cx| {
                if database.status.is_none() {
                    let mut metadata = child_of(database, "password-1");
                    if twin == Buggy {
                        metadata.generate_name = metadata.name.take();
                    }
                    let password = [("password".to_owned(), cx.random().next_u64().to_string())];
                    let secret = Secret {
                        metadata,
                        string_data: Some(password.into()),
                        ..Secret::default()
                    };
                    match cx.client().api().create(cx, &secret) {
                        Err(error) if !error.is_already_exists() => return Err(error),
                        _ => cx.set_status(&DatabaseStatus { phase: "Issued".to_owned() })?,
                    };
                }
                Ok(Action::Done)
            })
        });
        cluster.apply(SHOP);
    }
    tells_apart(scenario, Differs, "Secret default/password-1*: found 2 of them, expected one");
}

/// Takes its record away when it sees the deletion begin. The twin holds the deletion up for that.
#[test]
fn expects_to_see_an_object_terminating() {
    fn scenario(cluster: &TestCluster, twin: Twin) {
        cluster.controller("operator", move |client| {
            let record = move |database: &Database, cx: &steadyloop_kube::ObjectContext| {
                let (records, name) = (cx.client().api::<ConfigMap>(), cx.key().sibling("record"));
                match database.metadata.annotations.is_some()
                    || database.metadata.deletion_timestamp.is_some()
                {
                    true => drop(records.delete(cx, &name)?),
                    false => drop(records.patch(cx, &name, Patch::Apply(json!({})))?),
                }
                Ok(Action::Done)
            };
            let reconciler = Reconciler::new(client.api::<Database>(), record);
            if twin == Corrected {
                reconciler.finalizer("example.com/record", record)
            } else {
                reconciler
            }
        });
        cluster.apply(SHOP);
        cluster.settle();
        cluster.patch::<Database>(
            "shop",
            json!({ "metadata": { "annotations": { "retired": "yes" } } }),
        );
        cluster.meanwhile(|cluster| _ = cluster.delete::<Database>("shop"));
    }
    tells_apart(scenario, Differs, "ConfigMap default/record: found one, expected none");
}

/// Deletes the volumes of replicas that it does not know of. The twin asks the server first.
#[test]
fn deletes_on_the_word_of_a_stale_cache() {
    fn scenario(cluster: &TestCluster, twin: Twin) {
        cluster.controller("operator", move |client| {
            let reconciler = Reconciler::new(client.api::<Database>(), move |database, cx| {
                let Some(volume) = cx.get::<ConfigMap>("volume-2")? else {
                    return Ok(Action::Done);
                };
                let live =
                    if twin == Corrected { cx.client().api().get(cx, cx.key())? } else { None };
                if live.as_ref().unwrap_or(database).spec.replicas < 3 {
                    let only_that = Delete::new().if_uid(volume.uid());
                    cx.client().api::<ConfigMap>().delete_with(cx, &volume.key(), &only_that)?;
                }
                Ok(Action::Done)
            });
            reconciler.refers_to(client.api::<ConfigMap>(), |_| ["volume-2".to_owned()])
        });
        cluster.apply(SHOP);
        cluster.settle();
        cluster.patch::<Database>("shop", json!({ "spec": { "replicas": 3 } }));
        cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: volume-2}}");
    }
    tells_apart(scenario, Differs, "ConfigMap default/volume-2: found none, expected one");
}

/// Keeps a record of each database. The twin notices that its name has passed to a new one.
#[test]
fn keeps_the_record_of_a_namesake() {
    fn scenario(cluster: &TestCluster, twin: Twin) {
        cluster.controller("operator", move |client| {
            let reconciler = Reconciler::new(client.api::<Database>(), move |database, cx| {
                if twin == Corrected || cx.get::<ConfigMap>("record")?.is_none() {
                    let record = Patch::Apply(json!({ "data": { "uid": database.uid() } }));
                    cx.client().api::<ConfigMap>().patch(
                        cx,
                        &cx.key().sibling("record"),
                        record,
                    )?;
                }
                Ok(Action::Done)
            });
            reconciler.refers_to(client.api::<ConfigMap>(), |_| ["record".to_owned()])
        });
        cluster.apply(SHOP);
        cluster.settle();
        cluster.delete::<Database>("shop");
        cluster.delete::<ConfigMap>("record");
        cluster.meanwhile(|cluster| cluster.apply(SHOP));
    }
    tells_apart(scenario, Differs, "expected \"<UID of Database shop>\"");
}

/// After a failed write it lists all there is and tries again at once. The twin backs off.
#[test]
fn lists_in_a_storm_while_its_writes_fail() {
    fn scenario(cluster: &TestCluster, twin: Twin) {
        let operator = cluster.controller("operator", move |client| {
            Reconciler::new(client.api::<Database>(), move |_, cx| {
                let maps = cx.client().api::<ConfigMap>();
                match maps.patch(cx, cx.key(), Patch::Apply(json!({}))) {
                    Err(_) if twin == Buggy => {
                        maps.list(cx)?;
                        Ok(Action::RequeueAfter(Duration::from_millis(100)))
                    }
                    written => written.map(|_| Action::Done),
                }
            })
        });
        operator.budget("list", 30);
        cluster.apply(SHOP);
    }
    let failure = tells_apart(scenario, OverBudget, "more than 30 \"list\" calls in a minute");
    assert_eq!(failure.faults(), [steadyloop_cluster::sim::Fault::Outage]);
}
