//! Real signals, sent to a copy of this test.

use std::env;
use std::io::{BufRead, BufReader, stdin};
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Stdio};

use steadyloop_daemon::stop_on_signals;

#[test]
fn the_first_signal_stops_and_a_later_interrupt_ends_the_process() {
    if env::var_os("STEADYLOOP_TEST_CHILD").is_some() {
        let stop = stop_on_signals().unwrap();
        let _hook_that_blocks = stop.on_stop(|| stdin().lines().for_each(drop));
        println!("listening");
        stop.wait();
        println!("stopping");
        return stdin().lines().for_each(drop);
    }
    for (signals, ended_by) in [
        (&["INT"][..], None),
        (&["TERM"], None),
        (&["TERM", "TERM"], None),
        (&["TERM", "INT"], Some(2)),
    ] {
        let mut child = Command::new(env::current_exe().unwrap())
            .args(["the_first_signal_stops", "--nocapture"])
            .env("STEADYLOOP_TEST_CHILD", "")
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut input = child.stdin.take();
        let mut lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let mut wait_for = |word| assert!(lines.any(|line| line.unwrap().ends_with(word)));
        let send = |signal: &str| {
            let kill = format!("kill -s {signal} {}", child.id());
            assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
        };
        wait_for("listening");
        send(signals[0]);
        wait_for("stopping");
        signals[1..].iter().for_each(|signal| send(signal));
        if ended_by.is_none() {
            drop(input.take());
        }
        let status = child.wait().unwrap();
        assert_eq!((status.signal(), status.success()), (ended_by, ended_by.is_none()));
    }
}
