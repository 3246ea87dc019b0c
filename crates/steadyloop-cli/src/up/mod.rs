//! `steadyloop up`.

mod display;
mod serving;
mod table;

use std::thread;
use std::time::Duration;

use clap::{Args, ValueEnum};
use log::LevelFilter;
use serde_json::json;
use steadyloop::Context;
use steadyloop_cluster::{Cluster, Progress, StockControllers};

use crate::failure::Failure;
use crate::input::ManifestFlags;
use crate::output;
use crate::runtime::{Runtime, raise_file_limit};
use crate::service::ServiceFlags;
use crate::stock_flags::StockFlags;
use crate::values::{Switch, duration};
use display::Display;
use serving::ServingFlags;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);

/// Run an embedded cluster with the stock controllers, and apply manifests to it
#[derive(Args)]
#[command(after_help = "\
Examples:
  steadyloop up -f manifests/
  steadyloop up -f manifests/ --until-converged --timeout 10s -o json
  helm template chart/ | steadyloop up -f - --until-converged
  steadyloop up --listen 127.0.0.1:6443 --write-kubeconfig kubeconfig --data-dir state")]
pub(crate) struct Up {
    #[command(flatten)]
    manifests: ManifestFlags,
    /// How many nodes there are
    #[arg(long, value_name = "N", default_value_t = 3)]
    #[arg(value_parser = clap::value_parser!(u16).range(..=10_000))]
    nodes: u16,
    /// What the nodes do with their pods
    #[arg(long, default_value = "simulated")]
    runtime: Runtime,
    /// With --runtime process: forward each Service's address to its pods
    #[arg(long, switch = true)]
    proxy: bool,
    /// Call admission and conversion webhooks, at loopback addresses only
    #[arg(long, switch = false)]
    webhooks: bool,
    /// Stop once every workload has what it asked for and no work is due
    #[arg(long, switch = false)]
    until_converged: bool,
    /// With --until-converged: give up after this long, say why, and exit 1 [default: 30s]
    #[arg(long, value_name = "DURATION", value_parser = duration, requires = "until_converged")]
    timeout: Option<Duration>,
    /// What to print at the end, converged or not
    #[arg(short, long, value_name = "FORMAT", default_value = "table")]
    output: Format,
    #[command(flatten)]
    service: ServiceFlags,
    #[command(flatten)]
    serving: ServingFlags,
    #[command(flatten)]
    stock: StockFlags,
}

#[derive(Clone, Copy, ValueEnum)]
enum Format {
    /// Workloads and Endpoints
    Table,
    /// One List of every object
    Json,
}

/// How the cluster stood at the end, before its nodes and controllers were stopped.
struct Ending {
    printout: String,
    verdict: Result<String, Failure>,
}

impl Up {
    pub(crate) fn run(self) -> Result<(), Failure> {
        output::start_logging(LevelFilter::Warn);
        if self.manifests.is_empty() && self.serving.is_empty() {
            return Err(Failure::bad_input(
                "there is nothing to run; give -f PATH or --listen ADDR",
            ));
        }
        let controllers: StockControllers = self.stock.select(StockControllers::all())?;
        if self.nodes > 0 && controllers.selected().all(|entry| entry.name() != "scheduler") {
            output::note("warning: --controllers leaves out scheduler, so no pod is given a node");
        }
        let manifests = self.manifests.read()?;
        let service = self.service.start()?;
        let display = Display::new(&Context::background());
        let mut builder =
            Cluster::builder().nodes(self.nodes.into()).stock_controllers(controllers);
        builder = builder.call_webhooks(self.webhooks);
        if self.runtime == Runtime::Process {
            output::note(
                "warning: pods run as local processes, as you, with no images and no isolation",
            );
            raise_file_limit();
            builder = builder.run_processes(true).service_proxy(self.proxy);
        }
        let cluster = self.serving.build(builder)?;
        let measured = cluster.clone();
        let service = service.with_metrics(move || measured.pod_metrics());
        for warning in cluster.apply(&manifests)? {
            output::note(format_args!("warning: {warning}"));
        }
        // Their trees are about as large as the objects that the store has made of them.
        drop(manifests);
        self.serving.announce(&cluster);
        let watch = |cx: &Context| self.watch(&cluster, display, cx);
        let ending = service.run_beside(cluster.manager(), watch)??;
        output::print(ending.printout.as_bytes())?;
        ending.verdict.map(output::note)
    }

    fn watch(
        &self,
        cluster: &Cluster,
        mut display: Display,
        cx: &Context,
    ) -> Result<Ending, Failure> {
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let progress = if self.until_converged {
            wait(cluster, &mut display, &cx.with_timeout(timeout))?
        } else {
            display.follow(cluster, cx);
            cluster.progress()
        };
        let verdict = if progress.converged || !self.until_converged || cx.stop().is_stopped() {
            Ok(display.conclusion(&progress, cx))
        } else {
            let shortfalls = progress.shortfalls().into_iter().map(|it| output::printable(&it));
            let shortfalls = shortfalls.collect::<Vec<_>>().join("\n");
            Err(Failure::failed(format_args!("not converged after {timeout:?}\n{shortfalls}")))
        };
        Ok(Ending { printout: self.output.render(cluster, &progress), verdict })
    }
}

/// Shows progress until the cluster converges or `cx` stops.
fn wait(cluster: &Cluster, display: &mut Display, cx: &Context) -> Result<Progress, Failure> {
    thread::scope(|scope| {
        let (_stops_on_drop, showing) = cx.child();
        let thread = thread::Builder::new().name("display".into());
        (thread.spawn_scoped(scope, move || display.follow(cluster, &showing)))
            .map_err(Failure::caused_by)?;
        Ok(cluster.wait_converged(cx).unwrap_or_else(|_| cluster.progress()))
    })
}

impl Format {
    fn render(self, cluster: &Cluster, progress: &Progress) -> String {
        match self {
            Self::Table => {
                table::lines(&progress.objects).into_iter().map(|it| it + "\n").collect()
            }
            Self::Json => {
                let mut list = json!({ "apiVersion": "v1", "kind": "List", "metadata": {} });
                list["items"] = cluster.objects().into();
                format!("{list:#}\n")
            }
        }
    }
}
