//! What needs a process to itself: a logger, and a limit that refuses new threads.
#![cfg(target_os = "linux")]

use std::process::Command;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;
use std::{env, fs, thread};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use steadyloop::crossbeam_channel::{Receiver, Sender, unbounded};
use steadyloop::election::MemoryLock;
use steadyloop::{
    Action, BoxError, Context, Controller, Election, Manager, ManualClock, Sources, Stop,
    WorkQueue, source,
};

const PATIENT: Duration = Duration::from_secs(120);
/// So large that a limit on address space refuses a thread and nothing else.
const STACK: u64 = 1 << 30;

/// Runs `test` in a new process of this program.
fn alone(test: fn()) {
    if env::var_os("ALONE").is_some() {
        return test();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    child.args(["--exact", thread::current().name().unwrap()]).env("ALONE", "1");
    let output = child.env("RUST_MIN_STACK", STACK.to_string()).output().unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    assert!(printed.contains("1 passed"), "{printed}");
}

fn with_no_new_threads<T>(work: impl FnOnce() -> T) -> T {
    let pages: u64 =
        fs::read_to_string("/proc/self/statm").unwrap().split(' ').next().unwrap().parse().unwrap();
    let before = getrlimit(Resource::As);
    let limit = pages * rustix::param::page_size() as u64 + STACK / 2;
    setrlimit(Resource::As, Rlimit { current: Some(limit), ..before }).unwrap();
    assert!(thread::Builder::new().spawn(|| ()).is_err());
    let result = work();
    setrlimit(Resource::As, before).unwrap();
    result
}

struct Echo {
    dynamic: source::Dynamic<u32>,
    ran: Sender<u32>,
    result: fn(&Context) -> Result<Action, BoxError>,
}

fn echo(
    result: fn(&Context) -> Result<Action, BoxError>,
) -> (Echo, source::Dynamic<u32>, Receiver<u32>) {
    let ((ran, runs), dynamic) = (unbounded(), source::Dynamic::new());
    (Echo { dynamic: dynamic.clone(), ran, result }, dynamic, runs)
}

impl Controller for Echo {
    type Key = u32;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, u32> {
        Sources::new().with(self.dynamic.source())
    }

    fn reconcile(&self, key: &u32, cx: &Context) -> Result<Action, BoxError> {
        self.ran.send(*key)?;
        (self.result)(cx)
    }
}

fn fails_once(cx: &Context) -> Result<Action, BoxError> {
    if cx.attempt() == 1 { Err("once".into()) } else { Ok(Action::Done) }
}

#[test]
fn with_no_threads_to_be_had_retries_go_on_and_only_the_newcomers_fail() {
    alone(|| {
        let ((controller, dynamic, runs), (report, notices)) = (echo(fails_once), unbounded());
        let (handle, (shutdown, stop)) = (source::Handle::new(), Stop::new());
        dynamic.insert("handle", handle.source());
        let manager = Manager::new()
            .controller(controller)
            .on_notice(move |notice| drop(report.send(notice.to_string())));
        let tenants = manager.handle();
        let running = thread::Builder::new().spawn(move || manager.run_until(1, &stop)).unwrap();
        tenants.wait_ready(PATIENT).unwrap();

        with_no_new_threads(|| {
            let error = tenants.start(echo(fails_once).0).wait_ready(PATIENT).unwrap_err();
            assert!(error.to_string().starts_with("cannot start a thread"), "{error}");
            dynamic.insert("timer", source::every(PATIENT, 2));
            let heard = [(); 2].map(|()| notices.recv_timeout(PATIENT).unwrap());
            assert!(
                heard[1].starts_with("Echo: keeps failing: cannot start a thread"),
                "{heard:?}"
            );
            handle.add_and_wait(1, PATIENT).unwrap();
        });
        assert_eq!([(); 4].map(|()| runs.recv_timeout(PATIENT).unwrap()), [1, 1, 2, 2]);
        shutdown.stop();
        running.join().unwrap().unwrap();
    });
}

#[test]
fn a_queues_delays_resume_once_the_timer_thread_can_start() {
    alone(|| {
        let (queue, (report, taken)) = (WorkQueue::new(), unbounded());
        let worker = queue.clone();
        thread::Builder::new().spawn(move || report.send(*worker.get().unwrap())).unwrap();
        with_no_new_threads(|| queue.add_after(7, Duration::from_millis(1)));
        assert_eq!(taken.recv_timeout(PATIENT), Ok(7));
    });
}

struct Logger(fn(&log::Record<'_>));

impl log::Log for Logger {
    fn enabled(&self, _: &log::Metadata<'_>) -> bool {
        true
    }

    fn log(&self, record: &log::Record<'_>) {
        self.0(record);
    }

    fn flush(&self) {}
}

fn log_with(level: log::LevelFilter, write: fn(&log::Record<'_>)) {
    log::set_boxed_logger(Box::new(Logger(write))).unwrap();
    log::set_max_level(level);
}

#[test]
fn a_logger_that_panics_or_blocks_holds_up_neither_the_election_nor_a_key() {
    alone(|| {
        static BLOCKS: AtomicBool = AtomicBool::new(true);
        log_with(log::LevelFilter::Trace, |record| {
            while record.level() == log::Level::Info && BLOCKS.load(Ordering::SeqCst) {
                thread::park_timeout(Duration::from_millis(10));
            }
            panic!("the disk is full");
        });
        let ((controller, dynamic, runs), (shutdown, stop)) = (echo(fails_once), Stop::new());
        dynamic.insert("timer", source::poll_versions(PATIENT, |_| Ok::<_, BoxError>([(1, ())])));
        let manager = Manager::new()
            .controller(controller)
            .election(Election::new(MemoryLock::new(), "work"));
        let running = thread::Builder::new().spawn(move || manager.run_until(1, &stop)).unwrap();
        assert_eq!([(); 2].map(|()| runs.recv_timeout(PATIENT)), [Ok(1), Ok(1)]);
        BLOCKS.store(false, Ordering::SeqCst);
        shutdown.stop();
        running.join().unwrap().unwrap();
    });
}

#[test]
fn a_likely_mistake_is_logged_once_with_its_remedy() {
    alone(|| {
        static LINES: Mutex<Vec<String>> = Mutex::new(Vec::new());
        log_with(log::LevelFilter::Warn, |record| {
            LINES.lock().unwrap().push(record.args().to_string())
        });
        let spins_a_while = |cx: &Context| {
            Ok(if cx.random().below(4) == 0 {
                Action::Done
            } else {
                Action::RequeueAfter(Duration::ZERO)
            })
        };
        let (controller, dynamic, runs) = echo(spins_a_while);
        dynamic.insert("timer", source::every(Duration::from_secs(1), 1));
        let manager = Manager::new()
            .controller(controller)
            .election(Election::new(MemoryLock::new(), "work").shards(16));
        manager
            .stepper(1, &ManualClock::new(), 1)
            .unwrap()
            .run_for(Duration::from_secs(30))
            .unwrap();
        let lines = LINES.lock().unwrap();
        assert!(runs.len() > 30 && lines.len() == 2, "{lines:?}");
        assert!(
            lines[0].contains("implement `Controller::shard_bytes`")
                && lines[1].contains("give it a delay")
        );
    });
}
