//! How many replicas each of a Deployment's sets should have next.

use std::cmp::Reverse;

use super::view::{DESIRED_REPLICAS, DeploymentSpec, MAX_REPLICAS, number};
use crate::replication::ReplicaSet;
use crate::workload::saturated;

/// What the arithmetic needs of one ReplicaSet. Wide numbers, so that no sum overflows.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Size {
    pub(super) replicas: i64,
    /// The pods that it had when it last looked.
    pods: i64,
    available: i64,
    /// Whether its status is about its present spec.
    is_observed: bool,
    scaled_for: Option<i64>,
    most_then: Option<i64>,
}

impl Size {
    pub(super) fn of(set: &ReplicaSet) -> Self {
        Self {
            replicas: set.spec.replicas.into(),
            pods: set.status.replicas.into(),
            // The pods beyond its replicas are about to be deleted.
            available: set.status.available_replicas.min(set.spec.replicas).into(),
            is_observed: set.status.observed_generation >= set.meta.generation,
            scaled_for: number(&set.meta, DESIRED_REPLICAS),
            most_then: number(&set.meta, MAX_REPLICAS),
        }
    }

    /// A set that is yet to be made.
    pub(super) fn empty() -> Self {
        Self { is_observed: true, ..Self::default() }
    }

    pub(super) fn is_drained(&self) -> bool {
        self.is_observed && self.replicas == 0 && self.pods == 0
    }
}

/// The sets of one Deployment, oldest first but for the new one, which is last if there is one.
pub(super) struct Sizes<'a> {
    pub(super) spec: &'a DeploymentSpec,
    pub(super) sets: Vec<Size>,
    pub(super) has_new: bool,
}

impl Sizes<'_> {
    /// Whether the Deployment's replicas have changed since its sets were scaled.
    pub(super) fn is_rescaled(&self) -> bool {
        let is_stale = |set: &Size| set.scaled_for.is_some_and(|it| it != self.wanted());
        let active = self.active();
        active.iter().any(|it| is_stale(&self.sets[*it]))
            && (active.len() == 1 || self.spec.strategy.is_rolling())
    }

    /// Follows the Deployment's replicas, and takes the rollout no further.
    pub(super) fn rescale(&mut self) {
        let (wanted, active) = (self.wanted(), self.active());
        let is_whole = |new: &Size| {
            new.scaled_for == Some(wanted) && new.replicas == wanted && new.available == wanted
        };
        match active[..] {
            [] => self.sets.last_mut().into_iter().for_each(|set| set.replicas = wanted),
            [only] => self.sets[only].replicas = wanted,
            _ if self.has_new && self.sets.last().is_some_and(is_whole) => self.empty_old(),
            _ if self.is_rescaled() => self.rescale_in_proportion(active),
            _ => {}
        }
    }

    fn rescale_in_proportion(&mut self, mut active: Vec<usize>) {
        let most = if self.wanted() == 0 { 0 } else { i64::from(self.spec.most()) };
        let total = self.sum(|set| set.replicas);
        let mut left = most - total;
        // Of two equal sets, the newer gains first and the older loses first.
        if left > 0 {
            active.reverse();
        }
        active.sort_by_key(|it| Reverse(self.sets[*it].replicas));
        for &position in &active {
            let set = &mut self.sets[position];
            let most_then =
                i64::from(saturated(set.most_then.filter(|it| *it > 0).unwrap_or(total)));
            let share = (set.replicas * most + most_then / 2) / most_then;
            let change = (share - set.replicas).clamp(left.min(0), left.max(0));
            set.replicas += change;
            left -= change;
        }
        for position in active {
            let change = left.max(-self.sets[position].replicas);
            self.sets[position].replicas += change;
            left -= change;
        }
    }

    /// One step of a rolling update. It waits for every set to report on its last one, since only
    /// then do their counts bound their pods.
    pub(super) fn roll(&mut self) {
        if !self.sets.iter().all(|set| set.is_observed) {
            return;
        }
        let wanted = self.wanted();
        let room = i64::from(self.spec.most()) - self.sum(|set| set.replicas.max(set.pods));
        let Some(new) = self.sets.last_mut() else { return };
        let grown = wanted.min(new.replicas + room.max(0));
        if std::mem::replace(&mut new.replicas, grown) == grown {
            self.shrink_old();
        }
    }

    /// Pods that are not available go first, as they cost nothing; but enough stay that the
    /// Deployment could recover if the new ones never come up.
    fn shrink_old(&mut self) {
        let fewest = i64::from(self.spec.fewest());
        let (total, available) = (self.sum(|set| set.replicas), self.sum(|set| set.available));
        let Some((new, old)) = self.sets.split_last_mut() else { return };
        let mut take = |mut budget: i64, of: fn(&Size) -> i64| {
            for set in old.iter_mut() {
                let taken = of(set).min(budget).max(0);
                set.replicas -= taken;
                budget -= taken;
            }
        };
        take(total - fewest - (new.replicas - new.available), |set| set.replicas - set.available);
        take(available - fewest, |set| set.replicas);
    }

    pub(super) fn empty_old(&mut self) {
        let old = self.sets.len() - usize::from(self.has_new);
        self.sets[..old].iter_mut().for_each(|set| set.replicas = 0);
    }

    fn wanted(&self) -> i64 {
        self.spec.replicas.max(0).into()
    }

    fn active(&self) -> Vec<usize> {
        (0..self.sets.len()).filter(|it| self.sets[*it].replicas > 0).collect()
    }

    fn sum(&self, of: impl Fn(&Size) -> i64) -> i64 {
        self.sets.iter().map(of).sum()
    }
}
