//! The course of the soak.

use std::io::{self, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use serde_json::Value;
use steadyloop::{BoxError, Context, Random};
use steadyloop_tests::{ControlPlane, Program, Stage, eventually, free_port};

use crate::churn::Churn;
use crate::replica::{
    CONTROLLER_RESTART, HEAP_METRIC, LEASE, MANAGER_RESTART, PANIC, RESIDENT, RIVAL,
};
use crate::usage::Usage;

const CHANGE_PERIOD: Duration = Duration::from_secs(1);
/// Changes between one blow and the next.
const CHANGES: usize = 15;
/// The client closes a connection that has been idle for a minute.
const REST: Duration = Duration::from_secs(70);

struct Soak {
    // Before the control plane, whose folder holds its log.
    resident: Program,
    observed_at: SocketAddr,
    plane: ControlPlane,
    cx: Context,
    started: Instant,
    rounds: u64,
    changes: usize,
}

/// Compares the resident after the first half of `length` and after the second. In the first, its
/// stacks and its bounded caches fill.
pub(crate) fn run(length: Duration) -> Result<(), BoxError> {
    let plane: ControlPlane = ControlPlane::start();
    let (resident, observed_at) = start_replica(&plane, RESIDENT);
    let cx: Context = Context::background();
    let mut soak =
        Soak { resident, observed_at, plane, started: cx.now(), cx, rounds: 0, changes: 0 };
    println!("the resident is process {}, observed at {observed_at}", soak.resident.id());
    println!(
        "| after | at, s | threads | descriptors | heap, MiB | resident, MiB |\n|---|---|---|---|---|---|"
    );
    let before: Usage = soak.play_and_rest(length / 2)?;
    let after: Usage = soak.play_and_rest(length / 2)?;
    println!("{} changes converged", soak.changes);
    soak.check_log()?;
    Ok(after.check_flat_since(before)?)
}

impl Soak {
    fn play_and_rest(&mut self, length: Duration) -> Result<Usage, BoxError> {
        let playing: Context = self.cx.with_timeout(length);
        while !playing.stop().is_stopped() {
            self.play_round();
            self.measure(&format!("round {}", self.rounds))?;
        }
        self.cx.sleep(REST)?;
        self.measure("a rest")
    }

    fn measure(&self, after: &str) -> Result<Usage, BoxError> {
        let usage: Usage = Usage::measure(self.resident.id(), &self.cx, || self.heap_bytes())?;
        println!("| {after} | {} | {usage} |", (self.cx.now() - self.started).as_secs());
        Ok(usage)
    }

    fn heap_bytes(&self) -> Result<usize, BoxError> {
        let metrics: String = self.get("/metrics")?;
        let bytes = metrics.lines().find_map(|line| line.strip_prefix(HEAP_METRIC));
        Ok(bytes.ok_or("the resident does not report its heap")?.trim().parse()?)
    }

    /// Each blow falls just after a change.
    fn play_round(&mut self) {
        self.rounds += 1;
        self.wait_until_led_by(RESIDENT);
        let stage: Stage = self.stage(&format!("round-{}", self.rounds));
        let mut churn: Churn = Churn::begin(stage, Random::seeded(self.rounds));
        self.keep_changing(&mut churn);

        self.plane.restart_api_server();
        self.keep_changing(&mut churn);

        let (rival, _) = start_replica(&self.plane, RIVAL);
        self.resident.freeze();
        self.wait_until_led_by(RIVAL);
        self.resident.thaw();
        self.keep_changing(&mut churn);

        drop(rival);
        self.keep_changing(&mut churn);
        self.wait_until_led_by(RESIDENT);

        churn.wait_converged();
        self.changes += churn.changes();
        churn.end();
        assert_eq!(self.resident.exit_status(), None, "the resident ended");
    }

    fn keep_changing(&self, churn: &mut Churn) {
        for path in ["/metrics", "/state.json"] {
            self.get(path).unwrap_or_else(|error| panic!("cannot get {path}: {error}"));
        }
        for _ in 0..CHANGES {
            self.cx.sleep(CHANGE_PERIOD).unwrap();
            churn.change();
        }
    }

    fn get(&self, path: &str) -> io::Result<String> {
        let mut stream: TcpStream = TcpStream::connect(self.observed_at)?;
        stream.set_read_timeout(Some(Duration::from_secs(180)))?;
        write!(stream, "GET {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n")?;
        let answer: String = io::read_to_string(stream)?;
        if answer.starts_with("HTTP/1.1 200") { Ok(answer) } else { Err(io::Error::other(answer)) }
    }

    /// A failure may take many rounds to come again, so what it left is worth keeping.
    fn keep_evidence(&self) -> io::Result<PathBuf> {
        let folder: PathBuf = env::current_exe()?.with_file_name("soak-failure");
        fs::create_dir_all(&folder)?;
        fs::write(folder.join("resident.log"), self.resident.output())?;
        let mut kubectl: Command = Program::command("kubectl");
        kubectl.arg("--kubeconfig").arg(self.plane.kubeconfig());
        kubectl.arg("--cache-dir").arg(self.plane.folder().join("kubectl"));
        kubectl.args(["get", "all,nodes,events", "--all-namespaces", "--output=json"]);
        fs::write(folder.join("objects.json"), kubectl.output()?.stdout)?;
        fs::write(folder.join("state.http"), self.get("/state.json")?)?;
        Ok(folder)
    }

    fn wait_until_led_by(&self, identity: &str) {
        let stage: Stage = self.stage("default");
        eventually(&format!("the {identity} leads"), || {
            let lease: Value = stage.get("leases", LEASE);
            (lease["spec"]["holderIdentity"] == identity).then_some(())
        });
    }

    /// The resident's troubles did happen, and nothing else panicked.
    fn check_log(&self) -> Result<(), BoxError> {
        let log: String = self.resident.output();
        for event in [PANIC, MANAGER_RESTART, CONTROLLER_RESTART] {
            let count: usize = log.lines().filter(|line| *line == event).count();
            println!("{count} times: {event}");
            if count == 0 {
                return Err(format!("the resident never printed {event:?}").into());
            }
        }
        let is_stray =
            |line: &&str| line.contains("panicked at") && !line.contains("soak/replica.rs");
        log.lines().find(is_stray).map_or(Ok(()), |line| Err(line.into()))
    }

    fn stage(&self, namespace: &str) -> Stage {
        Stage::new(&self.plane.client(), &self.cx, namespace)
    }
}

impl Drop for Soak {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("the evidence: {:?}", self.keep_evidence());
        }
    }
}

fn start_replica(plane: &ControlPlane, identity: &str) -> (Program, SocketAddr) {
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    let mut command = Command::new(env::current_exe().unwrap());
    command.args(["replica", identity]).arg(plane.kubeconfig()).arg(address.to_string());
    let log = plane.folder().join(format!("{identity}.log"));
    (Program::spawn(command.env_remove("RUST_BACKTRACE"), &log), address)
}
