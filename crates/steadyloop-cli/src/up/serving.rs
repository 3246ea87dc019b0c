//! The flags that open the cluster to kubectl, and keep it across runs.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;

use clap::Args;
use steadyloop_cluster::{Cluster, ClusterBuilder};

use crate::failure::Failure;
use crate::output;
use crate::values::address;

#[derive(Args)]
#[command(next_help_heading = "Serving")]
pub(super) struct ServingFlags {
    /// Serve the Kubernetes API over HTTPS; port 0 picks a free one
    #[arg(long, value_name = "ADDR", value_parser = address)]
    listen: Option<SocketAddr>,
    /// Write a kubeconfig that only you can read; alone, it listens on a free loopback port
    #[arg(long, value_name = "FILE")]
    write_kubeconfig: Option<PathBuf>,
    /// Keep the cluster and its credentials in this folder, across runs
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl ServingFlags {
    pub(super) fn is_empty(&self) -> bool {
        self.listen.is_none() && self.write_kubeconfig.is_none() && self.data_dir.is_none()
    }

    /// Once the kubeconfig is there, a client can connect. It is answered when the manager runs.
    pub(super) fn build(&self, mut builder: ClusterBuilder) -> Result<Cluster, Failure> {
        let implied = self.write_kubeconfig.as_ref().map(|_| (Ipv4Addr::LOCALHOST, 0).into());
        if let Some(address) = self.listen.or(implied) {
            builder = builder.listen(address);
        }
        if let Some(folder) = &self.data_dir {
            builder = builder.data_dir(folder);
        }
        let cluster = builder.build()?;
        self.write_kubeconfig.iter().try_for_each(|path| cluster.write_kubeconfig(path))?;
        Ok(cluster)
    }

    pub(super) fn announce(&self, cluster: &Cluster) {
        let Some(address) = cluster.address() else { return };
        output::note(format_args!("listening on https://{address}"));
        if let Some(path) = &self.write_kubeconfig {
            output::note(format_args!("try: kubectl --kubeconfig {} get all", path.display()));
        } else if self.data_dir.is_none() {
            output::note("warning: nobody has the token; add --write-kubeconfig FILE");
        }
        if self.listen.is_some_and(|address| !address.ip().is_loopback()) {
            output::note("warning: other machines can connect, and the token is all they need");
        }
    }
}
