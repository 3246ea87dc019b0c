//! Decides, from all the heartbeats together, which nodes are silent and which may be emptied.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use jiff::Timestamp;
use steadyloop_kube::ObjectKey;

/// A zone with at least this share of its nodes down is more likely cut off than broken.
const UNHEALTHY_SHARE: f64 = 0.55;
/// In such a zone eviction stops, unless it has more nodes than this.
const LARGE_ZONE: usize = 50;
const SLOW_RATE: f64 = 0.01;

/// The times in a node's Lease and status. Only a change counts, since its clock may be wrong.
pub(super) type Heartbeat = (Option<Timestamp>, Option<Timestamp>);

pub(super) struct Observation {
    pub(super) key: ObjectKey,
    pub(super) zone: String,
    pub(super) heartbeat: Heartbeat,
    pub(super) is_ready: bool,
    /// Whether its own kubelet reports that it is not.
    pub(super) says_not_ready: bool,
    /// Whether it has one of the taints that evict the pods of a node that is down.
    pub(super) is_being_emptied: bool,
    pub(super) counts_for_disruption: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Verdict {
    /// The last heartbeat, if the grace period has passed since.
    pub(super) silent_since: Option<Heartbeat>,
    pub(super) eviction: Eviction,
}

/// What is to be done about the pods of a node that is not ready.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) enum Eviction {
    /// Neither begun nor called off.
    #[default]
    AsItIs,
    Begin,
    /// Every node is down, so the fault is probably here.
    CallOff,
}

pub(super) struct Monitor {
    pub(super) grace: Duration,
    /// Nodes a second, in each zone.
    pub(super) rate: f64,
    nodes: BTreeMap<ObjectKey, Health>,
    last_eviction: BTreeMap<String, Instant>,
    is_cut_off: bool,
}

struct Health {
    heartbeat: Heartbeat,
    heard_at: Instant,
    verdict: Verdict,
}

#[derive(Default)]
struct Zone {
    nodes: usize,
    down: usize,
    /// Down, or silent for half the grace period. The nodes of a partition reach the end of theirs
    /// one by one, and the first must not be emptied before the rest are counted.
    failing: usize,
}

impl Monitor {
    pub(super) fn new(grace: Duration, rate: f64) -> Self {
        Self {
            grace,
            rate,
            nodes: BTreeMap::new(),
            last_eviction: BTreeMap::new(),
            is_cut_off: false,
        }
    }

    pub(super) fn verdict(&self, node: &ObjectKey) -> Verdict {
        self.nodes.get(node).map(|health| health.verdict).unwrap_or_default()
    }

    pub(super) fn forget(&mut self, node: &ObjectKey) {
        self.nodes.remove(node);
    }

    /// Returns the nodes that are down, and may need something written.
    pub(super) fn review(&mut self, nodes: &[Observation], now: Instant) -> Vec<ObjectKey> {
        let mut known = std::mem::take(&mut self.nodes);
        for node in nodes {
            let heard =
                Health { heartbeat: node.heartbeat, heard_at: now, verdict: Verdict::default() };
            let health = match known.remove(&node.key) {
                Some(old) if old.heartbeat == node.heartbeat => old,
                Some(old) => Health { verdict: old.verdict, ..heard },
                None => heard,
            };
            self.nodes.insert(node.key.clone(), health);
        }
        let zones = self.zones(nodes, now);
        let is_cut_off = !zones.is_empty() && zones.values().all(|zone| zone.down == zone.nodes);
        if std::mem::replace(&mut self.is_cut_off, is_cut_off) && !is_cut_off {
            self.nodes.values_mut().for_each(|health| health.heard_at = now);
        }
        self.judge(nodes, &zones, now)
    }

