//! What it costs to let virtual time pass while three replicas only keep up their election.

#![allow(clippy::disallowed_methods, reason = "a benchmark reads the real time")]

use std::time::{Duration, Instant};

use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, source};
use steadyloop_cluster::TestCluster;
use steadyloop_cluster::sim::{Sim, Standalone};

const REPLICAS: [&str; 3] = ["first", "second", "third"];

struct Hourly;

impl Controller for Hourly {
    type Key = ();
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, ()> {
        Sources::new().with(source::every(Duration::from_hours(1), ()))
    }

    fn reconcile(&self, _: &(), _: &Context) -> Result<Action, BoxError> {
        Ok(Action::Done)
    }
}

fn measure(what: &str, sim: &Sim, days: u64) {
    let started = Instant::now();
    sim.advance(Duration::from_hours(24 * days));
    println!("{what}, {days} days: {:.1?}", started.elapsed());
}

fn main() {
    let sim = Standalone::new(0);
    for name in REPLICAS {
        let shared: Sim = sim.clone();
        sim.process(name, move || {
            Manager::new().controller(Hourly).election(shared.election("idle"))
        });
    }
    measure("the simulator's lock", &sim, 30);

    let cluster = TestCluster::new();
    for name in REPLICAS {
        cluster.process(name, |client| {
            Manager::new().controller(Hourly).election(client.election("idle"))
        });
    }
    measure("Leases on a test cluster", cluster.sim(), 2);
}
