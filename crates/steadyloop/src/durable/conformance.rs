//! The checks that every [`Store`] must pass.

use std::fmt::Debug;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use super::store::{KeyState, Settled, Settlement, Store, Summary};
use crate::context::Context;
use crate::election::{Lock, Record};
use crate::failure::{BoxError, report};

const ALL: usize = 1000;
const RACERS: usize = 4;
const HOUR: Duration = Duration::from_hours(1);
const AWKWARD: [&str; 7] =
    ["", "it's", "\"; DROP TABLE x; --", "back\\slash", "$1 %_ {a,b}", "two\nlines", "ключ 🔑"];

type Check = fn(&Suite<'_>) -> Result<(), BoxError>;

const CHECKS: &[(&str, Check)] = &[
    ("changes are read in pages, by stamp", changes_are_paged),
    ("a settlement removes only the changes that it names", later_changes_stay),
    ("a stamp is never used again", stamps_are_fresh),
    ("a state is written, kept and removed", states_round_trip),
    ("timers are read in pages, by due time and key", timers_are_paged),
    ("queues share nothing", queues_are_apart),
    ("any text is data", text_is_data),
    ("the summary counts, and lists the longest failing first", summaries_are_true),
    ("a deposed holder's settlement is refused", stale_terms_are_fenced),
    ("updates of a debt take turns", debts_are_atomic),
];

trait Replica: Store + Lock {}

impl<S: Store + Lock> Replica for S {}

/// Writes go through one replica, and reads through another.
struct Suite<'a> {
    writer: &'a dyn Replica,
    reader: &'a dyn Replica,
    queue: String,
    cx: &'a Context,
}

/// Checks that a back end keeps the promises of [`Store`], and names the first one that it breaks.
///
/// `connect` is called once for each simulated replica, and must reach the same store each time.
/// The checks leave queues and locks whose names start with `check-`. Later releases may check more.
///
/// ```
/// use steadyloop::Context;
/// use steadyloop::durable::{MemoryStore, check_store};
///
/// let store = MemoryStore::new();
/// check_store(&Context::background(), || store.clone())?;
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
pub fn check_store<S: Store + Lock>(
    cx: &Context,
    mut connect: impl FnMut() -> S,
) -> Result<(), BoxError> {
    let (writer, reader) = (&connect(), &connect());
    let run = cx.random().next_u64() as u32;
    for (number, (promise, check)) in CHECKS.iter().enumerate() {
        let suite = Suite { writer, reader, queue: format!("check-{run:08x}-{number}"), cx };
        check(&suite)
            .map_err(|error| format!("the store breaks \"{promise}\": {}", report(&*error)))?;
    }
    Ok(())
}

impl Suite<'_> {
    fn enqueue(&self, keys: &[&str]) -> Result<(), BoxError> {
        self.writer.enqueue(&self.queue, keys, self.cx)
    }

    fn changes(&self, after: u64, limit: usize) -> Result<(Vec<u64>, Vec<String>), BoxError> {
        let changes = self.reader.changes(&self.queue, after, limit, self.cx)?;
        Ok(changes.into_iter().map(|change| (change.stamp, change.key)).unzip())
    }

    fn stamps(&self) -> Result<Vec<u64>, BoxError> {
        Ok(self.changes(0, ALL)?.0)
    }

    fn state(&self, key: &str) -> Result<Option<KeyState>, BoxError> {
        self.reader.state(&self.queue, key, self.cx)
    }

    fn summary(&self, limit: usize) -> Result<Summary, BoxError> {
        self.reader.summary(&self.queue, limit, self.cx)
    }

    fn settle(&self, settlements: &[Settlement]) -> Result<(), BoxError> {
        let results = self.writer.settle(&self.queue, settlements, self.cx)?;
        expect("the results", results, vec![Settled::Stored; settlements.len()])
    }
}

fn expect<T: PartialEq<U> + Debug, U: Debug>(what: &str, got: T, want: U) -> Result<(), BoxError> {
    if got == want { Ok(()) } else { Err(format!("{what}: got {got:?}, not {want:?}").into()) }
}

fn time(micros: u64) -> SystemTime {
    UNIX_EPOCH + Duration::from_micros(1_800_000_000_000_000 + micros)
}

