//! Locks among the processes of one host, in a folder.
//!
//! Each lock is a text file, `NAME.lock`, that is replaced whole while `.guard` is locked:
//!
//! ```text
//! steadyloop-lock 1
//! REVISION TERM DURATION_MS ALIVE
//! HOLDER
//! ```
//!
//! The holder keeps the file `ALIVE.alive` locked, and the kernel unlocks it when the holder dies.

use std::collections::BTreeMap;
use std::fmt::Write as _;
use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write as _};
use std::path::PathBuf;
use std::time::Duration;

use parking_lot::Mutex;

use super::lock::{Lock, Record};
use crate::clock::fresh_seed;
use crate::context::Context;
use crate::failure::BoxError;

const HEADER: &str = "steadyloop-lock 1";
const GUARD_RETRY: Duration = Duration::from_millis(2);

/// A [`Lock`] in a folder on a local file system, for replicas on one host.
///
/// A holder that dies frees its locks at once; one that only hangs keeps them until they expire.
#[derive(Debug)]
pub struct FileLock {
    folder: PathBuf,
    /// For each lock that is held here, the number of its `.alive` file, and that file.
    held: Mutex<BTreeMap<String, (u64, File)>>,
}

struct Stored {
    record: Record,
    alive: u64,
}

impl FileLock {
    /// Locks in `folder`, which is made when it is first written to.
    pub fn new(folder: impl Into<PathBuf>) -> Self {
        Self { folder: folder.into(), held: Mutex::default() }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.join(escape(name) + ".lock")
    }

    fn alive_path(&self, alive: u64) -> PathBuf {
        self.folder.join(format!("{alive:x}.alive"))
    }

    fn load(&self, name: &str) -> io::Result<Option<Stored>> {
        let path = self.path(name);
        let Some(text) = if_found(fs::read_to_string(&path))? else {
            return Ok(None);
        };
        let problem = || format!("{} is damaged, or from a newer release", path.display());
        let mut stored = parse(&text).ok_or_else(|| io::Error::other(problem()))?;
        if stored.record.holder.is_some() && !self.is_alive(stored.alive)? {
            stored.record.holder = None;
        }
        Ok(Some(stored))
    }

    fn is_alive(&self, alive: u64) -> io::Result<bool> {
        match if_found(File::open(self.alive_path(alive)))?.map(|file| file.try_lock_shared()) {
            None | Some(Ok(())) => Ok(false),
            Some(Err(TryLockError::WouldBlock)) => Ok(true),
            Some(Err(TryLockError::Error(error))) => Err(error),
        }
    }

    /// Runs `change` with other writers shut out, if the record is still at `revision`.
    fn if_unchanged<T>(
        &self,
        name: &str,
        revision: &str,
        cx: &Context,
        change: impl FnOnce(Option<&Stored>) -> io::Result<(T, u64)>,
    ) -> io::Result<Option<T>> {
        fs::create_dir_all(&self.folder)?;
        let guard = File::create(self.folder.join(".guard"))?;
        while let Err(error) = guard.try_lock() {
            match error {
                TryLockError::WouldBlock => cx.sleep(GUARD_RETRY)?,
                TryLockError::Error(error) => return Err(error),
            }
        }
        let old = self.load(name)?;
        let changed = (old.as_ref().map_or("", |old| &old.record.revision) == revision)
            .then(|| change(old.as_ref()))
            .transpose();
        if let (Ok(Some((_, alive))), Some(old)) = (&changed, old)
            && *alive != old.alive
        {
            let _ = fs::remove_file(self.alive_path(old.alive));
        }
        // Closing is not enough while a child process that is being started shares the file.
        guard.unlock()?;
        Ok(changed?.map(|(result, _)| result))
    }

    fn store(
        &self,
        name: &str,
        record: &Record,
        old: Option<&Stored>,
    ) -> io::Result<(Record, u64)> {
        let mut held = self.held.lock();
        let is_renewal = old.is_some_and(|old| {
            old.record.holder == record.holder && held.get(name).is_some_and(|it| it.0 == old.alive)
        });
        let mut claim: Option<(u64, File)> = None;
        if record.holder.is_some() && !is_renewal {
            let alive = fresh_seed();
            let file = File::create(self.alive_path(alive))?;
            file.lock()?;
            claim = Some((alive, file));
        }
        let alive = claim.as_ref().or(held.get(name).filter(|_| is_renewal)).map_or(0, |it| it.0);

        let record = Record { revision: format!("{:x}", fresh_seed()), ..record.clone() };
        let Record { revision, term, duration, holder, .. } = &record;
        let (millis, holder) =
            (duration.as_nanos().div_ceil(1_000_000), holder.as_deref().unwrap_or(""));
        let draft = self.folder.join(".draft");
        let mut file = File::create(&draft)?;
        write!(file, "{HEADER}\n{revision} {term} {millis} {alive:x}\n{holder}")?;
        // A record that a power cut left empty could not be read, and its term would be lost.
        file.sync_all()?;
        fs::rename(draft, self.path(name))?;

        if !is_renewal {
            held.remove(name);
            held.extend(claim.map(|claim| (name.to_owned(), claim)));
        }
        Ok((record, alive))
    }

    fn explain(&self, error: io::Error) -> BoxError {
        format!("cannot use the locks in {}: {error}", self.folder.display()).into()
    }
}

impl Lock for FileLock {
    fn read(&self, name: &str, _: &Context) -> Result<Option<Record>, BoxError> {
        Ok(self.load(name).map_err(|error| self.explain(error))?.map(|stored| stored.record))
    }

    fn write(&self, name: &str, record: &Record, cx: &Context) -> Result<Option<Record>, BoxError> {
        self.if_unchanged(name, &record.revision, cx, |old| self.store(name, record, old))
            .map_err(|error| self.explain(error))
    }

    fn list(&self, prefix: &str, cx: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        let entries = if_found(fs::read_dir(&self.folder)).map_err(|error| self.explain(error))?;
        let mut records: BTreeMap<String, Record> = BTreeMap::new();
        for entry in entries.into_iter().flatten() {
            let file_name = entry.map_err(|error| self.explain(error))?.file_name();
            let name = file_name.to_str().and_then(|it| unescape(it.strip_suffix(".lock")?));
            if let Some(name) = name.filter(|name| name.starts_with(prefix)) {
                records.extend(self.read(&name, cx)?.map(|record| (name, record)));
            }
        }
        Ok(records.into_iter().collect())
    }

    fn remove(&self, name: &str, revision: &str, cx: &Context) -> Result<(), BoxError> {
        let remove =
            |_: Option<&Stored>| if_found(fs::remove_file(self.path(name))).map(|_| ((), 0));
        self.if_unchanged(name, revision, cx, remove).map(drop).map_err(|error| self.explain(error))
    }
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
