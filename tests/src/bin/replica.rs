//! One replica of a sharded controller, as [`steadyloop_tests::Fleet`] starts it.
//!
//! Each key is a file, and each reconcile takes 10 ms, appends `IDENTITY TERM` to that file and asks
//! to run again. It holds the system's lock on the file meanwhile, so two reconciles of one key meet
//! without any clocks being compared, and a replica that is killed lets go.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use steadyloop::{Action, BoxError, Context, Controller, Manager, Sources, Stop, source};
use steadyloop_tests::Fleet;

struct Journal {
    folder: PathBuf,
    identity: String,
}

impl Controller for Journal {
    type Key = usize;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, usize> {
        // Never polled again, so only the winning of its shard can start a key on a replica.
        Sources::new().with(source::poll(Duration::MAX, |_| Ok::<_, BoxError>(0..Fleet::KEYS)))
    }

    fn shard_bytes(&self, key: &usize) -> Vec<u8> {
        key.to_string().into_bytes()
    }

    fn reconcile(&self, key: &usize, cx: &Context) -> Result<Action, BoxError> {
        let mut file =
            File::options().create(true).append(true).open(self.folder.join(key.to_string()))?;
        let who = match file.try_lock() {
            Ok(()) => &self.identity,
            Err(TryLockError::WouldBlock) => Fleet::OVERLAP,
            Err(TryLockError::Error(error)) => return Err(error.into()),
        };
        // Not cut short by a stop, so that a shard that is handed over too early is caught.
        cx.detached().sleep(Duration::from_millis(10))?;
        let term = cx.term().ok_or("a sharded reconcile has a term")?;
        file.write_all(format!("{who} {term}\n").as_bytes())?;
        Ok(Action::RequeueAfter(Duration::ZERO))
    }
}

fn main() -> Result<(), BoxError> {
    let [folder, identity, lock]: [String; 3] = (std::env::args().skip(1).collect::<Vec<_>>())
        .try_into()
        .map_err(|_| "usage: replica FOLDER IDENTITY (ETCD_URL,... | KUBECONFIG)")?;
    let election = if lock.starts_with("http://") {
        steadyloop_etcd::Client::builder(lock.split(',')).build()?.election("fleet")
    } else {
        steadyloop_kube::Client::from_kubeconfig(lock)?.election("fleet")
    };
    let election = (election.identity(&identity).shards(Fleet::SHARDS))
        .lease_duration(Duration::from_secs(8))
        .renew_deadline(Duration::from_secs(6))
        .retry_period(Duration::from_secs(1));
    let (_running, stop) = Stop::new();
    let manager = Manager::new().controller(Journal { folder: folder.into(), identity });
    Ok(manager.election(election).run_until(Fleet::WORKERS, &stop)?)
}
