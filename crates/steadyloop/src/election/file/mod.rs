//! Locks among the processes of one host, in a folder.
//!
//! Each lock is a text file, `NAME.lock`, that is replaced whole:
//!
//! ```text
//! steadyloop-lock 1
//! REVISION TERM DURATION_MS ALIVE
//! HOLDER
//! ```
//!
//! The record is held only while the file `ALIVE.alive` is locked: see [`liveness`]. [`transaction`]
//! replaces a record in a way that a frozen writer cannot hold up.

mod liveness;
mod transaction;

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::DEFAULT_LEASE_DURATION;
use super::lock::{Lock, Record};
use crate::clock::fresh_seed;
use crate::context::Context;
use crate::failure::BoxError;
use liveness::{AliveLink, Liveness};
use transaction::{Transactions, was_aborted};

const HEADER: &str = "steadyloop-lock 1";
/// The longest pause before an aborted write is tried again.
const ABORT_BACKOFF: Duration = Duration::from_millis(5);
/// A write that is aborted this often has met something other than a rival.
const MAX_ATTEMPTS: usize = 50;

/// A [`Lock`] in a folder on a local file system that has hard links, for replicas on one host.
///
/// A holder that dies frees its locks at once; one that only hangs keeps them until they expire.
/// It keeps one file open, however many locks it holds.
#[derive(Debug)]
pub struct FileLock {
    folder: PathBuf,
    /// The link that each record written here names.
    held: Mutex<BTreeMap<String, AliveLink>>,
    liveness: Liveness,
    transactions: Transactions,
    /// Whether a dead process may have left files behind.
    needs_sweep: AtomicBool,
}

struct Stored {
    record: Record,
    alive: u64,
}

impl FileLock {
    /// Locks in `folder`, which is made when it is first written to.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        let folder = folder.into();
        Self {
            held: Mutex::default(),
            liveness: Liveness::new(&folder),
            transactions: Transactions::new(&folder),
            needs_sweep: AtomicBool::new(true),
            folder,
        }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(escape(name) + ".lock")
    }

    fn names(&self) -> io::Result<Vec<String>> {
        let name = |file: &String| unescape(file.strip_suffix(".lock")?);
        Ok(file_names(&self.folder)?.iter().filter_map(name).collect())
    }

    fn load(&self, name: &str) -> io::Result<Option<Stored>> {
        let path = self.path(name);
        let bytes = match if_found(fs::read(&path)) {
            Ok(Some(bytes)) => bytes,
            Ok(None) => return Ok(None),
            Err(error) if error.kind() == ErrorKind::IsADirectory => {
                return self.unknown_claim().map(Some);
            }
            Err(error) => return Err(error),
        };
        let mut stored = str::from_utf8(&bytes).ok().and_then(parse).ok_or_else(|| {
            let problem = format!("{} is damaged, or from a newer release", path.display());
            io::Error::new(ErrorKind::InvalidData, problem)
        })?;
        if stored.record.holder.is_some() && !self.liveness.is_alive(stored.alive)? {
            stored.record.holder = None;
        }
        Ok(Some(stored))
    }

    /// What a folder in a record's place stands for. A first-release writer that was fenced out
    /// while it created the record has renamed the fence there, and believes that it holds the
    /// lock. Its lease is unknown, so it gets the longest one in use.
    fn unknown_claim(&self) -> io::Result<Stored> {
        let duration = |name: &String| {
            Some(parse(&fs::read_to_string(self.path(name)).ok()?)?.record.duration)
        };
        let record = Record {
            holder: Some("unknown".to_owned()),
            duration: self
                .names()?
                .iter()
                .filter_map(duration)
                .fold(DEFAULT_LEASE_DURATION, Ord::max),
            term: 1,
            revision: "unknown".to_owned(),
            expires_by_itself: false,
        };
        Ok(Stored { record, alive: 0 })
    }

    /// Writes `new`, or with `None` removes the record, if it is still at `revision`.
    fn compare_and_swap(
        &self,
        name: &str,
        revision: &str,
        new: Option<&Record>,
        cx: &Context,
    ) -> io::Result<bool> {
        let mut attempts = 1;
        loop {
            cx.cutoff().check()?;
            match self.try_swap(name, revision, new, cx) {
                Err(error) if was_aborted(&error) && attempts < MAX_ATTEMPTS => attempts += 1,
                result => return result,
            }
            cx.sleep(ABORT_BACKOFF.mul_f64(cx.random().fraction()))?;
        }
    }

    fn try_swap(
        &self,
        name: &str,
        revision: &str,
        new: Option<&Record>,
        cx: &Context,
    ) -> io::Result<bool> {
        let is_expected = |stored: &Option<Stored>| {
            stored.as_ref().map_or("", |stored| &stored.record.revision) == revision
        };
        let old = self.load(name)?;
        if !is_expected(&old) || (old.is_none() && new.is_none()) {
            return Ok(false);
        }
        let holder = new.and_then(|record| record.holder.as_ref());
        let renewed = old.as_ref().filter(|old| {
            holder.is_some()
                && old.record.holder.as_ref() == holder
                && self.held.lock().get(name).is_some_and(|link| link.id() == old.alive)
        });
        let renewed = renewed.map(|old| old.alive);
        let link =
            (holder.is_some() && renewed.is_none()).then(|| self.liveness.link()).transpose()?;
        let alive = renewed.or(link.as_ref().map(AliveLink::id)).unwrap_or(0);

        let text = new.map(|record| print(record, alive));
        let mut transaction = self.transactions.begin(name, self.liveness.owner()?, text)?;
        transaction.exclude_rivals(cx)?;
        if !is_expected(&self.load(name)?) {
            return Ok(false);
        }
        // Locked across the commit, so that `held` changes in the same order as the record.
        let mut held = self.held.lock();
        transaction.commit(&self.path(name))?;
        if let Some(link) = link {
            held.insert(name.to_owned(), link);
        } else if renewed.is_none() {
            held.remove(name);
        }
        drop(held);

        if let Some(old) = old.filter(|_| renewed.is_none()) {
            let holder_died = self.liveness.unlink(old.alive) && old.record.holder.is_none();
            self.needs_sweep.fetch_or(holder_died, Ordering::Relaxed);
        }
        // Under the guard, since the first release makes its `.alive` file before it locks it.
        if transaction.has_guard() && self.needs_sweep.swap(false, Ordering::Relaxed) {
            self.liveness.sweep();
            self.transactions.sweep(|owner| matches!(self.liveness.is_alive(owner), Ok(false)));
        }
        Ok(true)
    }

    fn list_readable(&self, prefix: &str, cx: &Context) -> io::Result<Vec<(String, Record)>> {
        let mut records: BTreeMap<String, Record> = BTreeMap::new();
        for name in self.names()?.into_iter().filter(|name| name.starts_with(prefix)) {
            cx.cutoff().check()?;
            match self.load(&name) {
                Ok(stored) => records.extend(stored.map(|stored| (name, stored.record))),
                Err(error) if error.kind() == ErrorKind::InvalidData => {}
                Err(error) => return Err(error),
            }
        }
        Ok(records.into_iter().collect())
    }

    fn explain(&self, error: io::Error) -> BoxError {
        format!("cannot use the locks in {}: {error}", self.folder.display()).into()
    }
}

