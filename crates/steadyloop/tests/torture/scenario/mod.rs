//! One seed: a handover, rounds of faults, and a last replica that must finish everything.

mod checks;
mod waits;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use steadyloop::election::MemoryLock;
use steadyloop::{Panic, Random};

use crate::faults::{Fault, PROCESS, Part};
use crate::key::{Id, Route};
use crate::ledger::Ledger;
use crate::replica::{Parts, Replica, Settings};
use crate::world::World;
use crate::{Rule, Violation, now, pause};

const ROUNDS: usize = 3;
const MOST_REPLICAS: usize = 4;
const TICK: Duration = Duration::from_millis(8);

const ANY: &[Fault] = &[Fault::Fails, Fault::Panics, Fault::Hangs];
const MENU: &[(Part, &[Fault])] = &[
    (Part::Poll, ANY),
    (Part::PollVersions, ANY),
    (Part::Informer, ANY),
    (Part::Lock, ANY),
    (Part::Lock, ANY),
    (Part::Task, &[Fault::Fails, Fault::Panics]),
    (Part::Hook, &[Fault::Panics, Fault::Hangs, Fault::Hangs]),
    (Part::Observer, &[Fault::Panics, Fault::Hangs]),
    (Part::Logger, &[Fault::Panics, Fault::Hangs]),
    (Part::CleanUp, &[Fault::Fails, Fault::Panics]),
    (Part::Everything, &[Fault::Hangs]),
];

type Outcome = Result<(), Violation>;

pub(crate) struct Scenario {
    settings: Settings,
    /// Apart from `changes`, since how many of those are made depends on the machine's speed.
    plan: Random,
    changes: Random,
    world: Arc<World>,
    ledger: Arc<Ledger>,
    lock: MemoryLock,
    /// The first is never stopped, so it is bound to every key that it has heard of.
    replicas: Vec<Replica>,
    stopping: Vec<Replica>,
    /// Of every replica that there has been.
    all_parts: Vec<Arc<Parts>>,
    /// The keys that random changes may touch.
    present: Vec<Id>,
    started: Instant,
    story: Vec<String>,
}

impl Scenario {
    pub(crate) fn new(seed: u64) -> Self {
        let plan = Random::seeded(seed);
        let settings = Settings::new(seed, &plan);
        Self {
            settings,
            changes: plan.fork(),
            plan,
            world: Arc::default(),
            ledger: Arc::new(Ledger::new(settings.leases())),
            lock: MemoryLock::new(),
            replicas: Vec::new(),
            stopping: Vec::new(),
            all_parts: Vec::new(),
            present: Vec::new(),
            started: now(),
            story: Vec::new(),
        }
    }

    pub(crate) fn run(&mut self) -> Outcome {
        let ran = Panic::catch(|| {
            self.join();
            self.heal()?;
            if self.settings.leases() > 1 {
                self.hand_over_vanished_keys()?;
            }
            (0..ROUNDS).try_for_each(|_| self.round())?;
            self.finish_on_one_replica()?;
            self.stop_the_last()
        });
        ran.unwrap_or_else(|panic| {
            Err(Violation { rule: Rule::Isolation, what: format!("a caller {panic}") })
        })
    }

    pub(crate) fn summary(&self) -> String {
        let (replicas, changes) = (self.all_parts.len(), self.world.changes());
        format!("{replicas} replicas, {changes} changes, {} runs", self.ledger.started())
    }

    fn round(&mut self) -> Outcome {
        if self.replicas.len() == 1 {
            self.join();
            self.heal()?;
        }
        self.change_for(self.plan.below(15));
        for _ in 0..2 + self.plan.below(4) {
            let (part, faults) = MENU[self.plan.below(MENU.len())];
            let position = self.plan.below(self.replicas.len());
            self.break_part(position, part, faults[self.plan.below(faults.len())]);
        }
        self.change_for(self.plan.below(15));
        if self.replicas.len() < MOST_REPLICAS && self.plan.below(2) == 0 {
            self.join();
        }
        self.check_time_and_leadership()?;
        self.check_broken_parts_are_named()?;
        self.check_the_rest_works()?;
        if self.plan.below(2) == 0 {
            self.stop(1 + self.plan.below(self.replicas.len() - 1));
        }
        self.change_for(self.plan.below(25));
        self.heal()
    }

    fn join(&mut self) {
        let number = self.all_parts.len();
        self.tell(format!("replica {number} starts"));
        let parts =
            Parts::new(number, self.settings, Arc::clone(&self.world), Arc::clone(&self.ledger));
        let replica = Replica::start(parts, &self.lock, self.plan.next_u64());
        self.all_parts.push(Arc::clone(&replica.parts));
        self.replicas.push(replica);
    }

    fn stop(&mut self, position: usize) {
        let replica = self.replicas.remove(position);
        self.tell(format!("replica {} is told to stop", replica.parts.number));
        replica.stop();
        self.stopping.push(replica);
    }

    fn break_part(&mut self, position: usize, part: Part, fault: Fault) {
        let parts = Arc::clone(&self.replicas[position].parts);
        let faults = if part == Part::Logger { &*PROCESS } else { &*parts.faults };
        let fault = faults.set(part, fault);
        self.tell(format!("replica {}: {part:?} {fault:?}", parts.number));
    }

    fn end_faults(&self) {
        PROCESS.heal();
        self.all_parts.iter().for_each(|parts| parts.faults.heal());
    }

    fn change_for(&mut self, ticks: usize) {
        for _ in 0..ticks {
            self.change();
            pause(TICK);
        }
    }

    fn change(&mut self) {
        let random = &self.changes;
        // It levels off, so that a long wait does not make the machine slower still.
        let position = random.below(150);
        let id = match self.present.get(position).copied() {
            None => {
                let route = Route::ALL[random.below(Route::ALL.len())];
                let may_panic = route != Route::Operation && random.below(6) == 0;
                let id = self.world.create(route, may_panic.then(|| random.below(12)));
                self.present.push(id);
                id
            }
            Some(id) if id.0.is_listed() && random.below(3) > 0 => {
                self.world.delete(self.present.swap_remove(position));
                id
            }
            Some(id) => {
                self.world.update(id);
                id
            }
        };
        let hearers = self.replicas.iter().skip(1).filter(|_| random.below(2) == 0);
        self.replicas.first().into_iter().chain(hearers).for_each(|replica| replica.send(id));
    }

    fn tell(&mut self, event: String) {
        self.story.push(format!("{:>8.3?} {event}", now() - self.started));
    }
}

impl fmt::Display for Scenario {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}\n{}", self.settings, self.story.join("\n"))
    }
}

impl Drop for Scenario {
    fn drop(&mut self) {
        self.end_faults();
    }
}
