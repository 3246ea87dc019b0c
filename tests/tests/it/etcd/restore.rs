//! etcd is restored from a snapshot, so that its revision goes back.

use std::fs;

use steadyloop::Context;
use steadyloop_tests::EtcdCluster;

use super::{insist, wait_cached};

#[test]
#[ignore = "needs etcd"]
fn a_cache_follows_etcd_back_to_a_snapshot() {
    let folder = tempfile::tempdir().unwrap();
    let data = folder.path().join("data");
    let data_flag = format!("--data-dir={}", data.display());
    let mut etcd = EtcdCluster::start_with(1, None, &[&data_flag]);
    let keys = etcd.client_of(0).build().unwrap().prefix("/");
    let _running = keys.informer().start(&Context::background()).unwrap();
    insist(&keys, "a", "saved");
    etcd.etcdctl(&["snapshot", "save", "backup.db"]);
    for key in ["a", "b"].repeat(10) {
        insist(&keys, key, "lost");
    }
    wait_cached(&keys, &["a=lost", "b=lost"]);

    etcd.kill(0);
    fs::remove_dir_all(data).unwrap();
    etcd.etcdctl(&["snapshot", "restore", "backup.db", &data_flag]);
    etcd.restart(0);
    wait_cached(&keys, &["a=saved"]);
    insist(&keys, "c", "new");
    wait_cached(&keys, &["a=saved", "c=new"]);
}
