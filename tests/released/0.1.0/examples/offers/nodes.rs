//! Registers the nodes that offers mention, and sends heartbeats on their behalf.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use steadyloop::{Action, Context, Controller, Sources, Stopped, source};

/// Where the rest of the system reads about nodes.
#[derive(Default)]
pub(crate) struct Registry {
    pub(crate) cpus: BTreeMap<&'static str, u32>,
    pub(crate) heartbeats: BTreeMap<&'static str, Instant>,
    pub(crate) writes: usize,
}

pub(crate) struct Nodes<'a> {
    registry: &'a Mutex<Registry>,
    heartbeat: Duration,
    /// Each node's size, and when it was last heard of.
    reports: Mutex<BTreeMap<&'static str, (u32, Instant)>>,
    reported: source::Handle<&'static str>,
}

/// After this many heartbeats without news of a node, none is sent, so that its death shows.
const BEATS_ON_TRUST: u32 = 10;

impl<'a> Nodes<'a> {
    pub(crate) fn new(registry: &'a Mutex<Registry>, heartbeat: Duration) -> Self {
        Self { registry, heartbeat, reports: Mutex::default(), reported: source::Handle::new() }
    }

    pub(crate) fn report(&self, cx: &Context, node: &'static str, cpus: u32) {
        self.reports.lock().unwrap().insert(node, (cpus, cx.now()));
        self.reported.add(node);
    }
}

impl Controller for Nodes<'_> {
    type Key = &'static str;
    type Error = Stopped;

    fn sources(&self) -> Sources<'_, &'static str> {
        Sources::new().with(self.reported.source())
    }

    fn reconcile(&self, &node: &&'static str, cx: &Context) -> Result<Action, Stopped> {
        let (now, report) = (cx.now(), self.reports.lock().unwrap().get(node).copied());
        let Some((cpus, _)) = report.filter(|(_, at)| now < *at + self.heartbeat * BEATS_ON_TRUST)
        else {
            return Ok(Action::Done);
        };
        let mut registry = self.registry.lock().unwrap();
        if registry.cpus.get(node) != Some(&cpus) {
            registry.cpus.insert(node, cpus);
            registry.writes += 1;
        }
        let last = registry.heartbeats.entry(node).or_insert(now);
        if now >= *last + self.heartbeat {
            *last = now;
        }
        Ok(Action::RequeueAfter(*last + self.heartbeat - now))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{SECOND, on_manual_clock};

    #[test]
    fn a_node_is_written_only_when_it_has_changed() {
        let ((cx, _), registry) = (on_manual_clock(), Mutex::default());
        let nodes = Nodes::new(&registry, SECOND);
        for (cpus, writes) in [(4, 1), (4, 1), (8, 2), (8, 2)] {
            nodes.report(&cx, "a", cpus);
            nodes.reconcile(&"a", &cx).unwrap();
            let registry = registry.lock().unwrap();
            assert_eq!((registry.cpus["a"], registry.writes), (cpus, writes));
        }
    }

    #[test]
    fn heartbeats_go_on_between_reports_and_end_when_a_node_stays_silent() {
        let ((cx, time), registry) = (on_manual_clock(), Mutex::default());
        let nodes = Nodes::new(&registry, SECOND);
        nodes.report(&cx, "a", 4);
        for _ in 0..BEATS_ON_TRUST {
            assert_eq!(nodes.reconcile(&"a", &cx), Ok(Action::RequeueAfter(SECOND)));
            assert_eq!(registry.lock().unwrap().heartbeats["a"], time.now());
            time.advance(SECOND);
        }
        assert_eq!(nodes.reconcile(&"a", &cx), Ok(Action::Done));
        assert_eq!(registry.lock().unwrap().heartbeats["a"], time.now() - SECOND);
    }
}
