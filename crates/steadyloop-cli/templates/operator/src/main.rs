//! Runs the operator until SIGTERM or Ctrl-C. README.md lists its environment variables.

use std::env;
use std::process::ExitCode;

use operator::{NAMESPACE, OBSERVE_PORT};
use steadyloop::{BoxError, report};
use steadyloop_kube::Client;
use steadyloop_webhook::Webhooks;

fn main() -> ExitCode {
    env_logger::init_from_env(env_logger::Env::new().default_filter_or("info"));
    let Err(error) = run() else {
        return ExitCode::SUCCESS;
    };
    log::error!("{}", report(&*error));
    ExitCode::FAILURE
}

fn run() -> Result<(), BoxError> {
    let stop = steadyloop_daemon::stop_on_signals()?;
    let client = Client::infer()?.with_namespace(NAMESPACE);
    let mut webhooks = operator::webhooks();
    if let Ok(url) = env::var("WEBHOOK_URL") {
        webhooks = webhooks.url(&url);
    }
    let manager = operator::manager(&client);
    let manager = webhooks.serve(manager, &client, address("WEBHOOK_ADDRESS", Webhooks::PORT))?;
    let manager = steadyloop_observe::serve(manager, address("OBSERVE_ADDRESS", OBSERVE_PORT))?;
    Ok(manager.run_until(4, &stop)?)
}

fn address(variable: &str, default_port: u16) -> String {
    env::var(variable).unwrap_or_else(|_| format!("127.0.0.1:{default_port}"))
}
