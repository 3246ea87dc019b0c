//! The flags that lead to a real API server.

use std::path::PathBuf;

use clap::Args;
use steadyloop::{Rate, report};
use steadyloop_kube::{Client, ClientConfig, Kubeconfig};

use crate::failure::Failure;

#[derive(Args)]
#[command(next_help_heading = "Connection")]
pub(crate) struct ConnectionFlags {
    /// How to reach the cluster [default: $KUBECONFIG, ~/.kube/config, or the pod's own account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context to use [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// Requests a second, for the whole process; a negative number lifts the limit
    #[arg(long, value_name = "QPS", default_value_t = 200.0, value_parser = qps)]
    #[arg(allow_negative_numbers = true)]
    kube_api_qps: f64,
    /// Requests that may go at once after a quiet time
    #[arg(long, value_name = "N", default_value_t = 300)]
    kube_api_burst: u32,
}

impl ConnectionFlags {
    /// Checks the configuration, but does not connect yet.
    pub(crate) fn client(&self) -> Result<Client, Failure> {
        let client = self.config().and_then(Client::from_config);
        let client = client.map_err(|error| Failure::bad_input(report(&error)))?;
        Ok(client.with_rate(match self.kube_api_qps {
            ..0.0 => Rate::UNLIMITED,
            qps => Rate::per_second(qps).burst(self.kube_api_burst),
        }))
    }

    fn config(&self) -> steadyloop_kube::Result<ClientConfig> {
        match (&self.kubeconfig, &self.context) {
            (None, None) => ClientConfig::infer(),
            (None, Some(context)) => Kubeconfig::find()?.context(context),
            (Some(path), None) => Kubeconfig::read([path])?.current(),
            (Some(path), Some(context)) => Kubeconfig::read([path])?.context(context),
        }
    }
}

fn qps(text: &str) -> Result<f64, &'static str> {
    let qps = text.parse().ok().filter(|qps: &f64| qps.is_finite() && *qps != 0.0);
    qps.ok_or("expected a number above zero, or a negative one for no limit")
}
