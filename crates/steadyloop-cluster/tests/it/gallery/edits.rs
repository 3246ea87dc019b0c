//! Bugs that a generated scenario brings out.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use steadyloop::Action;
use steadyloop_cluster::TestCluster;
use steadyloop_cluster::sim::FailureKind::{Differs, Panic};
use steadyloop_cluster::sim::{FailureKind, Simulation};
use steadyloop_kube::{Object, ObjectContext, Patch, Reconciler, Result};

use super::Twin::{self, Buggy, Corrected};
use super::{Database, DatabaseStatus, SHOP, cluster_in, tells_apart};

type Reconcile = fn(&Database, &ObjectContext, Twin) -> Result<()>;

fn start(cluster: &TestCluster, twin: Twin, reconcile: Reconcile) {
    cluster.controller("operator", move |client| {
        let reconciler = Reconciler::new(client.api(), move |database, cx| {
            reconcile(database, cx, twin).map(|()| Action::Done)
        });
        reconciler.owns(client.api::<ConfigMap>()).owns(client.api::<Secret>())
    });
}

macro_rules! with_edits {
    ($reconcile:expr) => {
        |cluster: &TestCluster, twin: Twin| {
            start(cluster, twin, $reconcile);
            cluster.edits(SHOP).play();
        }
    };
}

/// Returns the edits that are left after shrinking.
#[track_caller]
fn needed_edits(scenario: fn(&TestCluster, Twin), kind: FailureKind, symptom: &str) -> Vec<String> {
    let failure = tells_apart(scenario, kind, symptom);
    assert_eq!(failure.faults(), []);
    let report = failure.to_string();
    let edits = report.lines().filter_map(|line| line.split_once("edit databases default/shop: "));
    edits.map(|(_, edit)| edit.to_owned()).collect()
}

/// The twin applies its child each time.
fn creates_and_never_updates(database: &Database, cx: &ObjectContext, twin: Twin) -> Result<()> {
    if twin == Corrected || cx.get::<ConfigMap>("settings")?.is_none() {
        let data = json!({ "replicas": database.spec.replicas.to_string() });
        cx.apply_child::<ConfigMap>("settings", json!({ "data": data }))?;
    }
    Ok(())
}

/// The twin deletes the members that are no longer wanted.
fn never_scales_down(database: &Database, cx: &ObjectContext, twin: Twin) -> Result<()> {
    let wanted = Vec::from_iter((0..database.spec.replicas).map(|index| format!("member-{index}")));
    for name in &wanted {
        cx.apply_child::<ConfigMap>(name, json!({}))?;
    }
    for member in cx.children::<ConfigMap>()? {
        if twin == Corrected && !wanted.iter().any(|name| name == member.key().name()) {
            cx.client().api::<ConfigMap>().delete(cx, &member.key())?;
        }
    }
    Ok(())
}

#[test]
fn never_updates_a_child() {
    let symptom = "ConfigMap default/settings data.replicas: found";
    let edits = needed_edits(with_edits!(creates_and_never_updates), Differs, symptom);
    assert!(matches!(&edits[..], [edit] if edit.starts_with("spec.replicas=")), "{edits:?}");
}

#[test]
fn never_removes_a_child() {
    let edits = needed_edits(with_edits!(never_scales_down), Differs, "found one, expected none");
    assert!(edits[0].starts_with("spec.replicas=") && edits.len() <= 2, "{edits:?}");
}

#[test]
fn unwraps_an_optional_field() {
    let scenario = with_edits!(|database, cx, twin| {
        let user = database.spec.user.as_deref();
        let user =
            if twin == Buggy { user.expect("a user is named") } else { user.unwrap_or("admin") };
        cx.apply_child::<ConfigMap>("settings", json!({ "data": { "user": user } })).map(drop)
    });
    assert_eq!(needed_edits(scenario, Panic, "a user is named"), ["no spec.user"]);
}

#[test]
fn forgets_an_owner_reference() {
    let scenario = with_edits!(|_, cx, twin| match twin {
        Buggy => cx.client().api::<Secret>().patch(cx, cx.key(), Patch::Apply(json!({}))).map(drop),
        Corrected => cx.apply_child::<Secret>("shop", json!({})).map(drop),
    });
    assert!(needed_edits(scenario, Differs, "the deletion left something behind").is_empty());
}

/// The user becomes a label, which not every text can. The twin tries again with the next spec.
#[test]
fn never_recovers_from_a_bad_spec() {
    let scenario = with_edits!(|database, cx, twin| {
        if twin == Buggy && database.status.as_ref().is_some_and(|status| status.phase == "Failed")
        {
            return Ok(());
        }
        let labels = json!({ "user": database.spec.user.as_deref().unwrap_or("admin") });
        let phase = match cx
            .apply_child::<ConfigMap>("settings", json!({ "metadata": { "labels": labels } }))
        {
            Err(error) if error.status().is_some_and(|status| status.code == 422) => {
                cx.set_status(&DatabaseStatus { phase: "Failed".to_owned() })?;
                return Err(error);
            }
            applied => applied.map(|_| "Ready")?,
        };
        cx.set_status(&DatabaseStatus { phase: phase.to_owned() }).map(drop)
    });
    let edits =
        needed_edits(scenario, Differs, "status.phase: found \"Failed\", expected \"Ready\"");
    assert!(edits[0].contains("Not a name!"), "{edits:?}");
}

#[test]
fn a_fixed_field_is_not_edited_and_what_may_stay_does() {
    let simulation = Simulation::new(|sim| {
        let cluster = cluster_in(sim);
        start(&cluster, Buggy, creates_and_never_updates);
        cluster.edits(SHOP).fixed("spec.replicas").play();
    });
    simulation.seeds(0..10).check();
    let simulation = Simulation::new(|sim| {
        let cluster = cluster_in(sim);
        start(&cluster, Buggy, never_scales_down);
        cluster.edits(SHOP).may_stay("ConfigMap */member-*").play();
    });
    simulation.seeds(0..10).check();
}