fn timer(micros: u64) -> KeyState {
    KeyState { due: Some(time(micros)), ..KeyState::default() }
}

fn given_up(since: u64, error: &str) -> KeyState {
    let failing_since = Some(time(since));
    KeyState { failures: 5, failing_since, error: Some(error.into()), ..KeyState::default() }
}

fn removing(key: &str, stamps: &[u64]) -> Settlement {
    Settlement { key: key.to_owned(), stamps: stamps.to_vec(), ..Settlement::default() }
}

fn writing(key: &str, state: KeyState) -> Settlement {
    Settlement { state: Some(Some(state)), ..removing(key, &[]) }
}

fn changes_are_paged(suite: &Suite<'_>) -> Result<(), BoxError> {
    for key in ["c", "a", "c"] {
        suite.enqueue(&[key])?;
    }
    let (stamps, keys) = suite.changes(0, 2)?;
    expect("the first page", keys, ["c", "a"])?;
    expect("rising stamps", stamps[0] < stamps[1], true)?;
    expect("the second page", suite.changes(stamps[1], 2)?.1, ["c"])
}

fn later_changes_stay(suite: &Suite<'_>) -> Result<(), BoxError> {
    suite.enqueue(&["a"])?;
    let seen = suite.stamps()?;
    suite.enqueue(&["a"])?;
    for _sent_again in 0..2 {
        suite.settle(&[Settlement { state: Some(None), ..removing("a", &seen) }])?;
        let (stamps, keys) = suite.changes(0, ALL)?;
        expect("the changes", keys, ["a"])?;
        expect("the settled one among them", stamps == seen, false)?;
    }
    Ok(())
}

fn stamps_are_fresh(suite: &Suite<'_>) -> Result<(), BoxError> {
    suite.enqueue(&["a"])?;
    let first = suite.stamps()?;
    suite.settle(&[removing("a", &first)])?;
    suite.enqueue(&["a"])?;
    expect("the same stamp", suite.stamps()? == first, false)
}

fn states_round_trip(suite: &Suite<'_>) -> Result<(), BoxError> {
    let retrying =
        KeyState { due: Some(time(7)), not_before: Some(time(6)), ..given_up(1, "refused") };
    let worn_out = KeyState { failures: u32::MAX, ..given_up(2, "") };
    suite.enqueue(&["a"])?;
    for state in [retrying, worn_out, timer(3)] {
        suite.settle(&[writing("a", state.clone())])?;
        suite.settle(&[removing("a", &[])])?;
        expect("the state", suite.state("a")?, Some(state.clone()))?;
        let changes = suite.reader.changes(&suite.queue, 0, ALL, suite.cx)?;
        let states: Vec<Option<KeyState>> = changes.into_iter().map(|read| read.state).collect();
        expect("the state beside its change", states, [Some(state)])?;
    }
    suite.settle(&[Settlement { state: Some(None), ..removing("a", &[]) }])?;
    expect("a removed state", suite.state("a")?, None)
}

fn timers_are_paged(suite: &Suite<'_>) -> Result<(), BoxError> {
    let timers = [("a", 2), ("B", 2), ("z", 1), ("next", 9), ("far", 10)];
    suite.settle(&timers.map(|(key, due)| writing(key, timer(due))))?;
    suite.settle(&[writing("never", given_up(0, "refused"))])?;
    let read = |after: (SystemTime, &str), limit: usize| {
        let timers = suite.reader.timers(&suite.queue, after, time(2), limit, suite.cx)?;
        let keys = timers.into_iter().map(|(key, _)| key);
        Ok::<Vec<String>, BoxError>(keys.filter(|key| key != "far").collect())
    };
    expect("the first page", read((UNIX_EPOCH, ""), 2)?, ["z", "B"])?;
    expect("the second page", read((time(2), "B"), ALL)?, ["a", "next"])
}

