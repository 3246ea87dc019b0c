//! How much more three sharded replicas do than one, with reconciles of 10 ms.
//!
//! It starts etcd and kube-apiserver, from `$STEADYLOOP_CONTROL_PLANE` or `$PATH`.

use std::time::Duration;

use steadyloop::Context;
use steadyloop_tests::{ControlPlane, EtcdCluster, Fleet};

const WINDOW: Duration = Duration::from_secs(3);
const WINDOWS: usize = 5;

/// Reconciles a second in each window, lowest first.
fn rates(fleet: &mut Fleet) -> [f64; WINDOWS] {
    fleet.wait_balanced();
    let cx = Context::background();
    let mut rates = [(); WINDOWS].map(|()| {
        let (start, before) = (cx.now(), fleet.reconciles());
        cx.sleep(WINDOW).unwrap();
        let (end, after) = (cx.now(), fleet.reconciles());
        (after - before) as f64 / (end - start).as_secs_f64()
    });
    rates.sort_by(f64::total_cmp);
    rates
}

fn measure(name: &str, lock: &str) {
    let mut fleet = Fleet::new(env!("CARGO_BIN_EXE_replica"), lock);
    fleet.start("a");
    let one = rates(&mut fleet);
    fleet.start("b");
    fleet.start("c");
    let three = rates(&mut fleet);
    fleet.check_hand_overs();
    let show = |[low, .., median, _, high]: [f64; WINDOWS]| {
        format!("{median:.0}/s ({low:.0} to {high:.0})")
    };
    let ratio = three[WINDOWS / 2] / one[WINDOWS / 2];
    println!("{name}: one replica {}, three {}, ratio {ratio:.2}", show(one), show(three));
}

fn main() {
    // `cargo test --all-targets` runs benchmarks too, without this flag.
    if std::env::args().any(|argument| argument == "--bench") {
        measure("etcd", &EtcdCluster::start(3).endpoints().join(","));
        measure("Leases", ControlPlane::start().kubeconfig().to_str().unwrap());
    }
}
