//! `steadyloop proxy`.

use std::time::Duration;

use clap::Args;
use log::LevelFilter;
use steadyloop::Manager;
use steadyloop_kube::Recorder;

use crate::connection::ConnectionFlags;
use crate::failure::Failure;
use crate::output;
use crate::runtime::raise_file_limit;
use crate::service::ServiceFlags;
use crate::values::{Switch, duration};

/// Forward TCP and UDP from each Service's address to its ready endpoints
#[derive(Args)]
#[command(after_help = "\
Example:
  steadyloop up --runtime process --proxy=false --write-kubeconfig kubeconfig &
  steadyloop proxy --kubeconfig kubeconfig")]
pub(crate) struct Proxy {
    /// Also listen on and dial addresses that are not loopback; whoever can write Services can then
    /// reach whatever this machine can
    #[arg(long, switch = false)]
    allow_remote: bool,
    /// Close a UDP session after this long with no datagram
    #[arg(long, value_name = "DURATION", default_value = "30s", value_parser = duration)]
    udp_timeout: Duration,
    #[command(flatten)]
    service: ServiceFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
}

impl Proxy {
    pub(crate) fn run(self) -> Result<(), Failure> {
        output::start_logging(LevelFilter::Info);
        if self.udp_timeout.is_zero() {
            return Err(Failure::bad_input("--udp-timeout must be longer than zero"));
        }
        let service = self.service.start()?;
        let client = self.connection.client()?;
        let recorder = Recorder::new(&client, "service-proxy");
        let proxy = steadyloop_node::Proxy::new(&client, &recorder)
            .allow_remote(self.allow_remote)
            .udp_idle(self.udp_timeout);
        raise_file_limit();
        service.run(Manager::new().controller(proxy).controller(recorder))
    }
}