fn queues_are_apart(suite: &Suite<'_>) -> Result<(), BoxError> {
    let other = Suite { queue: format!("{}-other", suite.queue), ..*suite };
    suite.enqueue(&["a"])?;
    suite.settle(&[writing("a", KeyState { due: Some(time(1)), ..given_up(0, "refused") })])?;
    expect("the other's changes", other.stamps()?.len(), 0)?;
    expect("the other's state", other.state("a")?, None)?;
    expect("the other's summary", other.summary(ALL)?, Summary::default())?;
    let timers = other.reader.timers(&other.queue, (UNIX_EPOCH, ""), time(1), ALL, suite.cx)?;
    expect("the other's timers", timers.len(), 0)?;
    other.settle(&[Settlement { state: Some(None), ..removing("a", &suite.stamps()?) }])?;
    let Summary { changes, timers, .. } = suite.summary(ALL)?;
    expect("the changes and timers afterwards", (changes, timers), (1, 1))
}

fn text_is_data(suite: &Suite<'_>) -> Result<(), BoxError> {
    let suite = Suite { queue: format!("{} '\"; \\", suite.queue), ..*suite };
    suite.enqueue(&AWKWARD)?;
    expect("the keys", suite.changes(0, ALL)?.1, AWKWARD)?;
    suite.settle(&AWKWARD.map(|text| writing(text, given_up(0, text))))?;
    for text in AWKWARD {
        expect("the state", suite.state(text)?, Some(given_up(0, text)))?;
    }
    suite.settle(&AWKWARD.map(|key| Settlement { state: Some(None), ..removing(key, &[]) }))?;
    expect("the failing keys", suite.summary(ALL)?.failing.len(), 0)
}

fn summaries_are_true(suite: &Suite<'_>) -> Result<(), BoxError> {
    let retrying = KeyState { due: Some(time(9)), ..given_up(1, "first") };
    suite.enqueue(&["a", "a", "b"])?;
    suite.settle(&[
        writing("healthy", timer(1)),
        writing("x", given_up(3, "third")),
        writing("y", given_up(2, "second")),
        writing("z", retrying.clone()),
    ])?;
    let failing = vec![("z".to_owned(), retrying), ("y".to_owned(), given_up(2, "second"))];
    expect(
        "the summary",
        suite.summary(2)?,
        Summary { changes: 3, timers: 2, failing_count: 3, failing },
    )
}

fn stale_terms_are_fenced(suite: &Suite<'_>) -> Result<(), BoxError> {
    let claim = |holder: &str, over: &Record| {
        let holder = Some(holder.to_owned());
        let record = Record { holder, duration: HOUR, term: over.term + 1, ..over.clone() };
        let stored = suite.reader.write(&suite.queue, &record, suite.cx)?;
        stored.ok_or_else(|| BoxError::from("a claim was refused"))
    };
    let old = claim("old", &Record::default())?;
    let new = claim("new", &old)?;
    let keys = ["stale", "current", "elsewhere"];
    let fences = [(&*suite.queue, old.term), (&*suite.queue, new.term), ("check-no-such-lock", 1)];
    suite.enqueue(&keys)?;
    let mut settlements: Vec<Settlement> = Vec::new();
    for ((key, stamp), (lock, term)) in keys.into_iter().zip(suite.stamps()?).zip(fences) {
        let fence = Some((lock.into(), term));
        settlements.push(Settlement { stamps: vec![stamp], fence, ..writing(key, timer(1)) });
    }
    let results = suite.writer.settle(&suite.queue, &settlements, suite.cx)?;
    expect("the results", results, [Settled::Fenced, Settled::Stored, Settled::Stored])?;
    expect("the changes", suite.changes(0, ALL)?.1, ["stale"])?;
    expect("the states", [suite.state("stale")?, suite.state("current")?], [None, Some(timer(1))])
}

fn debts_are_atomic(suite: &Suite<'_>) -> Result<(), BoxError> {
    let mut hours_seen = suite.cx.fan_out(0..RACERS * 3, RACERS, |racer, cx| {
        let mut hours = 0;
        let mut add_an_hour = |debt: Duration| {
            hours = (debt + HOUR / 2).as_secs() / HOUR.as_secs();
            debt + HOUR
        };
        [suite.writer, suite.reader][racer % 2].update_debt(&suite.queue, &mut add_an_hour, cx)?;
        Ok::<usize, BoxError>(hours as usize)
    })?;
    hours_seen.sort_unstable();
    expect("the debts in hours", hours_seen, Vec::from_iter(0..RACERS * 3))
}
