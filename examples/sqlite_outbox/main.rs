//! A blocking HTTP service whose rows are reconciled, and which loses nothing across a crash.
//!
//! With no arguments it runs the service as a child, kills it half-way, and starts it again.
//! `sqlite_outbox DATABASE LISTEN RECEIVER` is the service alone; the last two are `IP:PORT`.

mod http;
mod service;

use std::collections::{BTreeMap, BTreeSet};
use std::env;
use std::net::{SocketAddr, TcpListener};
use std::path::{self, Path};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::service::Operation;
use steadyloop::{BoxError, Context};
use steadyloop_examples::{eventually, log_warnings, until_interrupted};
use steadyloop_process::{Process, Program};
use steadyloop_sql::Database;

use http::Reply;

const MESSAGES: usize = 30;
const TAKEN_BEFORE_THE_CRASH: usize = 10;

fn main() -> Result<(), BoxError> {
    log_warnings();
    let cx = until_interrupted()?;
    match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => demonstrate(&cx),
        [database, listen, receiver] => {
            // Absolute, so that a name such as `a=b.db` is not read as PostgreSQL's settings.
            let database = Database::new(&path::absolute(database)?.to_string_lossy())?;
            service::run(database, listen.parse()?, receiver.parse()?, &cx)
        }
        _ => Err("usage: sqlite_outbox [DATABASE LISTEN RECEIVER]".into()),
    }
}

/// The outside service. It goes down after ten messages, and once back throttles one tenant.
#[derive(Default)]
struct Receiver {
    /// By path, which holds the id, so that a repeat counts once.
    taken: BTreeMap<String, String>,
    is_back: bool,
    throttled_until: Option<Instant>,
    throttled: usize,
}

impl Receiver {
    fn answer(&mut self, path: &str, body: &str, now: Instant) -> Reply {
        if !self.is_back && self.taken.len() >= TAKEN_BEFORE_THE_CRASH {
            return Reply(503, None);
        }
        if self.is_back
            && path.starts_with("/acme/")
            && now < *self.throttled_until.get_or_insert(now + Duration::from_secs(1))
        {
            self.throttled += 1;
            return Reply(429, Some(1));
        }
        self.taken.insert(path.to_owned(), body.to_owned());
        Reply(200, None)
    }
}

fn demonstrate(cx: &Context) -> Result<(), BoxError> {
    let scratch = tempfile::tempdir()?;
    let database = scratch.path().join("outbox.sqlite");
    let receiver: Arc<Mutex<Receiver>> = Arc::default();
    let (receiving, receiver_address) = start_receiver(receiver.clone(), cx)?;
    let taken = || receiver.lock().unwrap().taken.len();

    let (service, address) = start_service(&database, receiver_address, cx)?;
    let messages: BTreeSet<String> = (0..MESSAGES).map(|it| format!("invoice {it}")).collect();
    for (message, tenant) in messages.iter().zip(["/acme", "/globex"].iter().cycle()) {
        assert_eq!(http::post(address, tenant, message)?, Reply(202, None));
    }
    eventually(cx, "the first deliveries", || (taken() == TAKEN_BEFORE_THE_CRASH).then_some(()))?;
    service.kill();
    service.wait(cx)?;
    println!("accepted {MESSAGES} messages and delivered {}, then kill -9", taken());

    // Restarted too, so that no request of the dead process is counted as the new one's.
    drop(receiving);
    receiver.lock().unwrap().is_back = true;
    let (_receiving, receiver_address) = start_receiver(receiver.clone(), cx)?;
    let (service, _) = start_service(&database, receiver_address, cx)?;
    let outbox = Database::new(&database.to_string_lossy())?;
    let rows = || outbox.query(cx, "SELECT id FROM outbox", &[]);
    eventually(cx, "an empty outbox", || rows().ok().filter(Vec::is_empty))?;
    assert!(service.stop().success());

    let Receiver { taken, throttled, .. } = &*receiver.lock().unwrap();
    assert_eq!(taken.values().cloned().collect::<BTreeSet<_>>(), messages);
    // Only requests that were already under way may follow a `Retry-After`.
    assert!((1..=service::WORKERS).contains(throttled), "{throttled} requests were throttled");
    println!("restarted: one tenant was told `Retry-After: 1`, and paused after {throttled} tries");
    println!("all {} messages arrived, and the outbox is empty", taken.len());
    Ok(())
}

fn start_receiver(
    receiver: Arc<Mutex<Receiver>>,
    cx: &Context,
) -> Result<(Operation<()>, SocketAddr), BoxError> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    let receiving = Operation::start(cx, "receiver", move |cx| {
        http::serve(&listener, cx, |path, body| {
            receiver.lock().unwrap().answer(path, body, cx.now())
        })
    });
    Ok((receiving, address))
}

fn start_service(
    database: &Path,
    receiver: SocketAddr,
    cx: &Context,
) -> Result<(Process, SocketAddr), BoxError> {
    let mut command = Command::new(env::current_exe()?);
    command.arg(database).arg("127.0.0.1:0").arg(receiver.to_string());
    let (say, lines) = unbounded();
    let process = Program::new("outbox", command)
        .on_line(move |line| drop(say.send(String::from_utf8_lossy(line).into_owned())))
        .start(cx)?;
    let address = eventually(cx, "the service to listen", || {
        lines.try_iter().find_map(|line| line.strip_prefix("listening on ")?.parse().ok())
    })?;
    Ok((process, address))
}
