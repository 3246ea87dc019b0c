//! `steadyloop controllers`.

use std::time::Duration;

use clap::Args;
use log::LevelFilter;
use steadyloop::{Election, Manager};
use steadyloop_controllers::StockControllers;
use steadyloop_kube::Client;
use steadyloop_types::Name;

use crate::connection::ConnectionFlags;
use crate::failure::Failure;
use crate::output;
use crate::service::ServiceFlags;
use crate::stock_flags::StockFlags;
use crate::values::{Switch, duration};

/// Run the stock controllers on a real cluster, in place of kube-controller-manager's
#[derive(Args)]
#[command(after_help = "\
Turn the same controllers off in kube-controller-manager first, or the two will fight.

Examples:
  steadyloop controllers --kubeconfig admin.conf --controllers endpoint,replicaset,job
  steadyloop controllers --controllers '*,-cronjob' --leader-elect=false")]
pub(crate) struct Controllers {
    #[command(flatten)]
    service: ServiceFlags,
    #[command(flatten)]
    connection: ConnectionFlags,
    #[command(flatten)]
    stock: StockFlags,
    #[command(flatten)]
    election: ElectionFlags,
}

#[derive(Args)]
#[command(next_help_heading = "Leader election")]
struct ElectionFlags {
    /// Reconcile only while holding the Lease, and exit 1 on losing it
    #[arg(long, switch = true)]
    leader_elect: bool,
    /// The Lease's name
    #[arg(long = "leader-elect-resource-name", value_name = "NAME", default_value = "steadyloop")]
    #[arg(value_parser = |text: &str| checked(Name::Subdomain, text))]
    name: String,
    /// The Lease's namespace
    #[arg(long = "leader-elect-resource-namespace", default_value = "kube-system")]
    #[arg(value_parser = |text: &str| checked(Name::DnsLabel, text))]
    namespace: String,
    /// How long others wait for a silent leader
    #[arg(long = "leader-elect-lease-duration", value_name = "DURATION")]
    #[arg(default_value = "15s", value_parser = duration)]
    lease_duration: Duration,
    /// How long the leader works without a renewal
    #[arg(long = "leader-elect-renew-deadline", value_name = "DURATION")]
    #[arg(default_value = "10s", value_parser = duration)]
    renew_deadline: Duration,
    /// How often the leader renews, and a standby looks
    #[arg(long = "leader-elect-retry-period", value_name = "DURATION")]
    #[arg(default_value = "2s", value_parser = duration)]
    retry_period: Duration,
}

impl Controllers {
    pub(crate) fn run(self) -> Result<(), Failure> {
        output::start_logging(LevelFilter::Info);
        let stock = self.stock.select(StockControllers::new())?;
        let names: Vec<_> = stock.selected().map(|entry| entry.name()).collect();
        if names.is_empty() {
            return Err(Failure::bad_input("--controllers is empty, so there is nothing to run"));
        }
        let service = self.service.start()?;
        let client = self.connection.client()?;
        let mut manager = stock.add_to(Manager::new(), &client);
        if self.election.leader_elect {
            manager = manager.election(self.election.on(&client));
        }
        log::info!("starting {}", names.join(", "));
        service.run(manager)
    }
}

impl ElectionFlags {
    fn on(&self, client: &Client) -> Election {
        (client.with_namespace(&self.namespace).election(&self.name))
            .lease_duration(self.lease_duration)
            .renew_deadline(self.renew_deadline)
            .retry_period(self.retry_period)
    }
}

fn checked(rule: Name, text: &str) -> Result<String, String> {
    rule.check(text).map(|()| text.to_owned()).map_err(|error| error.to_string())
}
