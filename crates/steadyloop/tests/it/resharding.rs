//! Replicas whose numbers of shards differ, and shards on a slow or damaged lock.

use std::sync::{Arc, Mutex};

use steadyloop::election::{FileLock, Lock, MemoryLock, Record};
use steadyloop::observe::ElectionStatus;
use steadyloop::step::Stepper;
use steadyloop::{Action, BoxError, Context, Election, Manager, ManualClock, source};

use crate::locks::Intercepted;
use crate::probe::Probe;
use crate::{ms, secs};

const KEYS: [&str; 8] = ["a", "b", "c", "d", "e", "f", "g", "h"];
/// Stands for an election without shards.
const NONE: usize = 0;

/// Replicas on one lock and one clock.
#[derive(Default)]
struct Fleet {
    lock: MemoryLock,
    time: ManualClock,
    /// The term of each reconcile, in order.
    terms: Arc<Mutex<Vec<u64>>>,
}

impl Fleet {
    fn replica_on(&self, lock: impl Lock + 'static, id: &str, shards: usize) -> Manager<'static> {
        let terms = Arc::clone(&self.terms);
        let probe = Probe::on(|| source::poll(secs(3600), |_| Ok::<_, BoxError>(KEYS)));
        let probe = probe.doing(move |_, cx| {
            terms.lock().unwrap().push(cx.term().unwrap());
            Ok(Action::Done)
        });
        let election = Election::new(lock, "work").identity(id);
        probe.manager().election(if shards == NONE { election } else { election.shards(shards) })
    }

    /// Without shards, it may only read and write the record of the election's name.
    fn replica(&self, id: &str, shards: usize) -> Manager<'static> {
        let role = move |call: &str, name: &str, _: &Context| {
            let is_allowed =
                shards != NONE || (name == "work" && ["read", "write"].contains(&call));
            if is_allowed { Ok(()) } else { Err("forbidden".into()) }
        };
        self.replica_on(Intercepted(self.lock.clone(), role), id, shards)
    }

    fn start<'m>(&self, manager: &'m Manager<'static>) -> Stepper<'m> {
        manager.stepper(1, &self.time, 1).unwrap()
    }

