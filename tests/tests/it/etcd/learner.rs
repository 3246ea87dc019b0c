//! A cluster whose first endpoint is a member that does not vote, and so serves no client.

use steadyloop::Context;
use steadyloop::election::{Lock, Record};
use steadyloop_etcd::{Client, LeaseLock};
use steadyloop_tests::{EtcdCluster, Program, eventually, free_port};

use super::wait_cached;

#[test]
#[ignore = "needs etcd"]
fn writes_watches_and_locks_pass_over_a_learner() {
    let etcd = EtcdCluster::start(1);
    let [url, peer_url] = [(); 2].map(|()| format!("http://127.0.0.1:{}", free_port()));
    let added = etcd.etcdctl(&["member", "add", "new", "--learner", "--peer-urls", &peer_url]);
    let settings = added.lines().filter_map(|line| line.split_once('='));
    let folder = tempfile::tempdir().unwrap();
    let mut command = Program::command("etcd");
    command.envs(settings.map(|(name, value)| (name, value.trim_matches('"'))));
    command.current_dir(folder.path()).args(["--listen-peer-urls", &peer_url]);
    command.args(["--listen-client-urls", &url, "--advertise-client-urls", &url]);
    let _learner = Program::spawn(&mut command, &folder.path().join("learner.log"));

    let cx = Context::background();
    let alone = Client::builder([&url]).build().unwrap().prefix("/");
    eventually("the learner is up", || {
        alone.get(&cx, "a").err().filter(|error| error.to_string().contains("learner"))
    });

    // A client remembers the member that worked, so each call gets a new one.
    let client = || Client::builder([&url, &etcd.endpoints()[0]]).build().unwrap();
    client().prefix("/").put(&cx, "a", "1").unwrap();
    let keys = client().prefix("/");
    let _running = keys.informer().start(&cx).unwrap();
    wait_cached(&keys, &["a=1"]);
    let mut record = Record::default();
    record.holder = Some("me".to_owned());
    for _ in ["claim", "renewal"] {
        record = LeaseLock::new(&client(), "locks/").write("a", &record, &cx).unwrap().unwrap();
    }
}
