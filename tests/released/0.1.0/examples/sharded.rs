//! Three processes share sixty keys. One is killed, and the others take its keys over.
//!
//! The lock is a folder, so nothing needs installing. On etcd or Kubernetes only `election` changes.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;
use std::{env, io};

use steadyloop::election::{FileLock, shard_of};
use steadyloop::{Action, BoxError, Context, Controller, Election, Manager, Sources, source};
use steadyloop_examples::{eventually, log_warnings, until_interrupted};
use steadyloop_process::{Process, Program};

const ACCOUNTS: u32 = 60;
const SHARDS: usize = 6;

fn election(folder: &Path) -> Election {
    Election::new(FileLock::new(folder.join("locks")), "billing")
        .shards(SHARDS)
        .retry_period(Duration::from_millis(200))
}

/// Signs each account's file with the replica's name and its fencing token.
struct Billing {
    folder: PathBuf,
    replica: String,
}

impl Controller for Billing {
    type Key = u32;
    type Error = io::Error;

    fn sources(&self) -> Sources<'_, u32> {
        // A source that can list, so that a newly won shard is queued whole.
        Sources::new().with(source::poll(Duration::from_secs(60), |_| io::Result::Ok(0..ACCOUNTS)))
    }

    fn shard_bytes(&self, account: &u32) -> Vec<u8> {
        account.to_be_bytes().to_vec()
    }

    fn reconcile(&self, account: &u32, cx: &Context) -> io::Result<Action> {
        let path = self.folder.join(account.to_string());
        let mut file = File::options().create(true).append(true).open(path)?;
        // Only to prove the point: the election alone keeps two replicas off one account.
        match file.try_lock() {
            Err(TryLockError::WouldBlock) => fs::write(self.folder.join("overlap"), "")?,
            locked => locked?,
        }
        cx.sleep(Duration::from_millis(10))?;
        let signature = format!("{} {}\n", self.replica, cx.term().unwrap_or_default());
        file.write_all(signature.as_bytes())?;
        Ok(Action::Done)
    }
}

fn main() -> Result<(), BoxError> {
    log_warnings();
    let cx = until_interrupted()?;
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => demonstrate(&cx),
        [folder, replica] => {
            let manager = Manager::new()
                .controller(Billing { folder: folder.into(), replica: replica.clone() })
                .election(election(folder.as_ref()).identity(replica));
            Ok(manager.run_until(2, cx.stop())?)
        }
        _ => Err("usage: sharded [FOLDER REPLICA]".into()),
    }
}

fn demonstrate(cx: &Context) -> Result<(), BoxError> {
    let scratch = tempfile::tempdir()?;
    let folder = scratch.path();
    let start = |replica: &str| -> io::Result<Process> {
        let mut command = Command::new(env::current_exe()?);
        command.arg(folder).arg(replica);
        Program::new(replica, command).start(cx)
    };
    let [_a, b, _c] = [start("a")?, start("b")?, start("c")?];
    let shares = eventually(cx, "three even shares", || settled(folder, &["a", "b", "c"], cx))?;
    println!("accounts by replica: {shares:?}");

    b.kill();
    println!("kill -9 b");
    let shares = eventually(cx, "the takeover", || settled(folder, &["a", "c"], cx))?;
    println!("accounts by replica: {shares:?}");

    assert!(!folder.join("overlap").exists(), "two replicas had one account at once");
    for account in 0..ACCOUNTS {
        let history = signatures(folder, account).ok_or("an account's file is damaged")?;
        let is_fenced =
            history.is_sorted_by(|earlier, later| earlier == later || earlier.1 < later.1);
        assert!(is_fenced, "the token of account {account} did not rise: {history:?}");
    }
    println!("no account was in two hands at once, and each new owner had a higher token");
    Ok(())
}

/// Counts each replica's accounts, once the shards are even and each was last signed by its holder.
fn settled(folder: &Path, replicas: &[&str], cx: &Context) -> Option<BTreeMap<String, usize>> {
    let holders: Vec<String> = election(folder).holders(cx).ok()?.into_iter().flatten().collect();
    let held_by = |replica: &&str| holders.iter().filter(|holder| holder == replica).count();
    if replicas.iter().any(|replica| held_by(replica) != SHARDS / replicas.len()) {
        return None;
    }
    let mut shares = BTreeMap::new();
    for account in 0..ACCOUNTS {
        let holder = &holders[shard_of(&account.to_be_bytes(), SHARDS)];
        let (signer, _) = signatures(folder, account)?.pop().filter(|last| last.0 == *holder)?;
        *shares.entry(signer).or_default() += 1;
    }
    Some(shares)
}

/// Who has signed an account and with which token, oldest first.
fn signatures(folder: &Path, account: u32) -> Option<Vec<(String, u64)>> {
    let parse = |line: &str| {
        let (replica, token) = line.split_once(' ')?;
        Some((replica.to_owned(), token.parse().ok()?))
    };
    fs::read_to_string(folder.join(account.to_string())).ok()?.lines().map(parse).collect()
}
