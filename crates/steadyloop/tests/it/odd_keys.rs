//! Keys whose own `Hash`, `Clone` or `Drop` is legal, and awkward.

use std::fmt::Debug;
use std::hash::{Hash, Hasher};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};

use steadyloop::crossbeam_channel::{Receiver, Sender, bounded};
use steadyloop::election::MemoryLock;
use steadyloop::source::{self, Handle};
use steadyloop::{
    Action, BoxError, Config, Context, Controller, Election, Manager, ManualClock, Retry, Sources,
};

use crate::probe::{Probe, Threaded, status};
use crate::{PATIENT, ms, secs};

/// Runs `.2` on the keys of a handle, and gives up at the first failure.
struct Keys<K>(Handle<K>, Config, fn(&K) -> Result<Action, BoxError>);

impl<K: Clone + Eq + Hash + Debug + Send + Sync + 'static> Controller for Keys<K> {
    type Key = K;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, K> {
        let nothing = source::poll(secs(3600), |_| Ok::<_, BoxError>(None));
        Sources::new().with(self.0.source()).with(nothing)
    }

    fn reconcile(&self, key: &K, _: &Context) -> Result<Action, BoxError> {
        (self.2)(key)
    }

    fn config(&self) -> Config {
        self.1.clone()
    }

    fn retry(&self, _: &K, _: &BoxError) -> Retry {
        Retry::OnChange
    }
}

#[test]
fn keys_with_equal_hashes_stay_apart_through_a_debounce_a_takeover_and_failures() {
    #[derive(Clone, Debug, PartialEq, Eq)]
    struct Colliding(u32);
    impl Hash for Colliding {
        fn hash<H: Hasher>(&self, _: &mut H) {}
    }
    let (handle, lock, time) = (Handle::new(), MemoryLock::new(), ManualClock::new());
    let election = |identity| Election::new(lock.clone(), "work").identity(identity).shards(1);
    let leader = Manager::new().election(election("leader"));
    let leading = leader.stepper(1, &time, 1).unwrap();
    leading.run_for(secs(5)).unwrap();

    let controller = Keys(handle.clone(), Config::new().debounce(ms(50)), |_| Err("no".into()));
    let manager = Manager::new().controller(controller).election(election("standby"));
    let stepper = manager.stepper(1, &time, 1).unwrap();
    (0..100).for_each(|number| handle.add(Colliding(number)));
    assert_eq!(stepper.run_for(secs(1)).unwrap().len(), 0);
    leading.stop();
    assert_eq!(stepper.run_for(secs(30)).unwrap().len(), 100);
    assert_eq!(status(&manager).failing_count, 100);
}

#[test]
fn a_panic_in_one_keys_drop_does_not_lose_the_next() {
    static IS_ARMED: AtomicBool = AtomicBool::new(false);
    #[derive(Clone, Debug, PartialEq, Eq, Hash)]
    struct Fragile(u32);
    impl Drop for Fragile {
        fn drop(&mut self) {
            assert!(self.0 != 1 || !IS_ARMED.swap(false, Ordering::SeqCst), "on purpose");
        }
    }
    let handle = Handle::new();
    let controller = Keys(handle.clone(), Config::new(), |key: &Fragile| {
        IS_ARMED.fetch_or(key.0 == 1, Ordering::SeqCst);
        Ok(Action::Done)
    });
    handle.add(Fragile(1));
    handle.add(Fragile(2));
    let manager = Threaded::start(Manager::new().controller(controller), 1);
    handle.add_and_wait(Fragile(2), PATIENT).unwrap();
    manager.stop().unwrap();
    assert!(!IS_ARMED.load(Ordering::SeqCst));
}

#[test]
fn a_clone_that_blocks_under_one_queues_lock_delays_no_other_deadline() {
    static GATE: Mutex<Option<(Sender<()>, Receiver<()>)>> = Mutex::new(None);
    #[derive(Debug, PartialEq, Eq, Hash)]
    struct Slow(u32);
    impl Clone for Slow {
        fn clone(&self) -> Self {
            let gate = GATE.lock().unwrap().take_if(|_| self.0 == 1);
            if let Some((block, may_go_on)) = gate {
                block.send(()).unwrap();
                let _ = may_go_on.recv();
            }
            Self(self.0)
        }
    }
    let ((block, blocked), (go_on, may_go_on)) = (bounded(1), bounded(0));
    *GATE.lock().unwrap() = Some((block, may_go_on));
    let (slow, (probe, other)) = (Handle::new(), Probe::on_handle());
    let probe = probe.doing(|_, cx| {
        cx.with_timeout(ms(400)).stop().wait();
        Ok(Action::Done)
    });
    let controller = Keys(slow.clone(), Config::new(), |_| Ok(Action::Done));
    let manager = Threaded::start(probe.manager().controller(controller), 1);
    manager.handle.wait_ready(PATIENT).unwrap();
    slow.add_after(Slow(0), ms(300));
    slow.add(Slow(1));
    blocked.recv_timeout(PATIENT).unwrap();
    let waited = other.add_and_wait("a", PATIENT);
    drop(go_on);
    manager.stop().unwrap();
    waited.unwrap();
}
