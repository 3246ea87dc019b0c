//! The checks that every [`Lock`] must pass.

use std::time::Duration;

use super::lock::{Lock, Record};
use crate::context::Context;
use crate::failure::{BoxError, report};

const DURATION: Duration = Duration::from_secs(120);
const RACERS: usize = 4;
const RACES: usize = 5;
/// Cuts off a check whose store does not answer.
const CHECK_TIMEOUT: Duration = Duration::from_secs(120);
/// When the cutoff fires, and how long after that a call may end. A call that has begun gets longer,
/// since it may be in a system call such as `fsync`.
const CUTOFFS: [(Duration, Duration); 2] = [
    (Duration::ZERO, Duration::from_millis(50)),
    (Duration::from_millis(10), Duration::from_millis(250)),
];
/// A call must be late this often in a row, so that a busy machine fails no lock.
const CUTOFF_TRIES: usize = 3;

type Check = fn(&Suite<'_>, &str) -> Result<(), BoxError>;

const FOR_ELECTIONS: &[(&str, Check)] = &[
    ("a call ends when its cutoff fires", reads_and_writes_are_cut_off),
    ("others read what was written", others_read_it),
    ("a stale revision is refused", stale_writes_fail),
    ("a renewal changes the revision and keeps the term", renewals_show),
    ("a released lock is free, and its next term is higher", terms_grow),
    ("exactly one of several racing claims wins", one_claim_wins),
];
const FOR_SHARDS: &[(&str, Check)] = &[
    ("a list gives the records under a prefix", lists_by_prefix),
    ("a stale removal removes nothing", stale_removals_fail),
    ("another replica can renew a record and raise its term", holders_can_be_shared),
    ("a list or a removal ends when its cutoff fires", lists_and_removals_are_cut_off),
];

struct Suite<'a> {
    replicas: &'a [Box<dyn Lock + 'a>],
    cx: &'a Context,
}

/// Checks that a back end keeps the promises of [`Lock`], and names the first one that it breaks.
///
/// `connect` is called once for each simulated replica, and must reach the same store each time.
/// The checks leave records whose names start with `check-`. Later releases may check more.
///
/// # Cutoffs
///
/// A call that is cut off may succeed or fail, but must end: within 50 ms if the cutoff had fired
/// before it began, and otherwise within 250 ms. A store that answers faster than that passes
/// whatever the lock does, so also run the check with a delay of a second between lock and store.
/// A call that never returns cannot be abandoned, since the lock may borrow from the caller.
///
/// ```
/// use steadyloop::Context;
/// use steadyloop::election::{MemoryLock, check_lock};
///
/// let lock = MemoryLock::new();
/// check_lock(&Context::background(), || lock.clone())?;
/// # Ok::<(), steadyloop::BoxError>(())
/// ```
pub fn check_lock<L: Lock>(cx: &Context, connect: impl FnMut() -> L) -> Result<(), BoxError> {
    run(cx, connect, FOR_ELECTIONS)
}

/// Like [`check_lock`], and also checks [`Lock::list`] and [`Lock::remove`], which sharding needs.
pub fn check_lock_for_shards<L: Lock>(
    cx: &Context,
    connect: impl FnMut() -> L,
) -> Result<(), BoxError> {
    run(cx, connect, &[FOR_ELECTIONS, FOR_SHARDS].concat())
}

fn run<L: Lock>(
    cx: &Context,
    mut connect: impl FnMut() -> L,
    checks: &[(&str, Check)],
) -> Result<(), BoxError> {
    let replicas: Vec<_> = (0..RACERS).map(|_| Box::new(connect()) as Box<dyn Lock>).collect();
    let run = cx.random().next_u64() as u32;
    for (number, (promise, check)) in checks.iter().enumerate() {
        let suite = Suite { replicas: &replicas, cx: &cx.with_timeout(CHECK_TIMEOUT) };
        check(&suite, &format!("check-{run:08x}-{number}"))
            .map_err(|error| format!("the lock breaks \"{promise}\": {}", report(&*error)))?;
    }
    Ok(())
}

impl Suite<'_> {
    fn try_claim(
        &self,
        replica: usize,
        name: &str,
        over: &Record,
    ) -> Result<Option<Record>, BoxError> {
        let holder = Some(format!("replica_{replica}"));
        let claim = Record { holder, duration: DURATION, term: over.term + 1, ..over.clone() };
        self.replicas[replica].write(name, &claim, self.cx)
    }

    /// Fails if `call`, given a record's name, outlasts its cutoff on every try.
    fn expect_cut_off(
        &self,
        what: &str,
        name: &str,
        call: impl Fn(&dyn Lock, &str, &Context),
    ) -> Result<(), BoxError> {
        for (timeout, grace) in CUTOFFS {
            let is_late = |attempt: usize| {
                let name = format!("{name}-{}-{attempt}", timeout.as_millis());
                let (trigger, cx) = self.cx.with_timeout(timeout).child();
                if timeout.is_zero() {
                    trigger.stop();
                }
                let started = cx.now();
                call(&*self.replicas[0], &name, &cx);
                cx.now() - started > timeout + grace
            };
            if (0..CUTOFF_TRIES).all(is_late) {
                return Err(format!("{what} went on for over {grace:?} after it").into());
            }
        }
        Ok(())
    }

    fn first_claim(&self, name: &str) -> Result<Record, BoxError> {
        stored(self.try_claim(0, name, &Record::default())?)
    }

    fn read_elsewhere(&self, name: &str) -> Result<Record, BoxError> {
        self.replicas[1].read(name, self.cx)?.ok_or_else(|| "the record is missing".into())
    }

    fn rewrite(&self, replica: usize, name: &str, record: &Record) -> Result<Record, BoxError> {
        stored(self.replicas[replica].write(name, record, self.cx)?)
    }
}

