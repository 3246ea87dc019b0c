//! The `process_` metrics that Prometheus's own clients serve, read at each scrape.

use std::{fmt, fs};

use procfs_core::FromRead;
use procfs_core::process::Stat;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::DescriptorEncoder;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use rustix::param::{clock_ticks_per_second, page_size};
use rustix::process::{Resource, getrlimit};

use super::{Names, family};

const CPU: &str = "process_cpu_seconds";

/// Each name, help and value. A figure that cannot be read, as without `/proc`, is left out.
#[derive(Debug)]
pub(super) struct Figures(Vec<(&'static str, &'static str, f64)>);

impl Figures {
    pub(super) fn except(taken: &Names<'_>) -> Self {
        let stat = Stat::from_file("/proc/self/stat").ok();
        let stat = stat.as_ref();
        let seconds = |ticks: u64| ticks as f64 / clock_ticks_per_second() as f64;
        let limit = |resource| Some(getrlimit(resource).current.unwrap_or(u64::MAX) as f64);
        let figures = [
            (CPU, "User and system CPU time.", stat.map(|stat| seconds(stat.utime + stat.stime))),
            (
                "process_resident_memory_bytes",
                "Memory in RAM.",
                stat.map(|stat| stat.rss as f64 * page_size() as f64),
            ),
            (
                "process_virtual_memory_bytes",
                "Address space in use.",
                stat.map(|stat| stat.vsize as f64),
            ),
            (
                "process_virtual_memory_max_bytes",
                "The limit on address space.",
                limit(Resource::As),
            ),
            ("process_open_fds", "Open file descriptors.", open_descriptors()),
            ("process_max_fds", "The limit on open file descriptors.", limit(Resource::Nofile)),
            ("process_threads", "Threads.", stat.map(|stat| stat.num_threads as f64)),
            (
                "process_start_time_seconds",
                "When the process started, in Unix time.",
                stat.and_then(|stat| Some(boot_time()? + seconds(stat.starttime))),
            ),
        ];
        let free = figures.into_iter().filter(|(name, ..)| !taken.has_family(name));
        Self(free.filter_map(|(name, help, value)| Some((name, help, value?))).collect())
    }
}

fn open_descriptors() -> Option<f64> {
    // One of them is the folder that is being read.
    Some(fs::read_dir("/proc/self/fd").ok()?.skip(1).count() as f64)
}

fn boot_time() -> Option<f64> {
    let system = fs::read_to_string("/proc/stat").ok()?;
    system.lines().find_map(|line| line.strip_prefix("btime "))?.parse().ok()
}

impl Collector for Figures {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|&(name, help, value)| match name {
            CPU => family(&mut out, name, help, [(Vec::new(), ConstCounter::new(value))]),
            _ => family(&mut out, name, help, [(Vec::new(), ConstGauge::new(value))]),
        })
    }
}
