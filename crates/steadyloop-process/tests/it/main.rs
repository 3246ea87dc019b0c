//! Real processes, with the grace period and the backoff on a manual clock.
#![cfg(unix)]

use std::io::{self, BufRead, BufReader, Read};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, thread};

use steadyloop::crossbeam_channel::{Receiver, unbounded};
use steadyloop::{Backoff, Context, ManualClock};
use steadyloop_process::{Program, Signal};

const SECOND: Duration = Duration::from_secs(1);

fn shell(script: &str) -> (Program, Receiver<String>) {
    let mut command = Command::new("sh");
    command.args(["-c", script]);
    let (send, lines) = unbounded();
    let program = Program::new("test", command).grace(600 * SECOND);
    (program.on_line(move |line| drop(send.send(String::from_utf8_lossy(line).into()))), lines)
}

/// A named pipe, whose reader sees its end only when every process that holds it has died.
struct Lifeline(tempfile::TempDir);

impl Lifeline {
    fn new() -> Self {
        let lifeline = Self(tempfile::tempdir().unwrap());
        assert!(Command::new("mkfifo").arg(lifeline.path()).status().unwrap().success());
        lifeline
    }

    fn path(&self) -> String {
        self.0.path().join("lifeline").display().to_string()
    }

    /// A script whose process and its child both hold the pipe and ignore TERM.
    fn stubborn_family(&self) -> String {
        format!("trap '' TERM; exec 3>{}; sleep 600 & echo up; wait", self.path())
    }

    fn attach(&self) -> fs::File {
        fs::File::open(self.path()).unwrap()
    }
}

fn assert_all_die(mut lifeline: fs::File) {
    let (send, ended) = unbounded();
    let wait = move || send.send(lifeline.read(&mut [0]).unwrap());
    thread::Builder::new().spawn(wait).unwrap();
    assert_eq!(ended.recv_timeout(60 * SECOND), Ok(0), "a process is still alive");
}

#[test]
fn both_streams_arrive_in_order_with_a_last_line_that_has_no_end() {
    let (mut program, lines) = shell("echo one; echo two >&2; printf three");
    program.run(&Context::background()).unwrap();
    assert_eq!(lines.try_iter().collect::<Vec<_>>(), ["one", "two", "three"]);
}

#[test]
fn an_endless_line_comes_in_pieces() {
    let (mut program, lines) = shell("head -c 40000 /dev/zero");
    program.run(&Context::background()).unwrap();
    assert_eq!(lines.try_iter().map(|line| line.len()).collect::<Vec<_>>(), [16384, 16384, 7232]);
}

#[test]
fn failures_name_the_status_or_the_program() {
    let error = shell("exit 3").0.run(&Context::background()).unwrap_err();
    assert_eq!(error.to_string(), "ended with exit status: 3");

    let mut missing = Program::new("missing", Command::new("/no/such/program"));
    let error = missing.run(&Context::background()).unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::NotFound);
    assert!(error.to_string().starts_with("cannot start /no/such/program"), "{error}");
}

#[test]
fn a_descendant_gets_term_and_time_to_finish_after_the_first_process_is_gone() {
    let child = "trap 'sleep 0.1; echo flushed; exit' TERM; echo up; while :; do sleep 0.05; done";
    let (mut program, lines) = shell(&format!("({child}) 2>/dev/null & wait"));
    let process = program.start(&Context::background()).unwrap();
    assert_eq!(lines.recv().unwrap(), "up");
    assert_eq!(process.stop().signal(), Some(15));
    assert_eq!(lines.try_recv().unwrap(), "flushed");
}

#[test]
fn a_group_that_ignores_term_is_killed_after_the_grace_period() {
    let (time, lifeline) = (ManualClock::new(), Lifeline::new());
    let (mut program, lines) = shell(&lifeline.stubborn_family());
    let process = program.start(&Context::background().with_clock(time.clock())).unwrap();
    let lifeline = lifeline.attach();
    lines.recv().unwrap();
    thread::scope(|scope| {
        let stopping = scope.spawn(|| process.stop());
        time.wait_for_timer(600 * SECOND);
        assert_eq!(process.status(), None);
        assert_eq!(time.advance_to_next_timer(), 600 * SECOND);
        assert_eq!(stopping.join().unwrap().signal(), Some(9));
    });
    assert_all_die(lifeline);
}

#[test]
fn dropping_a_process_kills_its_group_and_calls_the_exit_hook() {
    let lifeline = Lifeline::new();
    let (send, exits) = unbounded();
    let (program, lines) = shell(&lifeline.stubborn_family());
    let mut program = program.on_exit(move |status| send.send(status).unwrap());
    let process = program.start(&Context::background()).unwrap();
    let lifeline = lifeline.attach();
    lines.recv().unwrap();
    drop(process);
    assert_eq!(exits.try_recv().unwrap().signal(), Some(9));
    assert_all_die(lifeline);
}

