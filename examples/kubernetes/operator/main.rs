//! A complete operator: it serves the HTML of each `Website`, and lists them all in a directory.
//!
//! ```text
//! cargo run --example operator
//! kubectl apply -f examples/kubernetes/operator/hello.yaml
//! kubectl wait --for=condition=Ready website/hello
//! ```

mod children;
mod controller;
mod website;

use std::process::ExitCode;

use steadyloop::{BoxError, Context, report};
use steadyloop_kube::Client;

fn main() -> ExitCode {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let Err(error) = run() else { return ExitCode::SUCCESS };
    log::error!("{}", report(&*error));
    ExitCode::FAILURE
}

fn run() -> Result<(), BoxError> {
    let stop = steadyloop_daemon::stop_on_signals()?;
    let client = Client::infer()?;
    client.install_crd::<website::Website>(&Context::new(&stop))?;
    Ok(controller::manager(&client).run_until(4, &stop)?)
}
