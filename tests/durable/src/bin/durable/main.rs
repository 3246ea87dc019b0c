//! What `cargo xtask durable` runs.

mod bench;
mod contestant;
mod cpu;
mod kill_rounds;
mod replica;

use clap::Parser;
use steadyloop::BoxError;

#[derive(Parser)]
#[command(bin_name = "cargo xtask durable")]
enum Task {
    /// Measure durable keys beside River, on one PostgreSQL server
    Bench(bench::Options),
    /// Kill replicas and the server again and again, and check that no change goes unreconciled
    KillRounds(kill_rounds::Options),
    #[command(hide = true)]
    Contestant(contestant::Options),
    #[command(hide = true)]
    Replica(replica::Options),
}

fn main() -> Result<(), BoxError> {
    match Task::parse() {
        Task::Bench(options) => bench::run(&options),
        Task::KillRounds(options) => kill_rounds::run(&options),
        Task::Contestant(options) => contestant::run(&options),
        Task::Replica(options) => replica::run(options),
    }
}
