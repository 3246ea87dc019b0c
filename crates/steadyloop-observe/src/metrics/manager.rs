//! The metrics of a manager's snapshot: its controllers, tasks, helpers and election.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use steadyloop::observe::{ControllerStatus, HeldKey, Snapshot};

use super::{Labels, family};
use crate::history::{Histograms, History};

#[derive(Debug)]
pub(super) struct Scrape {
    snapshot: Snapshot,
    histograms: Vec<Histograms>,
}

impl Collector for Scrape {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        self.queues(&mut out)?;
        self.reconciles(&mut out)?;
        self.troubles(&mut out)?;
        self.tasks(&mut out)?;
        self.helpers(&mut out)?;
        self.election(&mut out)
    }
}

impl Scrape {
    pub(super) fn new(snapshot: &Snapshot, history: &History) -> Self {
        let names = snapshot.controllers.iter().map(|status| &status.name);
        let histograms = names.map(|name| history.histograms(name)).collect();
        Self { snapshot: snapshot.clone(), histograms }
    }

    fn queues(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let held = |keys: &[HeldKey]| {
            keys.iter().map(|key| key.held_for.as_secs_f64()).collect::<Vec<f64>>()
        };
        self.each(out, "workqueue_depth", "Keys that wait for a worker.", |it, _| count(it.depth))?;
        self.each(
            out,
            "steadyloop_longest_wait_seconds",
            "The longest that a queued key has been waiting for a worker.",
            |status, _| seconds(status.oldest_wait),
        )?;
        self.each(out, "steadyloop_paused", "1 while the controller is paused.", |status, _| {
            count(status.paused.into())
        })?;
        self.each(out, "workqueue_adds", "Keys that were queued.", |it, _| {
            ConstCounter::new(it.totals.adds)
        })?;
        self.each(out, "workqueue_retries", "Retries that were set.", |it, _| {
            ConstCounter::new(it.totals.retries)
        })?;
        self.each(
            out,
            "workqueue_queue_duration_seconds",
            "How long keys waited for a worker.",
            |_, times| times.waited.clone(),
        )?;
        self.each(
            out,
            "workqueue_work_duration_seconds",
            "How long keys were in hand.",
            |_, times| times.took.clone(),
        )?;
        self.each(
            out,
            "workqueue_unfinished_work_seconds",
            "Total age of the work in hand.",
            |it, _| ConstGauge::new(held(&it.in_hand).iter().fold(0.0, |sum, age| sum + age)),
        )?;
        let longest = "workqueue_longest_running_processor_seconds";
        self.each(out, longest, "Age of the oldest work in hand.", |it, _| {
            ConstGauge::new(held(&it.in_hand).into_iter().fold(0.0, f64::max))
        })
    }

    fn reconciles(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let by_result = self.snapshot.controllers.iter().flat_map(|it| {
            let failed = it.totals.errors + it.totals.panics;
            let succeeded = it.totals.reconciles - failed - it.totals.requeues;
            [
                ("success", succeeded),
                ("error", failed),
                ("requeue_after", it.totals.requeues),
                ("requeue", 0),
            ]
            .map(|(result, n)| {
                (vec![("controller", &*it.name), ("result", result)], ConstCounter::new(n))
            })
        });
        family(out, "controller_runtime_reconcile", "Reconciles, by result.", by_result)?;
        self.each(
            out,
            "controller_runtime_reconcile_errors",
            "Reconciles that failed or panicked.",
            |it, _| ConstCounter::new(it.totals.errors + it.totals.panics),
        )?;
        let terminal = "controller_runtime_terminal_reconcile_errors";
        self.each(out, terminal, "Failures that were not retried.", |it, _| {
            ConstCounter::new(it.totals.errors + it.totals.panics - it.totals.retries)
        })?;
        self.each(
            out,
            "controller_runtime_reconcile_panics",
            "Reconciles that panicked.",
            |it, _| ConstCounter::new(it.totals.panics),
        )?;
        self.each(
            out,
            "controller_runtime_reconcile_time_seconds",
            "How long reconciles ran.",
            |_, times| times.took.clone(),
        )?;
        self.each(out, "controller_runtime_max_concurrent_reconciles", "Workers.", |it, _| {
            count(it.workers)
        })?;
        self.each(out, "controller_runtime_active_workers", "Busy workers.", |it, _| {
            count(it.in_hand.len())
        })
    }

