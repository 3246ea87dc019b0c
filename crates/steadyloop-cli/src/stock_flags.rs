//! The flags that choose and tune the stock controllers, under kube-controller-manager's names.

use std::time::Duration;

use clap::builder::RangedU64ValueParser;
use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};
use steadyloop_controllers::{NodeMonitoring, StockControllers};

use crate::failure::Failure;
use crate::values::duration;

const HEADING: &str = "Controllers";
/// Each worker is a thread.
const MOST_WORKERS: u64 = 1000;

#[derive(Args)]
#[command(next_help_heading = HEADING)]
pub(crate) struct StockFlags {
    #[arg(long, value_name = "LIST", allow_hyphen_values = true, help = controllers_help())]
    controllers: Vec<String>,
    /// How often the heartbeats of nodes are reviewed
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    node_monitor_period: Duration,
    /// How long a node may be silent before it counts as unreachable
    #[arg(long, value_name = "DURATION", default_value = "50s", value_parser = duration)]
    node_monitor_grace_period: Duration,
    /// How many unreachable nodes a second may begin to be emptied, in each zone
    #[arg(long, value_name = "RATE", default_value = "0.1", value_parser = rate)]
    node_eviction_rate: f64,
    /// How many finished pods are kept; 0 keeps them all
    #[arg(long, value_name = "N", default_value = "12500", hide_short_help = true)]
    terminated_pod_gc_threshold: usize,
    #[command(flatten)]
    workers: WorkerFlags,
}

/// The `--concurrent-*-syncs` flags, which come from the catalogue: a controller and its number.
struct WorkerFlags(Vec<(&'static str, usize)>);

impl StockFlags {
    /// `usual` is what `*` stands for in this command.
    pub(crate) fn select(&self, usual: StockControllers) -> Result<StockControllers, Failure> {
        let list: String =
            if self.controllers.is_empty() { "*".into() } else { self.controllers.join(",") };
        let monitoring = NodeMonitoring::new()
            .period(self.node_monitor_period)
            .grace_period(self.node_monitor_grace_period)
            .eviction_rate(self.node_eviction_rate);
        let stock = usual
            .node_monitoring(monitoring)
            .terminated_pod_gc_threshold(self.terminated_pod_gc_threshold);
        let selected = stock.select(&list).and_then(|stock| {
            self.workers
                .0
                .iter()
                .try_fold(stock, |stock, (name, count)| stock.workers(name, *count))
        });
        let stock: StockControllers =
            selected.map_err(|error| Failure::bad_input(format_args!("--controllers: {error}")))?;
        if stock.selected().next().is_none() && list.contains('-') {
            return Err(Failure::bad_input("--controllers only leaves out; start the list with *"));
        }
        Ok(stock)
    }
}

fn rate(text: &str) -> Result<f64, &'static str> {
    text.parse().ok().filter(|rate| *rate >= 0.0).ok_or("expected a number that is not negative")
}

fn controllers_help() -> String {
    let names = |is_on_by_default: bool| -> String {
        let entries = StockControllers::catalogue().iter();
        let entries = entries.filter(|entry| entry.is_on_by_default() == is_on_by_default);
        Vec::from_iter(entries.map(|entry| entry.name())).join(", ")
    };
    format!(
        "Exactly which controllers run, between commas: NAME for one, * for the usual ones, -NAME \
         to leave one out. The usual ones are {}; and in `up` also {}. kube-controller-manager's \
         long names work too [default: *]",
        names(true),
        names(false)
    )
}

impl Args for WorkerFlags {
    fn augment_args(command: Command) -> Command {
        command.args(StockControllers::catalogue().iter().filter_map(|entry| {
            let (flag, name, default) =
                (entry.workers_flag()?, entry.name(), entry.default_workers());
            let count = RangedU64ValueParser::<usize>::new().range(1..=MOST_WORKERS);
            let arg = Arg::new(flag).long(flag).value_name("N").value_parser(count);
            let help = format!("Workers of {name} [default: {default}]");
            Some(arg.help(help).help_heading(HEADING).hide_short_help(true))
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for WorkerFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = StockControllers::catalogue()
            .iter()
            .filter_map(|entry| Some((entry.name(), *matches.get_one(entry.workers_flag()?)?)));
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
