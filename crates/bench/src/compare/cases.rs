//! What is compared with what.

use super::contestants::{Program, Turn};
use super::real_server::Controllers;

pub(super) struct Case {
    pub(super) name: String,
    /// Ours, and then what it is compared with.
    pub(super) turns: Vec<Turn>,
    pub(super) figures: &'static [Figure],
    pub(super) most_rounds: u8,
}

pub(super) struct Figure {
    /// What the programs print before it.
    pub(super) name: &'static str,
    pub(super) unit: &'static str,
    pub(super) more_is_better: bool,
}

const RATE: &[Figure] = &[Figure { name: "rate", unit: "M keys/s", more_is_better: true }];
const TIME: Figure = cost("time", "s");
const CPU: Figure = cost("cpu", "s");
const MEMORY: Figure = cost("memory", "peak MiB");

const fn cost(name: &'static str, unit: &'static str) -> Figure {
    Figure { name, unit, more_is_better: false }
}

fn case(
    name: &str,
    figures: &'static [Figure],
    ours: &str,
    others: &[(&'static str, Program, &str)],
) -> Case {
    let all = [("steadyloop", Program::Ours, ours)].into_iter().chain(others.iter().copied());
    let turns =
        all.map(|(who, program, work)| Turn { who, program, work: work.to_owned() }).collect();
    Case { name: name.to_owned(), turns, figures, most_rounds: u8::MAX }
}

fn slow(case: Case) -> Case {
    Case { most_rounds: 3, ..case }
}

pub(super) fn all(has_older: bool) -> Vec<Case> {
    use Program::{Go, KubeRs, Ours};
    let mut cases: Vec<Case> = Vec::new();
    for workers in [2, 16, 64] {
        let work = &format!("queue {workers}");
        cases.push(case(
            &format!("queue, {workers} workers"),
            RATE,
            work,
            &[("client-go", Go, work)],
        ));
    }
    for workers in [2, 16] {
        let (work, bare) = (&format!("reconcile {workers}"), &format!("bare-loop {workers}"));
        let others = [
            ("client-go", Go, &**bare),
            ("controller-runtime", Go, work),
            ("kube-rs", KubeRs, work),
        ];
        cases.push(case(&format!("no-op reconciles, {workers} workers"), RATE, work, &others));
    }
    cases.extend([
        case(
            "1M delayed keys",
            const { &[cost("time", "ns/key"), cost("memory", "B/key")] },
            "delayed",
            &[("client-go", Go, "delayed")],
        ),
        case(
            "add to an idle worker",
            const { &[cost("latency", "µs")] },
            "wake",
            &[("a bare condvar", Ours, "condvar-wake"), ("client-go", Go, "wake")],
        ),
        case(
            "tail latency, 8 producers",
            const {
                &[
                    cost("add-p50", "µs"),
                    cost("add-p99", "µs"),
                    cost("add-to-start-p50", "µs"),
                    cost("add-to-start-p99", "µs"),
                ]
            },
            "tail",
            &[("a bare channel", Ours, "channel-tail")],
        ),
        case(
            "idle, 100,000 timers",
            const { &[cost("wakeups", "in 2 s"), cost("stop", "ms")] },
            "idle",
            &[],
        ),
        case(
            "observed, 100,000 reconciles/s",
            const { &[cost("cpu", "% of a core")] },
            "paced --observed",
            &[("unobserved", Ours, "paced")],
        ),
        slow(case(
            "observed, keys 1M to 10M",
            const { &[cost("growth", "MiB")] },
            "many-keys",
            &[],
        )),
    ]);
    cases.extend(embedded(has_older));
    cases.extend(real_server());
    let builds = [("steadyloop", "README"), ("kube-rs", "kube-rs")];
    cases.push(Case {
        name: "clean release build".to_owned(),
        turns: builds
            .map(|(who, work)| Turn { who, program: Program::Build, work: work.to_owned() })
            .into(),
        figures: const { &[cost("time", "s")] },
        most_rounds: 1,
    });
    cases
}

fn embedded(has_older: bool) -> [Case; 5] {
    let beside_older =
        |name: &str, figures: &'static [Figure], programs: [Program; 2], work: &str| {
            let sides = ["steadyloop", "the older build"].into_iter().zip(programs);
            let turns = sides.map(|(who, program)| Turn { who, program, work: work.to_owned() });
            let turns: Vec<Turn> = turns.take(if has_older { 2 } else { 1 }).collect();
            Case { name: name.to_owned(), turns, figures, most_rounds: 3 }
        };
    let library = |pods: &str, work: &str| {
        let figures = const { &[TIME, MEMORY, cost("change", "ms of CPU to replace a pod")] };
        let name = format!("embedded cluster, {pods} pods");
        beside_older(&name, figures, [Program::Ours, Program::Older], work)
    };
    let command = |pods: &str, deployments: &str| {
        let name = format!("up --until-converged, {pods} pods");
        beside_older(&name, &[TIME, CPU, MEMORY], [Program::Up, Program::OlderUp], deployments)
    };
    [
        case("test cluster", const { &[cost("time", "ms")] }, "test-cluster", &[]),
        library("10,000", "embedded 1000"),
        library("100,000", "embedded 10000"),
        command("10,000", "1000"),
        command("100,000", "10000"),
    ]
}

fn real_server() -> [Case; 2] {
    let on_server = |name: &str,
                     figures: &'static [Figure],
                     program: fn(Controllers) -> Program| {
        let sides =
            [("steadyloop", Controllers::Ours), ("kube-controller-manager", Controllers::Theirs)];
        let turns =
            sides.map(|(who, whose)| Turn { who, program: program(whose), work: String::new() });
        Case { name: format!("real server, {name}"), turns: turns.into(), figures, most_rounds: 3 }
    };
    [
        on_server("start on 10,000 pods", &[MEMORY, CPU], Program::StartUp),
        on_server(
            "100 ReplicaSets of 20",
            const { &[TIME, CPU, MEMORY, cost("writes", "requests")] },
            Program::ScaleUp,
        ),
    ]
}