    fn troubles(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        self.each(
            out,
            "steadyloop_failing_keys",
            "Keys whose last reconcile failed.",
            |status, _| count(status.failing_count),
        )?;
        self.each(
            out,
            "steadyloop_longest_failing_seconds",
            "The longest that a failing key has been failing.",
            |status, _| seconds(status.failing.first().map(|key| key.failing_for)),
        )?;
        self.each(
            out,
            "steadyloop_stuck_keys",
            "Keys that have been in hand for too long.",
            |it, _| count(it.in_hand.iter().filter(|key| key.stuck).count()),
        )?;
        self.each(
            out,
            "steadyloop_hot_keys",
            "Keys that their own writes keep waking.",
            |it, _| count(it.hot.len()),
        )?;
        self.each(
            out,
            "steadyloop_failing_sources",
            "Sources that have an error now.",
            |it, _| count(it.sources.iter().filter(|source| source.last_error.is_some()).count()),
        )?;
        self.each(
            out,
            "steadyloop_stuck_sources",
            "Sources whose call has run for too long.",
            |status, _| count(status.sources.iter().filter(|source| source.stuck).count()),
        )?;
        self.each(out, "steadyloop_dropped_keys", "Keys that may never run.", |status, _| {
            ConstCounter::new(status.totals.dropped)
        })
    }

    fn tasks(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        // Tasks may share a name, and a series may appear only once.
        let mut failing: BTreeMap<&str, usize> = BTreeMap::new();
        for task in &self.snapshot.tasks {
            *failing.entry(&task.name).or_default() += usize::from(task.last_error.is_some());
        }
        let samples = failing.into_iter().map(|(name, tasks)| (vec![("task", name)], count(tasks)));
        family(out, "steadyloop_failing_tasks", "Tasks that have an error now.", samples)
    }

    fn helpers(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let helpers =
            self.snapshot.helpers.iter().map(|helper| (vec![("helper", &*helper.name)], helper));
        family(
            out,
            "steadyloop_helper_stuck",
            "1 while a helper thread's call has run for too long.",
            helpers.clone().map(|(labels, helper)| (labels, count(helper.stuck.into()))),
        )?;
        family(
            out,
            "steadyloop_dropped_notices",
            "Notices or log lines that a helper thread missed.",
            helpers.map(|(labels, helper)| (labels, ConstCounter::new(helper.dropped))),
        )
    }

    fn election(&self, out: &mut DescriptorEncoder<'_>) -> fmt::Result {
        let Some(election) = &self.snapshot.election else {
            return Ok(());
        };
        let held = election.seats.iter().filter(|seat| seat.mine).count();
        let sample = |value: usize| [(vec![("name", &*election.name)], count(value))];
        family(
            out,
            "leader_election_master_status",
            "1 while this replica leads.",
            sample(held.min(1)),
        )?;
        family(out, "steadyloop_shards_held", "Shards that this replica holds.", sample(held))?;
        let kept = election.seats.iter().filter(|seat| seat.kept_because.is_some()).count();
        family(out, "steadyloop_shards_kept", "Shards that wait to be handed over.", sample(kept))?;
        family(
            out,
            "steadyloop_lock_failing",
            "1 if the last round of calls to the lock failed.",
            sample(election.last_error.is_some().into()),
        )?;
        family(
            out,
            "steadyloop_lock_stuck",
            "1 while a round of calls to the lock has outlasted the renew deadline.",
            sample(election.stuck.into()),
        )
    }

    /// One sample for each controller. client-go's queue metrics call it `name`.
    fn each<M: EncodeMetric>(
        &self,
        out: &mut DescriptorEncoder<'_>,
        name: &str,
        help: &str,
        metric: impl Fn(&ControllerStatus, &Histograms) -> M,
    ) -> fmt::Result {
        let samples =
            self.snapshot.controllers.iter().zip(&self.histograms).map(|(status, times)| {
                let mut labels: Labels<'_> = vec![("controller", &status.name)];
                labels.extend(name.starts_with("workqueue_").then_some(("name", &*status.name)));
                (labels, metric(status, times))
            });
        family(out, name, help, samples)
    }
}

fn seconds(age: Option<Duration>) -> ConstGauge<f64> {
    ConstGauge::new(age.unwrap_or_default().as_secs_f64())
}

fn count(number: usize) -> ConstGauge<i64> {
    ConstGauge::new(number.try_into().unwrap_or(i64::MAX))
}
