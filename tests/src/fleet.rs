//! Processes of the `replica` program that share a set of keys, and what they have done.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;
use std::process::Command;

use steadyloop::election::shard_of;
use tempfile::TempDir;

use crate::program::{Program, eventually};

/// Dropping it kills the replicas.
#[derive(Debug)]
pub struct Fleet {
    replicas: BTreeMap<String, Program>,
    program: PathBuf,
    lock: String,
    folder: TempDir,
}

/// One finished reconcile.
#[derive(Debug)]
struct Visit {
    replica: String,
    term: u64,
}

impl Fleet {
    /// How many keys there are.
    pub const KEYS: usize = 240;
    /// How many shards they fall into.
    pub const SHARDS: usize = 12;
    /// How many workers each replica has.
    pub const WORKERS: usize = 4;
    /// What a reconcile records in place of its replica if another was at the same key.
    pub const OVERLAP: &str = "OVERLAP";

    /// No replicas yet. `lock` is etcd's endpoints with commas between, or a kubeconfig's path.
    pub fn new(program: &str, lock: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("fleet-").tempdir().unwrap();
        Self { replicas: BTreeMap::new(), program: program.into(), lock: lock.into(), folder }
    }

    /// Starts a replica.
    pub fn start(&mut self, name: &str) {
        let mut command = Command::new(&self.program);
        command.arg(self.folder.path()).args([name, &self.lock]);
        let log = self.folder.path().join(format!("{name}.log"));
        self.replicas.insert(name.to_owned(), Program::spawn(&mut command, &log));
    }

    /// Ends a replica with SIGKILL.
    pub fn kill(&mut self, name: &str) {
        self.replicas.remove(name).expect("the replica is running");
    }

    /// Waits until every key has been reconciled since this call, last by a running replica, and
    /// those have equally many shards.
    #[track_caller]
    pub fn wait_balanced(&mut self) {
        let before: Vec<usize> = self.journals().map(|visits| visits.len()).collect();
        eventually("the running replicas share all the keys evenly", || {
            for (name, replica) in &mut self.replicas {
                assert_eq!(replica.exit_status(), None, "the replica {name} ended");
            }
            let mut shards: BTreeMap<String, BTreeSet<usize>> = BTreeMap::new();
            for (key, mut visits) in self.journals().enumerate() {
                let last = visits.split_off(before[key]).pop()?;
                let shard = shard_of(key.to_string().as_bytes(), Self::SHARDS);
                shards.entry(last.replica).or_default().insert(shard);
            }
            let is_even =
                shards.values().all(|own| own.len() * self.replicas.len() == Self::SHARDS);
            (is_even && shards.keys().eq(self.replicas.keys())).then_some(())
        });
    }

    /// How many reconciles have finished.
    pub fn reconciles(&self) -> usize {
        self.journals().map(|visits| visits.len()).sum()
    }

    /// Checks that no key was ever reconciled twice at once, and that each time it went to another
    /// replica, its term rose. Returns how often keys did so.
    #[track_caller]
    pub fn check_hand_overs(&self) -> usize {
        let mut hand_overs = 0;
        for (key, visits) in self.journals().enumerate() {
            let overlap = visits.iter().find(|visit| visit.replica == Self::OVERLAP);
            assert!(overlap.is_none(), "key {key} was reconciled twice at once: {overlap:?}");
            for [earlier, later] in visits.array_windows() {
                let has_moved = earlier.replica != later.replica;
                let is_fenced = later.term >= earlier.term + u64::from(has_moved);
                assert!(is_fenced, "key {key} had {later:?} after {earlier:?}");
                hand_overs += usize::from(has_moved);
            }
        }
        hand_overs
    }

    fn journals(&self) -> impl Iterator<Item = Vec<Visit>> {
        (0..Self::KEYS).map(|key| {
            let text =
                fs::read_to_string(self.folder.path().join(key.to_string())).unwrap_or_default();
            let whole_lines = text.split_inclusive('\n').filter_map(|line| line.strip_suffix('\n'));
            whole_lines
                .map(|line| {
                    let (replica, term) = line.split_once(' ').unwrap();
                    Visit { replica: replica.to_owned(), term: term.parse().unwrap() }
                })
                .collect()
        })
    }
}
