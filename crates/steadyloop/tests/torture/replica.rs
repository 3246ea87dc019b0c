//! One manager on its own threads, with every place for users' code filled and breakable.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use steadyloop::crossbeam_channel::{Receiver, Sender, unbounded};
use steadyloop::election::MemoryLock;
use steadyloop::observe::{Notice, NoticeKind, Observer, Reconciled, Snapshot};
use steadyloop::{
    BoxError, Context, Election, Manager, ManagerHandle, Random, RunError, Stop, Trigger, source,
};

use crate::controllers::{Bystander, Endless, Keeper};
use crate::faults::{Faults, Part};
use crate::key::{Id, Key, Route};
use crate::ledger::{Ledger, Running};
use crate::lock::{ELECTION, FaultyLock};
use crate::world::World;
use crate::{ms, pause};

pub(crate) const STUCK_AFTER: Duration = Duration::from_millis(150);

/// What all the replicas of one seed have in common.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Settings {
    pub(crate) shards: Option<usize>,
    pub(crate) workers: usize,
    pub(crate) resync: Duration,
    pub(crate) debounce: Duration,
    pub(crate) drain: Option<Duration>,
}

/// What a replica's code shares with the scenario.
pub(crate) struct Parts {
    pub(crate) number: usize,
    pub(crate) settings: Settings,
    pub(crate) world: Arc<World>,
    pub(crate) ledger: Arc<Ledger>,
    pub(crate) faults: Arc<Faults>,
    pub(crate) channel: (Sender<Key>, Receiver<Key>),
    pub(crate) handle: source::Handle<Key>,
    /// The keys that its polls and its informer have ever given it.
    pub(crate) seen: Mutex<BTreeSet<Id>>,
    /// As a hook that never breaks has heard them.
    pub(crate) notices: Mutex<Vec<Notice>>,
    /// Whether some reconciles fail at random.
    pub(crate) has_bad_luck: AtomicBool,
    pub(crate) timeouts: AtomicUsize,
    pub(crate) bystander_runs: AtomicUsize,
}

pub(crate) struct Replica {
    pub(crate) parts: Arc<Parts>,
    manager: ManagerHandle,
    trigger: Trigger,
    pub(crate) thread: JoinHandle<Result<(), RunError>>,
}

impl Settings {
    pub(crate) fn new(seed: u64, random: &Random) -> Self {
        Self {
            shards: [Some(4), None, Some(12), Some(1)][seed as usize % 4],
            workers: 1 + random.below(3),
            resync: ms([0, 0, 300][random.below(3)]),
            debounce: ms([0, 20, 150][random.below(3)]),
            drain: (random.below(3) > 0).then_some(ms(100)),
        }
    }

    pub(crate) fn leases(&self) -> usize {
        self.shards.unwrap_or(1)
    }

    /// So short that a loaded machine loses terms too, which every check allows for.
    fn election(&self, lock: FaultyLock, number: usize) -> Election {
        let election = Election::new(lock, ELECTION)
            .identity(format!("replica-{number}"))
            .lease_duration(ms(500))
            .renew_deadline(ms(400))
            .retry_period(ms(30))
            .stand_again();
        match self.shards {
            Some(count) => election.shards(count),
            None => election,
        }
    }
}

impl Parts {
    pub(crate) fn new(
        number: usize,
        settings: Settings,
        world: Arc<World>,
        ledger: Arc<Ledger>,
    ) -> Self {
        Self {
            number,
            settings,
            world,
            ledger,
            faults: Arc::default(),
            channel: unbounded(),
            handle: source::Handle::new(),
            seen: Mutex::default(),
            notices: Mutex::default(),
            has_bad_luck: AtomicBool::new(true),
            timeouts: AtomicUsize::new(0),
            bystander_runs: AtomicUsize::new(0),
        }
    }

    pub(crate) fn begin(&self, shard_bytes: &[u8], name: String, cx: &Context) -> Running {
        self.ledger.begin(self.number, self.ledger.shard_of(shard_bytes), name, cx)
    }