impl Lock for FileLock {
    fn read(&self, name: &str, _: &Context) -> Result<Option<Record>, BoxError> {
        self.transactions.try_lift_fence();
        Ok(self.load(name).map_err(|error| self.explain(error))?.map(|stored| stored.record))
    }

    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        let new = Record { revision: format!("{:x}", fresh_seed()), ..record.clone() };
        let swapped = self.compare_and_swap(name, &record.revision, Some(&new), cx);
        Ok(swapped.map_err(|error| self.explain(error))?.then_some(new))
    }

    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        self.list_readable(prefix, cx).map_err(|error| self.explain(error))
    }

    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        let swapped = self.compare_and_swap(name, revision, None, cx);
        swapped.map(drop).map_err(|error| self.explain(error))
    }
}

fn print(record: &Record, alive: u64) -> String {
    let Record { revision, term, duration, holder, .. } = record;
    let millis = duration.as_nanos().div_ceil(1_000_000);
    let holder = holder.as_deref().unwrap_or("");
    format!("{HEADER}\n{revision} {term} {millis} {alive:x}\n{holder}")
}

fn parse(text: &str) -> Option<Stored> {
    let (numbers, holder) = text.strip_prefix(HEADER)?.strip_prefix('\n')?.split_once('\n')?;
    let [revision, term, millis, alive] = numbers.split(' ').collect::<Vec<&str>>()[..] else {
        return None;
    };
    let record = Record {
        holder: Some(holder.to_owned()).filter(|holder| !holder.is_empty()),
        duration: Duration::from_millis(millis.parse().ok()?),
        term: term.parse().ok()?,
        revision: revision.to_owned(),
        expires_by_itself: false,
    };
    Some(Stored { record, alive: u64::from_str_radix(alive, 16).ok()? })
}

/// Keeps a name from leading out of the folder, or from colliding where case is ignored.
fn escape(name: &str) -> String {
    name.chars().fold(String::new(), |mut escaped, letter| {
        match letter {
            'a'..='z' | '0'..='9' | '-' | '_' => escaped.push(letter),
            _ => _ = write!(escaped, "%{:x}%", u32::from(letter)),
        }
        escaped
    })
}

fn unescape(escaped: &str) -> Option<String> {
    let part = |(position, part): (usize, &str)| match position % 2 {
        0 => Some(part.to_owned()),
        _ => char::from_u32(u32::from_str_radix(part, 16).ok()?).map(String::from),
    };
    escaped.split('%').enumerate().map(part).collect()
}

/// The names in `folder`, or none if there is no such folder.
fn file_names(folder: &Path) -> io::Result<Vec<String>> {
    let mut names = Vec::new();
    for entry in if_found(fs::read_dir(folder))?.into_iter().flatten() {
        names.extend(entry?.file_name().into_string());
    }
    Ok(names)
}

fn if_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Random;

    #[test]
    fn any_name_becomes_a_plain_file_name_and_back() {
        let random = Random::seeded(1);
        for _ in 0..2000 {
            let name: String = (0..6)
                .map(|_| ['a', 'A', '4', '%', '/', '.', '\0', 'é'][random.below(8)])
                .collect();
            let escaped = escape(&name);
            assert!(!escaped.contains(['A', '/', '.', '\0', 'é']), "{escaped}");
            assert_eq!(unescape(&escaped), Some(name));
        }
    }

    #[test]
    fn a_record_that_is_cut_before_its_holder_is_not_read() {
        let whole = "steadyloop-lock 1\n9f3a 12 15000 77c1\n";
        assert!(parse(whole).is_some());
        assert!((0..whole.len()).all(|end| parse(&whole[..end]).is_none()));
    }
}
