//! What pods use, and what happens when that is too much.

use std::collections::BTreeMap;
use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::Node;
use parking_lot::Mutex;
use steadyloop::{Context, Stopped};
use steadyloop_kube::{Kind, ObjectKey, Subject};

use super::procfs::{self, Stat};
use super::run::Runtime;
use super::tenant::Tenant;

const SAMPLE_PERIOD: Duration = Duration::from_millis(500);
/// A KILL this soon after one of the kernel's for memory is taken to be that one.
const BLAME_WINDOW: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Default)]
struct Usage {
    cpu_seconds: f64,
    memory_bytes: u64,
}

/// Follows the kernel's count of kills for memory. Unlike its log, anyone may read that.
pub(super) struct OomWatch {
    vmstat: PathBuf,
    kills: Mutex<Kills>,
}

struct Kills {
    seen: u64,
    reported: u64,
    latest: Option<Instant>,
}

impl OomWatch {
    pub(super) fn new(vmstat: &Path) -> Self {
        let seen = procfs::counter(vmstat, "oom_kill").unwrap_or(0);
        Self {
            vmstat: vmstat.into(),
            kills: Mutex::new(Kills { seen, reported: seen, latest: None }),
        }
    }

    pub(super) fn has_just_killed(&self, now: Instant) -> bool {
        self.look(now);
        self.kills.lock().latest.is_some_and(|latest| now - latest < BLAME_WINDOW)
    }

    /// How many kills there were since the last call.
    fn take_news(&self, now: Instant) -> u64 {
        self.look(now);
        let mut kills = self.kills.lock();
        let seen = kills.seen;
        seen - std::mem::replace(&mut kills.reported, seen)
    }

    fn look(&self, now: Instant) {
        let count = procfs::counter(&self.vmstat, "oom_kill").unwrap_or(0);
        let mut kills = self.kills.lock();
        if count > kills.seen {
            (kills.seen, kills.latest) = (count, Some(now));
        }
    }
}

/// Until the stop, kills the containers that are past their memory limit, and reports the kernel's
/// own kills.
pub(super) fn police(runtime: &Runtime, cx: &Context) -> Result<(), Stopped> {
    while cx.sleep(SAMPLE_PERIOD).is_ok() {
        if let kills @ 1.. = runtime.oom.take_news(cx.now()) {
            // As for a kubelet's events, the name stands in for the UID.
            let name = &runtime.roster.node;
            let node = Subject::new(&Kind::of::<Node>(), &ObjectKey::cluster(name), name);
            let message = format!("the system ran out of memory; processes killed: {kills}");
            runtime.recorder.warning(cx, node, "SystemOOM", message);
        }
        let children = runtime.roster.tenants().into_iter().flat_map(|tenant| tenant.children());
        let limited: Vec<_> = children.filter(|child| child.memory_limit.is_some()).collect();
        let usage = if limited.is_empty() { BTreeMap::new() } else { by_group() };
        for child in limited {
            if usage.get(&child.process.group_id()).map(|it| it.memory_bytes) > child.memory_limit {
                child.kill_for_memory();
            }
        }
    }
    Ok(())
}

pub(super) fn metrics(tenants: &[Arc<Tenant>]) -> String {
    let mut cpu = "# HELP pod_cpu_usage_seconds_total CPU time of the pod's running containers.\n\
                   # TYPE pod_cpu_usage_seconds_total counter\n"
        .to_owned();
    let mut memory =
        "# HELP pod_memory_working_set_bytes Resident memory of the pod's processes.\n\
                      # TYPE pod_memory_working_set_bytes gauge\n"
            .to_owned();
    let usage = by_group();
    for tenant in tenants {
        let groups = tenant.children().into_iter().map(|child| child.process.group_id());
        let total = groups.filter_map(|group| usage.get(&group).copied()).reduce(Usage::plus);
        let Some(Usage { cpu_seconds, memory_bytes }) = total else { continue };
        let key = &tenant.id.key;
        let labels = format!("{{namespace={:?},pod={:?}}}", key.namespace(), key.name());
        writeln!(cpu, "pod_cpu_usage_seconds_total{labels} {cpu_seconds}").ok();
        writeln!(memory, "pod_memory_working_set_bytes{labels} {memory_bytes}").ok();
    }
    cpu + &memory
}

/// Without each group's leader, which in a container's group is the guard.
fn by_group() -> BTreeMap<u32, Usage> {
    let mut groups = BTreeMap::<u32, Usage>::new();
    for process in Stat::all().filter(|process| process.id != process.group) {
        let usage =
            Usage { cpu_seconds: process.cpu_seconds, memory_bytes: process.resident_bytes };
        groups.entry(process.group).and_modify(|sum| *sum = sum.plus(usage)).or_insert(usage);
    }
    groups
}

impl Usage {
    fn plus(self, other: Self) -> Self {
        Self {
            cpu_seconds: self.cpu_seconds + other.cpu_seconds,
            memory_bytes: self.memory_bytes + other.memory_bytes,
        }
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use steadyloop::ManualClock;

    use super::*;

    #[test]
    fn a_kernel_kill_is_reported_once_and_blamed_only_briefly() {
        let (vmstat, now) = (tempfile::NamedTempFile::new().unwrap(), ManualClock::new().now());
        fs::write(&vmstat, "pgfault 9\noom_kill 4\n").unwrap();
        let watch = OomWatch::new(vmstat.path());
        assert!(!watch.has_just_killed(now));

        fs::write(&vmstat, "pgfault 9\noom_kill 6\n").unwrap();
        assert!(watch.has_just_killed(now));
        assert_eq!([watch.take_news(now), watch.take_news(now)], [2, 0]);
        assert!(!watch.has_just_killed(now + BLAME_WINDOW));
    }
}