    /// Waits for the stop, and then takes longer than a round of the election to end.
    pub(crate) fn wind_down_slowly(&self, cx: &Context) {
        cx.stop().wait();
        pause(ms(cx.random().below(60)));
        let _ = self.faults.call(Part::Everything);
    }

    fn lead(&self, cx: &Context) -> Result<(), BoxError> {
        let _running = self.ledger.begin(self.number, 0, "the leader's task".to_owned(), cx);
        self.wind_down_slowly(cx);
        Ok(())
    }

    fn count_timeouts(&self, cx: &Context) -> Result<(), BoxError> {
        while !cx.stop().is_stopped() {
            cx.with_timeout(ms(20)).stop().wait();
            self.timeouts.fetch_add(1, Ordering::SeqCst);
        }
        Ok(())
    }

    fn breakable_task(&self, cx: &Context) -> Result<(), BoxError> {
        while cx.sleep(ms(20)).is_ok() {
            self.faults.call(Part::Task)?;
        }
        Ok(())
    }
}

struct BreakableObserver(Arc<Faults>);

impl Observer for BreakableObserver {
    fn reconciled(&self, _: &Reconciled<'_>) {
        let _ = self.0.call(Part::Observer);
    }

    fn notice(&self, _: &Notice) {
        let _ = self.0.call(Part::Hook);
    }
}

impl Replica {
    pub(crate) fn start(parts: Parts, lock: &MemoryLock, seed: u64) -> Self {
        let parts = Arc::new(parts);
        let task = |body: fn(&Parts, &Context) -> Result<(), BoxError>| {
            let parts = Arc::clone(&parts);
            move |cx: &Context| body(&parts, cx)
        };
        let recorder = Arc::clone(&parts);
        let lock = FaultyLock { shared: lock.clone(), parts: Arc::clone(&parts) };
        let mut manager = Manager::new()
            .context(&Context::background().with_seed(seed))
            .election(parts.settings.election(lock, parts.number))
            .controller(Keeper::new(Arc::clone(&parts)))
            .controller(Endless(Arc::clone(&parts)))
            .controller(Bystander(Arc::clone(&parts)))
            .leader_task("leader", task(Parts::lead))
            .task("timeouts", task(Parts::count_timeouts))
            .task(&format!("{:?}", Part::Task), task(Parts::breakable_task))
            .observer(BreakableObserver(Arc::clone(&parts.faults)))
            .on_notice(move |notice| recorder.notices.lock().push(notice.clone()));
        if let Some(limit) = parts.settings.drain {
            manager = manager.drain_on_stop(limit);
        }
        let handle = manager.handle();
        let (trigger, stop) = Stop::new();
        // Not scoped, so that a failure does not wait for a replica that hangs.
        let thread = thread::Builder::new().name(format!("replica-{}", parts.number));
        let thread = thread.spawn(move || manager.run_until(1, &stop)).unwrap();
        Self { parts, manager: handle, trigger, thread }
    }

    pub(crate) fn stop(&self) {
        self.trigger.stop();
    }

    pub(crate) fn snapshot(&self) -> Snapshot {
        self.manager.snapshot()
    }

    pub(crate) fn leases_held(&self) -> usize {
        self.snapshot().election.iter().flat_map(|it| &it.seats).filter(|seat| seat.mine).count()
    }

    pub(crate) fn has_heard(&self, is_wanted: impl Fn(&Notice) -> bool) -> bool {
        self.parts.notices.lock().iter().any(is_wanted)
    }

    pub(crate) fn has_lost_a_term(&self) -> bool {
        self.has_heard(|notice| notice.kind == NoticeKind::LeadershipLost)
    }

    /// Tells it of a key that no source lists.
    pub(crate) fn send(&self, id: Id) {
        let key = self.parts.world.key(id);
        match id.0 {
            Route::Channel => self.parts.channel.0.send(key).unwrap(),
            Route::Handle | Route::Operation => self.parts.handle.add(key),
            Route::Delayed => self.parts.handle.add_after(key, ms(30)),
            Route::Poll | Route::PollVersions | Route::Informer => {}
        }
    }
}
