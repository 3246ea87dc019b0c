//! The switches that make users' code fail, panic or hang.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use parking_lot::{Condvar, Mutex};
use steadyloop::BoxError;

use crate::panic_quietly;

/// The faults of the process, and not of one replica: only [`Part::Logger`].
pub(crate) static PROCESS: LazyLock<Faults> = LazyLock::new(Faults::default);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Part {
    Poll,
    PollVersions,
    Informer,
    Task,
    Lock,
    Hook,
    /// `Observer::reconciled`, which is called on a worker.
    Observer,
    Logger,
    /// The reconciles of keys that have vanished.
    CleanUp,
    /// Every call of one replica hangs. Its clock goes on.
    Everything,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Fails,
    Panics,
    /// Until it is healed, whatever its context says.
    Hangs,
}

#[derive(Default)]
pub(crate) struct Faults {
    broken: Mutex<BTreeMap<Part, Fault>>,
    healed: Condvar,
}

impl Faults {
    /// Returns the fault that the part has now, which is its first since it was healed.
    pub(crate) fn set(&self, part: Part, fault: Fault) -> Fault {
        *self.broken.lock().entry(part).or_insert(fault)
    }

    pub(crate) fn heal(&self) {
        self.broken.lock().clear();
        self.healed.notify_all();
    }

    pub(crate) fn all(&self) -> BTreeMap<Part, Fault> {
        self.broken.lock().clone()
    }

    /// Whether calls of `part` go wrong, which in a frozen replica they all do.
    pub(crate) fn is_broken(&self, part: Part) -> bool {
        self.broken.lock().contains_key(&part) || self.hangs(part)
    }

    pub(crate) fn hangs(&self, part: Part) -> bool {
        hangs(&self.broken.lock(), part)
    }

    /// Behaves as `part` does now.
    pub(crate) fn call(&self, part: Part) -> Result<(), BoxError> {
        let mut broken = self.broken.lock();
        self.healed.wait_while(&mut broken, |broken| hangs(broken, part));
        match broken.get(&part) {
            None => Ok(()),
            Some(Fault::Panics) => panic_quietly(format!("{part:?} is broken")),
            Some(_) => Err(format!("{part:?} is broken").into()),
        }
    }
}

fn hangs(broken: &BTreeMap<Part, Fault>, part: Part) -> bool {
    broken.get(&part) == Some(&Fault::Hangs) || broken.contains_key(&Part::Everything)
}

struct Logger;

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        let _ = PROCESS.call(Part::Logger);
        std::hint::black_box(record.args().to_string());
    }

    fn flush(&self) {}
}

pub(crate) fn install_logger() {
    log::set_logger(&Logger).unwrap();
    log::set_max_level(log::LevelFilter::Info);
}
