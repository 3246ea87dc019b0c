//! Our side of each piece of work.

mod embedded;
mod manager;
mod queue;
mod tail;

use steadyloop::BoxError;

#[derive(clap::Subcommand)]
pub(crate) enum Work {
    /// A million distinct keys through the queue, from one producer
    Queue { workers: usize },
    /// A million delayed keys
    Delayed,
    /// From an add to an idle worker
    Wake,
    /// The same, with a bare condition variable
    CondvarWake,
    /// The tail latency of bursts of adds from 8 threads, through a manager
    Tail,
    /// The same, with a bare channel
    ChannelTail,
    /// No-op reconciles through a manager, from a channel
    Reconcile { workers: usize },
    /// A manager that is idle with 100,000 timers, and its stop
    Idle,
    /// The CPU that 100,000 reconciles a second take
    Paced {
        #[arg(long)]
        observed: bool,
    },
    /// How an observed manager's memory grows over ten million distinct keys
    ManyKeys,
    /// Starting a test cluster, with every stock controller
    TestCluster,
    /// ReplicaSets of ten pods, each with a Service, on the embedded cluster
    Embedded { replica_sets: usize },
}

impl Work {
    pub(crate) fn run(&self) -> Result<(), BoxError> {
        match *self {
            Self::Queue { workers } => queue::throughput(workers),
            Self::Delayed => queue::delayed(),
            Self::Wake => queue::wake(),
            Self::CondvarWake => queue::condvar_wake(),
            Self::Tail => tail::manager(),
            Self::ChannelTail => tail::channel(),
            Self::Reconcile { workers } => manager::throughput(workers),
            Self::Idle => manager::idle(),
            Self::Paced { observed } => manager::paced(observed),
            Self::ManyKeys => manager::many_keys(),
            Self::TestCluster => embedded::test_cluster(),
            Self::Embedded { replica_sets } => embedded::converge(replica_sets),
        }
    }
}

fn key(number: usize) -> String {
    format!("default/object-{number}")
}

fn distinct_keys(count: usize) -> Vec<String> {
    (0..count).map(key).collect()
}

fn check_count(what: &str, got: usize, wanted: usize) -> Result<(), BoxError> {
    if got == wanted { Ok(()) } else { Err(format!("{got} of {wanted} {what}").into()) }
}
