use std::thread;
use std::time::Duration;

use steadyloop::crossbeam_channel::{Sender, unbounded};
use steadyloop::election::{Lock, Record, check_lock_for_shards};
use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, Stop, source};
use steadyloop_etcd::{ErrorKind, LeaseLock};
use steadyloop_tests::{EtcdCluster, eventually};

#[test]
#[ignore = "needs etcd"]
fn the_lock_keeps_every_promise_across_the_members_of_a_cluster() {
    let etcd = EtcdCluster::start(3);
    let mut members = (0..3).cycle();
    let connect = || {
        let client = etcd.client_of(members.next().unwrap()).timeout(Duration::from_secs(60));
        LeaseLock::new(&client.build().unwrap(), "/locks/")
    };
    check_lock_for_shards(&Context::background(), connect).unwrap();
}

#[test]
#[ignore = "needs etcd"]
fn etcd_frees_a_lock_that_is_not_renewed_and_keeps_its_term() {
    let (etcd, cx) = (EtcdCluster::start(1), Context::background());
    let lock = LeaseLock::new(&etcd.client_of(0).build().unwrap(), "/locks/");
    let mut claim = Record::default();
    (claim.holder, claim.term, claim.duration) =
        (Some("me".into()), 7, Duration::from_millis(4500));
    let mut held = lock.write("x", &claim, &cx).unwrap().unwrap();
    // Renewals carry it past the lease that it began with.
    let mut renewed_at = cx.now();
    for _ in 0..12 {
        cx.sleep(Duration::from_millis(500)).unwrap();
        renewed_at = cx.now();
        held = lock.write("x", &held, &cx).unwrap().expect("the lock is still held");
    }
    assert!(held.expires_by_itself);
    assert_eq!(lock.read("x", &cx).unwrap().as_ref(), Some(&held));
    // The stored form has to keep opening.
    let stored =
        "/locks/holder/x\nme\n/locks/term/x\n{\"format\":1,\"term\":7,\"durationMs\":4500}\n";
    assert_eq!(etcd.etcdctl(&["get", "--prefix", "/locks/"]), stored);

    let freed = eventually("the lease runs out", || {
        lock.read("x", &cx).unwrap().filter(|record| record.holder.is_none())
    });
    assert!(cx.now() - renewed_at >= claim.duration);
    assert_eq!(freed.term, 7);
    assert_eq!(lock.write("x", &held, &cx).unwrap(), None, "a late renewal won the lock back");
}

/// Hands the test the context of each term.
struct Witness(&'static str, Sender<(&'static str, Context)>);

impl Controller for Witness {
    type Key = ();
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, ()> {
        Sources::new().with(source::every(Duration::MAX, ()))
    }

    fn reconcile(&self, (): &(), cx: &Context) -> Result<Action, BoxError> {
        self.1.send((self.0, cx.clone())).map_err(|_| "the test has ended")?;
        Ok(Action::Done)
    }
}

#[test]
#[ignore = "needs etcd"]
fn a_leader_outlasts_etcds_own_and_cannot_write_after_it_hands_over() {
    const LONG: Duration = Duration::from_secs(120);
    let mut etcd = EtcdCluster::start(3);
    let doomed = etcd.leader();
    let client = etcd.client_of(doomed).build().unwrap();
    let (tell, terms) = unbounded();
    thread::scope(|scope| {
        let stand = |name| {
            let (running, stop) = Stop::new();
            let manager = Manager::new().controller(Witness(name, tell.clone()));
            let manager = manager.election(client.election("boss").identity(name));
            scope.spawn(move || manager.run_until(1, &stop).unwrap());
            running
        };
        let first = stand("first");
        let (_, first_term) = terms.recv_timeout(LONG).unwrap();
        let _second = stand("second");

        etcd.kill(doomed);
        // Past the renew deadline and the lease, so it must have renewed through another member.
        let cx = Context::background();
        cx.sleep(Duration::from_secs(16)).unwrap();
        assert!(terms.try_iter().all(|(name, _)| name == "first") && !first_term.is_deposed());
        assert_eq!(client.election("boss").holders(&cx).unwrap(), [Some("first".to_owned())]);

        first.stop();
        let (name, second_term) = terms.recv_timeout(LONG).unwrap();
        assert!(name == "second" && second_term.term() > first_term.term());
        let refused = client.prefix("/").put(&first_term, "a", "1").unwrap_err();
        assert_eq!(refused.kind(), ErrorKind::Deposed);
    });
}