    fn zones<'a>(&self, nodes: &'a [Observation], now: Instant) -> BTreeMap<&'a str, Zone> {
        let mut zones: BTreeMap<_, Zone> = BTreeMap::new();
        for node in nodes.iter().filter(|node| node.counts_for_disruption) {
            let silence = now.saturating_duration_since(self.nodes[&node.key].heard_at);
            let zone = zones.entry(node.zone.as_str()).or_default();
            zone.nodes += 1;
            zone.down += usize::from(!node.is_ready || silence > self.grace);
            zone.failing += usize::from(!node.is_ready || silence > self.grace / 2);
        }
        zones
    }

    fn judge(
        &mut self,
        nodes: &[Observation],
        zones: &BTreeMap<&str, Zone>,
        now: Instant,
    ) -> Vec<ObjectKey> {
        let is_all_failing =
            !zones.is_empty() && zones.values().all(|zone| zone.failing == zone.nodes);
        let mut down = Vec::new();
        for node in nodes {
            let Some(health) = self.nodes.get_mut(&node.key) else { continue };
            let is_silent = now.saturating_duration_since(health.heard_at) > self.grace;
            let verdict = &mut health.verdict;
            verdict.silent_since = is_silent.then_some(health.heartbeat);
            if node.is_ready && !is_silent {
                verdict.eviction = Eviction::AsItIs;
                continue;
            }
            down.push(node.key.clone());
            if self.is_cut_off {
                verdict.eviction = Eviction::CallOff;
            } else if verdict.eviction != Eviction::Begin && !node.is_being_emptied {
                // After a partition, a node has a whole grace period to be heard again.
                let is_due = is_silent || node.says_not_ready;
                let rate = zones.get(&*node.zone).map_or(self.rate, |zone| zone.rate(self.rate));
                let last = self.last_eviction.get(&node.zone);
                let has_turn = rate > 0.0
                    && last.is_none_or(|last| {
                        now.saturating_duration_since(*last).as_secs_f64() * rate >= 1.0
                    });
                verdict.eviction = Eviction::AsItIs;
                if is_due && has_turn && !is_all_failing {
                    self.last_eviction.insert(node.zone.clone(), now);
                    verdict.eviction = Eviction::Begin;
                }
            } else {
                verdict.eviction = Eviction::Begin;
            }
        }
        down
    }
}

impl Zone {
    /// A zone that is wholly down, while another is up, has really failed.
    fn rate(&self, usual: f64) -> f64 {
        let is_unhealthy =
            self.failing > 2 && self.failing as f64 >= UNHEALTHY_SHARE * self.nodes as f64;
        if !is_unhealthy || self.down == self.nodes {
            usual
        } else if self.nodes > LARGE_ZONE {
            SLOW_RATE.min(usual)
        } else {
            0.0
        }
    }
}

#[cfg(test)]
mod tests {
    use steadyloop::Context;

    use super::*;

    /// The seconds at which evictions begin within five minutes. Each zone is given as its size
    /// and the number of its nodes that fall silent, which they do over the first ten seconds.
    fn evictions(zones: &[(usize, usize)]) -> Vec<u64> {
        let start = Context::background().now();
        let mut monitor = Monitor::new(Duration::from_secs(50), 0.1);
        let mut begun = BTreeMap::new();
        for second in (0..300).step_by(5) {
            let nodes = zones.iter().enumerate().flat_map(|(zone, &(size, silent))| {
                (0..size).map(move |number| {
                    let last =
                        if number < silent { second.min(number as u64 % 3 * 5) } else { second };
                    Observation {
                        key: ObjectKey::cluster(&format!("{zone}-{number}")),
                        zone: zone.to_string(),
                        heartbeat: (Timestamp::from_second(last as i64).ok(), None),
                        is_ready: true,
                        says_not_ready: false,
                        is_being_emptied: false,
                        counts_for_disruption: true,
                    }
                })
            });
            for node in monitor.review(&Vec::from_iter(nodes), start + Duration::from_secs(second))
            {
                if monitor.verdict(&node).eviction == Eviction::Begin {
                    begun.entry(node).or_insert(second);
                }
            }
        }
        let mut seconds: Vec<_> = begun.into_values().collect();
        seconds.sort_unstable();
        seconds
    }

    #[test]
    fn eviction_slows_or_stops_as_more_nodes_go_silent() {
        let cases: [(&[_], &[u64]); 8] = [
            (&[(10, 0)], &[]),
            (&[(10, 1)], &[55]),
            (&[(10, 3)], &[55, 65, 75]),
            (&[(10, 6)], &[]),
            (&[(100, 60)], &[55, 155, 255]),
            (&[(100, 100)], &[]),
            (&[(3, 3), (3, 0)], &[65, 75, 85]),
            (&[(10, 1), (10, 1)], &[55, 55]),
        ];
        for (zones, expected) in cases {
            assert_eq!(evictions(zones), expected, "{zones:?}");
        }
    }
}