#[test]
fn restarts_back_off_and_a_stop_ends_the_wait() {
    let time = ManualClock::new();
    let (stop, cx) = Context::background().with_clock(time.clock()).child();
    let (program, lines) = shell("echo run; exit 1");
    let mut program = program.backoff(Backoff::new(SECOND, 4 * SECOND));
    thread::scope(|scope| {
        scope.spawn(|| program.supervise(&cx));
        for seconds in [1, 2, 4, 4] {
            time.wait_for_timer(4 * SECOND);
            assert_eq!(time.advance_to_next_timer(), seconds * SECOND);
        }
        time.wait_for_timer(4 * SECOND);
        drop(stop);
    });
    assert_eq!(lines.try_iter().count(), 5);
}

#[test]
fn no_orphan_survives_kill_9_of_the_parent() {
    // The test runs itself as the parent.
    if let Ok(script) = env::var("STEADYLOOP_TEST_SCRIPT") {
        let mut program = shell(&script).0.on_line(|_| println!("family is up"));
        return program.run(&Context::background()).unwrap();
    }
    let lifeline = Lifeline::new();
    let mut parent = Command::new(env::current_exe().unwrap())
        .args(["no_orphan_survives_kill_9_of_the_parent", "--nocapture"])
        .env("STEADYLOOP_TEST_SCRIPT", lifeline.stubborn_family())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let lifeline = lifeline.attach();
    let mut lines = BufReader::new(parent.stdout.take().unwrap()).lines();
    assert!(lines.any(|line| line.unwrap().contains("family is up")));
    parent.kill().unwrap();
    parent.wait().unwrap();
    assert_all_die(lifeline);
}

/// Waits in `wait`, which a trapped signal ends at once.
const WAIT_FOR_SIGNALS: &str = "sleep 600 & echo up; while kill -0 $!; do wait; done";

#[test]
fn a_signal_reaches_the_first_process_alone_and_none_after_its_end() {
    let (mut program, lines) = shell(&format!("trap 'echo reloaded' HUP; {WAIT_FOR_SIGNALS}"));
    let process = program.start(&Context::background()).unwrap();
    assert_eq!(lines.recv().unwrap(), "up");
    for _ in 0..2 {
        assert!(process.signal(Signal::Hangup).unwrap());
        assert_eq!(lines.recv().unwrap(), "reloaded");
    }
    assert_eq!(process.stop().signal(), Some(15), "a HUP to `sleep` would have ended the script");
    assert!(!process.signal(Signal::Hangup).unwrap());
}

#[test]
fn a_signaller_follows_a_supervised_program_through_its_restarts() {
    let time = ManualClock::new();
    let (stop, cx) = Context::background().with_clock(time.clock()).child();
    let (mut program, lines) = shell("echo up; exec sleep 600");
    let signaller = program.signaller();
    assert!(!signaller.signal(Signal::User1).unwrap());
    thread::scope(|scope| {
        let _stop = stop;
        scope.spawn(|| program.supervise(&cx));
        for _ in 0..2 {
            assert_eq!(lines.recv().unwrap(), "up");
            // The program can print before its start has returned.
            while !signaller.signal(Signal::User1).unwrap() {
                thread::yield_now();
            }
            time.wait_for_timer(SECOND);
            assert!(!signaller.signal(Signal::User1).unwrap());
            time.advance_to_next_timer();
        }
    });
}

#[test]
fn a_drop_can_send_the_stop_signal_and_wait() {
    let (program, lines) =
        shell(&format!("trap 'echo saved; kill $!; exit' USR2; {WAIT_FOR_SIGNALS}"));
    let mut program = program.stop_signal(Signal::User2).stop_on_drop();
    let process = program.start(&Context::background()).unwrap();
    assert_eq!(lines.recv().unwrap(), "up");
    drop(process);
    assert!(lines.try_iter().any(|line| line == "saved"));
}

#[test]
fn the_grace_period_of_a_drop_counts_from_the_first_term() {
    let time = ManualClock::new();
    let (program, lines) = shell("trap '' TERM; echo up; sleep 600");
    let cx = Context::background().with_clock(time.clock());
    let process = program.stop_on_drop().start(&cx).unwrap();
    lines.recv().unwrap();
    process.terminate();
    time.advance(400 * SECOND);
    thread::scope(|scope| {
        scope.spawn(|| drop(process));
        assert_eq!(time.advance_to_next_timer(), 200 * SECOND);
    });
}
