//! Three processes that share keys, and are killed in turn.

use steadyloop_tests::{ControlPlane, EtcdCluster, Fleet};

fn three_replicas(lock: &str) -> Fleet {
    let mut fleet = Fleet::new(env!("CARGO_BIN_EXE_replica"), lock);
    // The first takes everything, so that the others have to be handed their shards.
    fleet.start("a");
    fleet.wait_balanced();
    fleet.start("b");
    fleet.start("c");
    fleet.wait_balanced();
    fleet
}

fn survive_kills(mut fleet: Fleet) {
    fleet.kill("a");
    fleet.wait_balanced();
    // One comes back under its old name, while its old self still holds shards.
    fleet.kill("b");
    fleet.start("b");
    fleet.start("d");
    fleet.wait_balanced();
    fleet.kill("b");
    fleet.kill("c");
    fleet.wait_balanced();
    assert!(fleet.check_hand_overs() >= Fleet::KEYS);
}

#[test]
#[ignore = "needs etcd"]
fn on_etcd_no_key_is_left_behind_or_reconciled_twice_at_once() {
    let mut etcd = EtcdCluster::start(3);
    let fleet = three_replicas(&etcd.endpoints().join(","));
    etcd.kill(etcd.leader());
    survive_kills(fleet);
}

#[test]
#[ignore = "needs kube-apiserver"]
fn on_leases_no_key_is_left_behind_or_reconciled_twice_at_once() {
    let plane = ControlPlane::start();
    survive_kills(three_replicas(plane.kubeconfig().to_str().unwrap()));
}