fn stored(written: Option<Record>) -> Result<Record, BoxError> {
    written.ok_or_else(|| "a write at the right revision was refused".into())
}

fn expect<T: PartialEq + std::fmt::Debug>(what: &str, got: T, wanted: T) -> Result<(), BoxError> {
    if got == wanted { Ok(()) } else { Err(format!("{what}: got {got:?}, not {wanted:?}").into()) }
}

fn reads_and_writes_are_cut_off(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    let holder = Some("replica_0".to_owned());
    let claim = Record { holder, duration: DURATION, term: 1, ..Record::default() };
    suite.expect_cut_off("a read", name, |lock, name, cx| drop(lock.read(name, cx)))?;
    suite.expect_cut_off("a write", name, |lock, name, cx| drop(lock.write(name, &claim, cx)))
}

fn lists_and_removals_are_cut_off(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    let revision = suite.first_claim(name)?.revision;
    suite.expect_cut_off("a list", name, |lock, name, cx| drop(lock.list(name, cx)))?;
    suite.expect_cut_off("a removal", name, |lock, _, cx| drop(lock.remove(name, &revision, cx)))
}

fn holders_can_be_shared(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    let first = suite.first_claim(name)?;
    let term = first.term + 10;
    suite.rewrite(1, name, &Record { term, ..first.clone() })?;
    let read = suite.read_elsewhere(name)?;
    expect("the holder and the term", (read.holder, read.term), (first.holder, term))
}

fn others_read_it(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    expect("a record never written", suite.replicas[0].read(name, suite.cx)?, None)?;
    let claim = suite.first_claim(name)?;
    expect("the claim", (claim.holder.as_deref(), claim.duration), (Some("replica_0"), DURATION))?;
    expect(
        "a term above zero and a revision",
        (claim.term > 0, claim.revision.is_empty()),
        (true, false),
    )?;
    expect("another replica's read", suite.read_elsewhere(name)?, claim)
}

fn stale_writes_fail(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    let first = suite.first_claim(name)?;
    expect("a second first claim", suite.try_claim(1, name, &Record::default())?, None)?;
    let renewed = suite.rewrite(0, name, &first)?;
    expect("a claim over an old revision", suite.try_claim(1, name, &first)?, None)?;
    expect("the record afterwards", suite.read_elsewhere(name)?, renewed)
}

fn renewals_show(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    let mut seen: Vec<Record> = vec![suite.first_claim(name)?];
    for last in 0..3 {
        let renewed = suite.rewrite(0, name, &seen[last])?;
        expect("the term", renewed.term, seen[last].term)?;
        expect(
            "a revision seen before",
            seen.iter().any(|earlier| earlier.revision == renewed.revision),
            false,
        )?;
        seen.push(renewed);
    }
    Ok(())
}

fn terms_grow(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    let first = suite.first_claim(name)?;
    suite.rewrite(0, name, &Record { holder: None, ..first.clone() })?;
    let free = suite.replicas[1].read(name, suite.cx)?.unwrap_or_default();
    expect("the holder after a release", &free.holder, &None)?;
    let second = stored(suite.try_claim(1, name, &free)?)?;
    expect("a higher term", second.term > first.term, true)?;
    expect("the old holder's renewal", suite.replicas[0].write(name, &first, suite.cx)?, None)
}

fn one_claim_wins(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    for _ in 0..RACES {
        let free = suite.replicas[0].read(name, suite.cx)?.unwrap_or_default();
        let claims = suite.cx.fan_out(0..RACERS, RACERS, |replica, _| {
            suite.try_claim(replica, name, &free).map(|won| won.map(|record| (replica, record)))
        })?;
        let winners: Vec<(usize, Record)> = claims.into_iter().flatten().collect();
        expect("the number of winners", winners.len(), 1)?;
        let (winner, record) = &winners[0];
        suite.rewrite(*winner, name, &Record { holder: None, ..record.clone() })?;
    }
    Ok(())
}

fn lists_by_prefix(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    let mut wanted: Vec<(String, Record)> = Vec::new();
    for inside in [format!("{name}-in-a"), format!("{name}-in-b")] {
        wanted.push((inside.clone(), suite.first_claim(&inside)?));
    }
    suite.first_claim(&format!("{name}-out"))?;
    let mut listed = suite.replicas[1].list(&format!("{name}-in-"), suite.cx)?;
    listed.sort_by(|a, b| a.0.cmp(&b.0));
    expect("the list", listed, wanted)
}

fn stale_removals_fail(suite: &Suite<'_>, name: &str) -> Result<(), BoxError> {
    let first = suite.first_claim(name)?;
    let renewed = suite.rewrite(0, name, &first)?;
    suite.replicas[1].remove(name, &first.revision, suite.cx)?;
    expect("the record afterwards", suite.read_elsewhere(name)?, renewed)
}
