//! Locks within one process.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;

use super::lock::{Lock, Record};
use crate::context::Context;
use crate::failure::BoxError;

/// A [`Lock`] in memory, for tests and for managers in one process. Clones share their records.
#[derive(Clone, Debug, Default)]
pub struct MemoryLock(Arc<Mutex<Records>>);

#[derive(Debug, Default)]
struct Records {
    by_name: BTreeMap<String, Record>,
    writes: u64,
}

impl MemoryLock {
    /// No records yet.
    pub fn new() -> Self {
        Self::default()
    }
}

impl Records {
    fn revision_of(&self, name: &str) -> &str {
        self.by_name.get(name).map_or("", |record| &record.revision)
    }
}

impl Lock for MemoryLock {
    fn read(&self, name: &str, _: &Context) -> Result<Option<Record>, BoxError> {
        Ok(self.0.lock().by_name.get(name).cloned())
    }

    fn write(&self, name: &str, record: &Record, _: &Context) -> Result<Option<Record>, BoxError> {
        let mut records = self.0.lock();
        if records.revision_of(name) != record.revision {
            return Ok(None);
        }
        records.writes += 1;
        let stored = Record { revision: records.writes.to_string(), ..record.clone() };
        records.by_name.insert(name.to_owned(), stored.clone());
        Ok(Some(stored))
    }

    fn list(&self, prefix: &str, _: &Context) -> Result<Vec<(String, Record)>, BoxError> {
        let all = self.0.lock().by_name.clone();
        Ok(all.into_iter().filter(|(name, _)| name.starts_with(prefix)).collect())
    }

    fn remove(&self, name: &str, revision: &str, _: &Context) -> Result<(), BoxError> {
        let mut records = self.0.lock();
        if records.revision_of(name) == revision {
            records.by_name.remove(name);
        }
        Ok(())
    }
}
