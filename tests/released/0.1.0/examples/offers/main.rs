//! A highly available scheduler in the style of a Mesos framework.
//!
//! A master offers what its nodes have free, and the leading replica launches tasks on the offers.
//! Start at `scheduler.rs`; `session.rs` wires the parts, each of which is a module with its tests.

mod actor;
mod book;
mod identity;
mod master;
mod nodes;
mod pending;
mod reconciliation;
mod scheduler;
mod session;

use std::sync::{Arc, Mutex};
use std::time::Duration;

use steadyloop::election::MemoryLock;
use steadyloop::service::Operation;
use steadyloop::{BoxError, Context};
use steadyloop_examples::{eventually, log_warnings, until_interrupted};

use identity::Identity;
use master::{Master, NODES};
use pending::Task;
use scheduler::Cluster;

fn main() -> Result<(), BoxError> {
    log_warnings();
    let (cx, scratch) = (until_interrupted()?, tempfile::tempdir()?);
    let cluster = Arc::new(Cluster {
        master: Master::new(),
        registry: Mutex::default(),
        identity: Identity {
            file: scratch.path().join("identity"),
            lifetime: Duration::from_secs(600),
        },
        lock: MemoryLock::new(),
        wanted: [("db", 3), ("web", 2), ("cache", 1)]
            .map(|(name, cpus)| Task { name, cpus })
            .into(),
    });
    let replica = |name: &'static str| {
        let cluster = cluster.clone();
        Operation::start(&cx, name, move |cx| scheduler::run(cluster, name, cx))
    };

    let first = replica("first");
    expect(&cluster, "started", "first", 3, &cx)?;
    let second = replica("second");

    cluster.master.lose("web");
    expect(&cluster, "web was lost", "first", 4, &cx)?;

    drop(first);
    cluster.master.lose("db");
    expect(&cluster, "the leader stopped, and db was lost", "second", 5, &cx)?;

    let since = cx.now();
    let writes = eventually(&cx, "a heartbeat for each node", || {
        let registry = cluster.registry.lock().unwrap();
        let is_beating = |node: &&str| registry.heartbeats.get(node).is_some_and(|at| *at > since);
        NODES.iter().all(is_beating).then_some(registry.writes)
    })?;
    assert_eq!(writes, NODES.len());
    println!("{} nodes have heartbeats, and were registered in {writes} writes", NODES.len());

    drop(second);
    assert!(!cluster.master.state().is_connected);
    cluster.master.state().framework = None;
    let abort = replica("third").wait(&cx.with_timeout(Duration::from_secs(60))).unwrap_err();
    assert!(abort.to_string().contains("framework-1 is stored"), "{abort}");
    assert_eq!(cluster.master.state().launches, 5);
    println!("the master lost its memory, and a new replica aborts: {abort}");
    Ok(())
}

/// Waits until every task runs, and checks who did it, as whom, and that none was launched twice.
fn expect(
    cluster: &Cluster,
    after: &str,
    leader: &str,
    launches: usize,
    cx: &Context,
) -> Result<(), BoxError> {
    let all_run = || (cluster.master.state().running.len() == cluster.wanted.len()).then_some(());
    eventually(cx, "every task to run", all_run)?;
    assert_eq!(cluster.election().holders(cx)?, [Some(leader.to_owned())]);
    let state = cluster.master.state();
    let framework = state.framework.as_deref().unwrap_or_default();
    assert_eq!((framework, state.launches), ("framework-1", launches));
    println!("{after}: {leader} leads as {framework}, and all tasks run after {launches} launches");
    Ok(())
}

#[cfg(test)]
mod testing {
    use std::time::Duration;

    use steadyloop::{Context, ManualClock};

    pub(crate) const SECOND: Duration = Duration::from_secs(1);

    pub(crate) fn on_manual_clock() -> (Context, ManualClock) {
        let time = ManualClock::new();
        (Context::background().with_clock(time.clock()), time)
    }
}
