//! A prefix that nobody writes to, while other keys are busy.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use steadyloop::{BoxError, Context};
use steadyloop_etcd::Entry;
use steadyloop_tests::{EtcdCluster, eventually};

use super::{insist, wait_cached};

/// By etcd's own metrics.
fn watches_opened(etcd: &EtcdCluster) -> u32 {
    let mut stream = TcpStream::connect(etcd.endpoints()[0].trim_start_matches("http://")).unwrap();
    stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").unwrap();
    let mut metrics = String::new();
    stream.read_to_string(&mut metrics).unwrap();
    let counter = "grpc_server_started_total{grpc_method=\"Watch\"";
    let line = metrics.lines().find(|line| line.starts_with(counter)).unwrap();
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs etcd"]
fn a_quiet_prefix_keeps_up_with_the_revision_so_compaction_causes_no_list() {
    let etcd = EtcdCluster::start(1);
    let client = etcd.client_of(0).idle_timeout(Duration::from_millis(300)).build().unwrap();
    let all = client.prefix("/");
    insist(&all, "quiet/a", "1");
    let lists = Arc::new(AtomicU32::new(0));
    let counted = Arc::clone(&lists);
    let quiet = client.prefix_with("/quiet/", move |entry: Entry| {
        counted.fetch_add(u32::from(entry.key == "a"), Ordering::SeqCst);
        Ok::<_, BoxError>(entry)
    });
    let _running = quiet.informer().start(&Context::background()).unwrap();
    wait_cached(&quiet, &["a=1"]);
    let wait_for_two_more_watches = || {
        let wanted = watches_opened(&etcd) + 2;
        eventually("the watch is reopened", || (watches_opened(&etcd) >= wanted).then_some(()));
    };

    let revisions: Vec<_> = (0..20).map(|_| insist(&all, "busy", "1")).collect();
    wait_for_two_more_watches();
    etcd.etcdctl(&["compact", "--physical", &revisions[18].to_string()]);
    wait_for_two_more_watches();
    insist(&all, "quiet/b", "2");
    wait_cached(&quiet, &["a=1", "b=2"]);
    assert_eq!(lists.load(Ordering::SeqCst), 1);
}
