//! `steadyloop simulate`.

use crate::command::{run, steadyloop};

const SIMULATE: &str = "simulate -f examples/manifests/simulate/replicas-and-jobs.yaml";

#[test]
fn a_trace_is_the_same_bytes_on_every_run_and_faults_are_counted() {
    let trace = || run(&mut steadyloop(&format!("{SIMULATE} --seeds 1..4 --trace")), "").exits(0);
    let first = trace().prints("create pods default/web-").prints("runs that held: 3");
    assert!(first.stdout.contains("\n! ") && !first.stdout.contains("faults injected: 0"));
    assert_eq!(first.stdout, trace().stdout);
}

#[test]
fn a_seed_that_fails_exits_1_with_a_command_that_replays_it() {
    let found = run(&mut steadyloop("simulate --seeds 7..9 -f examples/manifests/stuck"), "");
    let found = found.exits(1).says("seed 7 does not hold").prints("It needs no fault");
    let command = found.stdout.lines().find_map(|line| line.trim().strip_prefix("steadyloop "));
    let again = run(&mut steadyloop(command.unwrap()), "").exits(1);
    assert_eq!(again.stdout.lines().next(), found.stdout.lines().next());
}

#[test]
fn bad_input_exits_2() {
    let refused = |args: &str| run(&mut steadyloop(args), "kind: Pod").exits(2);
    refused(&format!("{SIMULATE} --seeds 5..5")).says("B is excluded");
    refused(&format!("{SIMULATE} --seeds 5")).says("0..1000");
    refused(&format!("{SIMULATE} --replay 5:x")).says("is not a replay");
    refused("simulate").says("-f PATH");
    refused("simulate -f -").says("apiVersion is missing");
}
