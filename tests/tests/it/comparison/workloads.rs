//! The controllers that run pods.
//!
//! Each scenario has two halves, and is played in four namespaces: by each program alone, and by
//! each taking over from the other in the middle. All four must end in the same objects.

use std::collections::BTreeMap;
use std::thread;

use steadyloop::{Context, Manager};
use steadyloop_cluster::StockControllers;
use steadyloop_kube::Client;
use steadyloop_node::SimulatedNodes;
use steadyloop_tests::{Running, Stage};

use super::scenarios::{SCENARIOS, Scenario};
use super::{Contest, snapshot};

const CONTROLLERS: &[&str] = &[
    "replicationcontroller-controller",
    "replicaset-controller",
    "job-controller",
    "deployment-controller",
    "statefulset-controller",
    "daemonset-controller",
    "cronjob-controller",
    "ttl-after-finished-controller",
];

const THEIRS: &str = "theirs";
const OURS: &str = "ours";
const TAKEN_OVER: &str = "taken-over";
const HANDED_BACK: &str = "handed-back";

#[test]
#[ignore = "needs a real control plane"]
fn both_programs_end_in_the_same_objects_and_a_takeover_replaces_no_pod() {
    let contest = Contest::start(CONTROLLERS);
    let client = contest.plane.client();
    let scheduler = StockControllers::new().select("scheduler").unwrap().without_events();
    let nodes = SimulatedNodes::new(2).add_to(Manager::new(), &client);
    let _nodes = Running::start(scheduler.add_to(nodes, &client));
    contest.plane.remove_not_ready_taints(2);

    let turn = contest.their_turn(&[]);
    play(&client, &[THEIRS, TAKEN_OVER], &[THEIRS]);
    let expected = snapshot::when_quiet(&stages(&client, THEIRS));
    drop(turn);

    let pods = pod_uids(&client, THEIRS);
    let turn = contest.our_turn(StockControllers::new());
    play(&client, &[OURS, HANDED_BACK], &[OURS, TAKEN_OVER]);
    for cast in [OURS, TAKEN_OVER, THEIRS] {
        snapshot::compare(&stages(&client, cast), &expected);
    }
    assert_eq!(pod_uids(&client, THEIRS), pods, "ours replaced pods that theirs had made");
    drop(turn);
    for (half_played, whole) in stages(&client, HANDED_BACK).iter().zip(&expected) {
        assert_ne!(snapshot::take(half_played), *whole, "the snapshots hide too much");
    }

    let pods = pod_uids(&client, OURS);
    let _turn = contest.their_turn(&[]);
    play(&client, &[], &[HANDED_BACK]);
    for cast in [HANDED_BACK, OURS] {
        snapshot::compare(&stages(&client, cast), &expected);
    }
    assert_eq!(pod_uids(&client, OURS), pods, "theirs replaced pods that ours had made");
}

/// Plays the first half of every scenario for the casts in `first`, and the second likewise.
fn play(client: &Client, first: &[&str], second: &[&str]) {
    let casts = [THEIRS, OURS, TAKEN_OVER, HANDED_BACK];
    thread::scope(|scope| {
        for cast in casts.into_iter().filter(|cast| first.contains(cast) || second.contains(cast)) {
            for (scenario, stage) in SCENARIOS.iter().zip(stages(client, cast)) {
                let halves = [(first, scenario.first), (second, scenario.second)];
                let halves = halves.into_iter().filter(move |(casts, _)| casts.contains(&cast));
                let thread = thread::Builder::new().name(stage.namespace().to_owned());
                thread
                    .spawn_scoped(scope, move || halves.for_each(|(_, half)| half(&stage)))
                    .unwrap();
            }
        }
    });
}

fn stages(client: &Client, cast: &str) -> Vec<Stage> {
    let stage =
        |it: &Scenario| Stage::new(client, &Context::background(), &format!("{cast}-{}", it.name));
    SCENARIOS.iter().map(stage).collect()
}

fn pod_uids(client: &Client, cast: &str) -> BTreeMap<String, String> {
    let pods = stages(client, cast).into_iter().flat_map(|stage| stage.list("pods"));
    pods.map(|pod| (pod["metadata"]["uid"].to_string(), pod["metadata"]["name"].to_string()))
        .collect()
}