    fn run(&self, steppers: &[&Stepper<'_>], seconds: u64, mut each_second: impl FnMut()) {
        for _ in 0..seconds {
            each_second();
            for stepper in steppers {
                stepper.run_for(ms(0)).unwrap();
            }
            self.time.advance(secs(1));
        }
    }

    fn put(&self, name: &str, holder: Option<&str>) {
        let cx = Context::background();
        let mut record: Record = self.lock.read(name, &cx).unwrap().unwrap_or_default();
        (record.holder, record.duration, record.term) = (holder.map(str::to_owned), secs(15), 40);
        self.lock.write(name, &record, &cx).unwrap().unwrap();
    }

    /// The writes of one round of a lone first-release replica.
    fn renew_first_release(&self, shards: usize) {
        if shards == NONE {
            return self.put("work", Some("old"));
        }
        self.put("work-member-0123456789abcdef", Some("old"));
        (0..shards).for_each(|shard| self.put(&format!("work-shard-{shard}"), Some("old")));
    }

    fn take_terms(&self) -> Vec<u64> {
        std::mem::take(&mut self.terms.lock().unwrap())
    }

    fn members(&self) -> usize {
        self.lock.list("work-member-", &Context::background()).unwrap().len()
    }
}

fn status(manager: &Manager<'_>) -> ElectionStatus {
    manager.handle().snapshot().election.unwrap()
}

fn held(manager: &Manager<'_>) -> usize {
    status(manager).seats.iter().filter(|seat| seat.mine).count()
}

fn assert_waits(manager: &Manager<'_>) {
    assert_eq!(held(manager), 0);
    let error = status(manager).last_error.unwrap();
    assert!(error.contains("shards, and waits because"), "{error}");
}

const CHANGES: [(usize, usize); 4] = [(4, 8), (8, 4), (NONE, 8), (8, NONE)];

#[test]
fn a_newcomer_with_another_count_waits_until_the_others_have_gone() {
    for ((before, after), is_killed) in CHANGES.into_iter().flat_map(|c| [(c, false), (c, true)]) {
        let fleet = Fleet::default();
        let managers = [("a", before), ("b", before), ("new", after)];
        let [a, b, new] = managers.map(|(id, shards)| fleet.replica(id, shards));
        let (first, second) = (fleet.start(&a), fleet.start(&b));
        fleet.run(&[&second, &first], 10, || ());
        let newcomer = fleet.start(&new);
        fleet.run(&[&first, &second, &newcomer], 60, || assert_eq!(held(&new), 0));
        first.stop();
        fleet.run(&[&newcomer, &second], 60, || assert_eq!(held(&new), 0));
        assert_waits(&new);
        assert_eq!(held(&b), before.max(1));

        if is_killed {
            drop(second);
            fleet.run(&[&newcomer], 12, || assert_eq!(held(&new), 0));
        } else {
            second.stop();
        }
        fleet.run(&[&newcomer], if is_killed { 20 } else { 6 }, || ());
        assert_eq!((held(&new), status(&new).last_error), (after.max(1), None));
    }
}

#[test]
fn of_two_newcomers_that_start_at_once_one_runs() {
    for (ours, theirs) in CHANGES {
        let fleet = Fleet::default();
        fleet.time.skip_sleeps();
        // The rival's first round runs after this replica has read, and before it writes.
        let rival: &'static Manager<'static> = Box::leak(Box::new(fleet.replica("rival", theirs)));
        let rival_steps = Arc::new(Mutex::new(fleet.start(rival)));
        let steps = Arc::clone(&rival_steps);
        let lock = Intercepted(fleet.lock.clone(), move |call: &str, _: &str, _: &Context| {
            if call == "write" {
                steps.lock().unwrap().run_for(ms(0))?;
            }
            Ok(())
        });
        let manager = fleet.replica_on(lock, "late", ours);
        let stepper = fleet.start(&manager);
        fleet.run(&[&stepper], 1, || ());
        fleet.run(&[&stepper], 40, || _ = rival_steps.lock().unwrap().run_for(ms(0)).unwrap());
        assert_eq!((held(&manager), held(rival)), (0, theirs.max(1)));
    }
}

#[test]
fn a_newcomer_waits_for_first_release_replicas_with_another_count() {
    for (before, after) in CHANGES {
        let fleet = Fleet::default();
        // What a larger count left when it was killed must not pass for a count in use.
        if before == 4 {
            fleet.renew_first_release(8);
        }
        let manager = fleet.replica_on(fleet.lock.clone(), "new", after);
        let stepper = fleet.start(&manager);
        fleet.run(&[&stepper], 60, || {
            fleet.renew_first_release(before);
            assert_eq!((held(&manager), fleet.members()), (0, usize::from(before != NONE)));
        });
        assert_waits(&manager);
        fleet.run(&[&stepper], 24, || ());
        assert_eq!(held(&manager), after.max(1));
        assert_eq!(fleet.take_terms().into_iter().min(), Some(41));
    }
}

#[test]
fn a_newcomer_joins_a_first_release_replica_with_the_same_count() {
    let fleet = Fleet::default();
    let manager = fleet.replica("new", 8);
    let stepper = fleet.start(&manager);
    fleet.run(&[&stepper], 8, || fleet.renew_first_release(8));
    assert_eq!(fleet.members(), 2);
    (4..8).for_each(|shard| fleet.put(&format!("work-shard-{shard}"), None));
    fleet.run(&[&stepper], 30, || fleet.renew_first_release(4));
    assert_eq!((held(&manager), status(&manager).last_error), (4, None));

    fleet.run(&[&stepper], 6, || fleet.put("work-shard-9", Some("intruder")));
    assert!(status(&manager).last_error.unwrap().starts_with("intruder holds shard 9"));
}

#[test]
fn shards_that_a_dead_first_release_replica_left_do_not_pass_for_a_smaller_count() {
    for seconds_behind in 0..12 {
        let fleet = Fleet::default();
        fleet.put("work-member-fedcba9876543210", Some("dead"));
        (4..8).for_each(|shard| fleet.put(&format!("work-shard-{shard}"), Some("dead")));
        let manager = fleet.replica("new", 4);
        let stepper = fleet.start(&manager);
        // The survivor sees those records expire some time after the newcomer does.
        fleet.run(&[&stepper], 16 + seconds_behind, || fleet.renew_first_release(4));
        fleet.run(&[&stepper], 30, || fleet.renew_first_release(8));
        assert_waits(&manager);
    }
}

#[test]
fn terms_rise_through_every_change_of_count() {
    for is_killed in [false, true] {
        let fleet = Fleet::default();
        let mut highest = 0;
        for (run, shards) in [8, 8, 16, NONE, NONE, 8, 16, 8, 8, 16, NONE].into_iter().enumerate() {
            let manager = fleet.replica(&format!("run-{run}"), shards);
            let stepper = fleet.start(&manager);
            fleet.run(&[&stepper], 40, || ());
            let terms = fleet.take_terms();
            assert!(terms.len() >= KEYS.len(), "run {run}: {:?}", status(&manager));
            assert!(terms.iter().all(|term| *term > highest), "{terms:?} after {highest}");
            highest = terms.into_iter().max().unwrap();
            if !is_killed {
                stepper.stop();
            }
        }
    }
}

#[test]
fn a_damaged_record_costs_only_its_own_shard() {
    let (fleet, folder) = (Fleet::default(), tempfile::tempdir().unwrap());
    std::fs::write(folder.path().join("work-shard-0.lock"), b"\xff").unwrap();
    let [a, b] = ["a", "b"].map(|id| fleet.replica_on(FileLock::new(folder.path()), id, 8));
    let (first, second) = (fleet.start(&a), fleet.start(&b));
    fleet.run(&[&first, &second], 20, || ());
    assert_eq!(held(&a) + held(&b), 7);
    second.stop();
    std::fs::write(folder.path().join("work-shard-5.lock"), "").unwrap();
    fleet.run(&[&first], 30, || ());
    assert_eq!(held(&a), 6);
    assert!(status(&a).last_error.unwrap().contains(".lock is damaged"));
}

#[test]
fn a_replica_takes_no_more_shards_than_it_has_time_to_renew() {
    let fleet = Fleet::default();
    let time = fleet.time.clone();
    let slow = Intercepted(fleet.lock.clone(), move |call: &str, _: &str, _: &Context| {
        time.advance(ms(if call == "write" { 20 } else { 0 }));
        Ok(())
    });
    let (manager, notices) = crate::probe::with_notices(fleet.replica_on(slow, "a", 1024));
    // A stepper writes one record at a time, so a third of the renew deadline fits 167.
    let stepper = fleet.start(&manager);
    let end = fleet.time.elapsed() + secs(60);
    while fleet.time.elapsed() < end {
        match stepper.due().into_iter().next() {
            Some(step) => _ = stepper.step(&step).unwrap(),
            None => fleet.time.advance(ms(100)),
        }
    }
    assert_eq!(held(&manager), 167);
    assert!(status(&manager).last_error.unwrap().contains("too slow"));
    assert!(
        notices
            .try_iter()
            .all(|notice| notice.kind != steadyloop::observe::NoticeKind::LeadershipLost)
    );
}
