//! The soak, as `cargo xtask soak` runs it: controllers on a real API server, through rounds of
//! churn, restarts and panics. It fails if a round does not converge, or if the process that lives
//! through all of them grows.

mod churn;
mod replica;
mod rounds;
mod usage;

use std::path::Path;
use std::time::Duration;

use steadyloop::BoxError;

fn main() -> Result<(), BoxError> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match Vec::from_iter(arguments.iter().map(String::as_str))[..] {
        ["replica", identity, kubeconfig, address] => {
            replica::run(identity, Path::new(kubeconfig), address)
        }
        [minutes] => rounds::run(Duration::from_secs(60) * minutes.parse()?),
        _ => Err("usage: soak MINUTES".into()),
    }
}
