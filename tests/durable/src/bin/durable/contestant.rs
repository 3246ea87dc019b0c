//! Our side of the benchmark. It prints what River's side does, the marks for CPU time included.

use std::time::{Duration, Instant};
use std::{fs, thread};

use steadyloop::crossbeam_channel::{Receiver, Sender, unbounded};
use steadyloop::durable::{self, Store};
use steadyloop::{Action, BoxError, Context, Controller, Election, Manager, Sources};
use steadyloop_sql::Database;

const QUEUE: &str = "bench";
const WORKERS: usize = 4;
/// The same as in River's side.
const INSERT_GAP: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// `drain` prints seconds, `latency` microseconds for each key, and `timers` the peak KiB.
    #[arg(value_parser = ["drain", "latency", "timers"])]
    measure: String,
    database: String,
    keys: usize,
}

type Start = (usize, Instant);

struct Empty {
    database: Database,
    starts: Sender<Start>,
    action: Action,
}

impl Controller for Empty {
    type Key = usize;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, usize> {
        Sources::new().with(durable::source(self.database.clone(), QUEUE))
    }

    fn reconcile(&self, key: &usize, cx: &Context) -> Result<Action, BoxError> {
        self.starts.send((*key, cx.now()))?;
        Ok(self.action)
    }
}

pub(crate) fn run(options: &Options) -> Result<(), BoxError> {
    let (database, cx) = (Database::new(&options.database)?, Context::background());
    match &*options.measure {
        "latency" => return latency(&database, options.keys, &cx),
        "drain" => println!("{}", drain(options, &database, Action::Done, &cx)?.as_secs_f64()),
        _ => {
            drain(options, &database, Action::RequeueAfter(Duration::from_hours(30 * 24)), &cx)?;
            let status = fs::read_to_string("/proc/self/status")?;
            let peak =
                status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
            println!("{}", peak.ok_or("there is no VmHWM")?.trim());
        }
    }
    Ok(())
}

/// Runs a leader, so that outcomes are fenced, for as long as `watch` does.
fn running<T>(
    database: &Database,
    action: Action,
    watch: impl FnOnce(&Receiver<Start>) -> Result<T, BoxError>,
) -> Result<T, BoxError> {
    let (starts, started) = unbounded();
    let empty = Empty { database: database.clone(), starts, action };
    let manager = Manager::new().controller(empty).election(Election::new(database.clone(), QUEUE));
    thread::scope(|scope| {
        let (shutdown, stop) = unbounded::<()>();
        let running = scope.spawn(|| manager.run(WORKERS, stop));
        let watched = watch(&started);
        drop(shutdown);
        running.join().map_err(|_| "the manager panicked")??;
        watched
    })
}

fn drain(
    options: &Options,
    database: &Database,
    action: Action,
    cx: &Context,
) -> Result<Duration, BoxError> {
    let fill = "INSERT INTO steadyloop_changes (queue, key)
        WITH RECURSIVE numbers (n) AS
            (SELECT 1 UNION ALL SELECT n + 1 FROM numbers WHERE n < CAST($2 AS integer))
        SELECT $1, CAST(n AS text) FROM numbers";
    database.query(cx, fill, &[&QUEUE, &options.keys])?;
    if options.database.starts_with("postgres") {
        database.query(cx, "VACUUM ANALYZE", &[])?;
        database.query(cx, "CHECKPOINT", &[])?;
    }
    println!("began");
    let began = cx.now();
    running(database, action, |started| Ok(started.iter().nth(options.keys - 1)))?;
    let took = cx.now() - began;
    println!("ended");
    match database.summary(QUEUE, 0, cx)?.changes {
        0 => Ok(took),
        left => Err(format!("{left} outcomes are not stored").into()),
    }
}

fn latency(database: &Database, keys: usize, cx: &Context) -> Result<(), BoxError> {
    let insert = "INSERT INTO steadyloop_changes (queue, key) VALUES ($1, $2)";
    database.query(cx, "SELECT 1", &[])?;
    running(database, Action::Done, |started| {
        cx.sleep(Duration::from_secs(1))?;
        let mut inserted: Vec<Instant> = Vec::new();
        for key in 0..keys {
            inserted.push(cx.now());
            database.query(cx, insert, &[&QUEUE, &key])?;
            cx.sleep(INSERT_GAP)?;
        }
        for (key, at) in started.iter().take(keys) {
            println!("{}", (at - inserted[key]).as_micros());
        }
        Ok(())
    })
}

/// How long a leader takes to stop in the middle of a backlog, once `harm` has had its effect.
pub(crate) fn time_to_stop(url: &str, harm: impl FnOnce()) -> Result<Duration, BoxError> {
    let (database, cx) = (Database::new(url)?, Context::background());
    let fill = "INSERT INTO steadyloop_changes (queue, key) SELECT $1, generate_series(1, 100000)";
    database.query(&cx, fill, &[&QUEUE])?;
    let asked = running(&database, Action::Done, |started| {
        started.recv()?;
        harm();
        cx.sleep(Duration::from_secs(3))?;
        Ok(cx.now())
    })?;
    Ok(cx.now() - asked)
}
