//! `steadyloop simulate`: the stock controllers on manifests, under seeded faults.

use std::cell::Cell;
use std::env;
use std::ops::Range;
use std::time::Duration;

use clap::Args;
use steadyloop_cluster::sim::{FailureKind, Simulation};
use steadyloop_cluster::{Cluster, StockControllers, TestCluster};

use crate::failure::Failure;
use crate::input::ManifestFlags;
use crate::output;
use crate::values::Switch;

/// No stock controller polls, and a CronJob may write every minute.
const QUIET: Duration = Duration::from_secs(20);

/// Run the stock controllers on manifests under seeded faults, and check their invariants
#[derive(Args)]
#[command(after_help = "\
Examples:
  steadyloop simulate -f examples/manifests/shop --seeds 0..1000
  steadyloop simulate -f examples/manifests/shop --seeds 17..18 --trace")]
pub(crate) struct Simulate {
    #[command(flatten)]
    manifests: ManifestFlags,
    /// The seeds to run; B is excluded
    #[arg(long, value_name = "A..B", default_value = "0..100", value_parser = seeds)]
    seeds: Range<u64>,
    /// Print the whole timeline of every run
    #[arg(long, switch = false)]
    trace: bool,
    /// Instead of random faults, crash after each write in turn, for each of the seeds
    #[arg(long, switch = false)]
    crash_after_each_write: bool,
    /// Also inject outages, late writes, idle crashes and graceful stops
    #[arg(long, switch = false)]
    all_faults: bool,
    /// Also fail a seed whose objects end up other than with no faults
    #[arg(long, switch = false)]
    compare_with_fault_free: bool,
    /// Run only what a failure named, whatever the seeds
    #[arg(long, value_name = "SEED:FAULTS")]
    replay: Option<String>,
    /// How many simulated nodes there are
    #[arg(long, value_name = "N", default_value_t = 3, value_parser = clap::value_parser!(u16).range(..=1000))]
    nodes: u16,
}

impl Simulate {
    pub(crate) fn run(self) -> Result<(), Failure> {
        if self.manifests.is_empty() {
            return Err(Failure::bad_input("name the manifests to simulate with -f PATH"));
        }
        let manifests = self.manifests.read()?;
        for warning in Cluster::builder().build()?.apply(&manifests)? {
            output::note(format_args!("warning: {warning}"));
        }
        let controllers: StockControllers = StockControllers::all().without_events();
        let unprinted: Cell<Option<Failure>> = Cell::new(None);
        let mut simulation = Simulation::parallel(|sim| {
            sim.quiet_for(QUIET);
            let cluster = TestCluster::builder().nodes(self.nodes.into());
            let cluster = cluster.stock_controllers(controllers.clone()).test_stock_controllers();
            cluster.build_within(sim).apply_manifests(&manifests);
        });
        simulation = simulation.seeds(self.seeds.clone()).replay_command(&replay_command());
        if self.trace {
            simulation = simulation.trace(|timeline| {
                print(&format!("{timeline}\n")).unwrap_or_else(|error| unprinted.set(Some(error)));
            });
        }
        if self.crash_after_each_write {
            simulation = simulation.crash_after_each_write();
        }
        if self.all_faults {
            simulation = simulation.with_all_faults();
        }
        if self.compare_with_fault_free {
            simulation = simulation.compare_with_fault_free();
        }
        if let Some(replay) = &self.replay {
            simulation = simulation.replay(replay);
        }
        match simulation.run() {
            Ok(report) => print(&report.to_string()).and(unprinted.take().map_or(Ok(()), Err)),
            Err(failure) if failure.kind() == FailureKind::BadSetting => {
                Err(Failure::bad_input(failure))
            }
            Err(failure) => {
                print(&format!("{failure}\n"))?;
                Err(Failure::failed(format_args!("seed {} does not hold", failure.seed())))
            }
        }
    }
}

fn print(text: &str) -> Result<(), Failure> {
    let lines: String = text.lines().map(|line| output::printable(line) + "\n").collect();
    output::print(lines.as_bytes())
}

fn seeds(text: &str) -> Result<Range<u64>, String> {
    let parse = |(first, end): (&str, &str)| Some(first.parse().ok()?..end.parse().ok()?);
    match text.split_once("..").and_then(parse) {
        Some(seeds) if seeds.is_empty() => Err("there is no seed in it, as B is excluded".into()),
        Some(seeds) => Ok(seeds),
        None => Err("expected two whole numbers, such as 0..1000".into()),
    }
}

/// This command line, for a shell, ready for the text of a replay.
fn replay_command() -> String {
    let mut words = vec!["steadyloop".to_owned()];
    let mut arguments = env::args_os().skip(1).map(|word| word.to_string_lossy().into_owned());
    while let Some(word) = arguments.next() {
        match word.split('=').next() {
            Some("--replay" | "--seeds") if word.contains('=') => {}
            Some("--replay" | "--seeds") => drop(arguments.next()),
            _ => words.push(quoted(word)),
        }
    }
    words.join(" ") + " --replay"
}

fn quoted(word: String) -> String {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "-_=./".contains(c);
    if word.chars().all(is_plain) { word } else { format!("'{}'", word.replace('\'', r"'\''")) }
}
