//! The next step of a Deployment.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use jiff::Timestamp;

use super::sizes::{Size, Sizes};
use super::status::{self, NewSet};
use super::view::{
    DESIRED_REPLICAS, Deployment, DeploymentStatus, MAX_REPLICAS, REVISION, REVISION_HISTORY,
    number,
};
use crate::replication::ReplicaSet;
use crate::workload::{hashed_name, length, saturated};

/// So that rolling back and forth for ever does not outgrow an annotation.
const REMEMBERED_REVISIONS: usize = 200;

#[derive(Debug)]
pub(super) struct Plan {
    /// The set for the present template.
    pub(super) create: Option<Wanted>,
    pub(super) update: Vec<(Arc<ReplicaSet>, Wanted)>,
    pub(super) delete: Vec<Arc<ReplicaSet>>,
    /// For the Deployment's annotation, if that is to change.
    pub(super) revision: Option<i64>,
    pub(super) status: DeploymentStatus,
    pub(super) look_again: Option<Timestamp>,
}

/// What a Deployment sets on one of its ReplicaSets.
#[derive(Debug, Default)]
pub(super) struct Wanted {
    pub(super) replicas: i32,
    pub(super) min_ready_seconds: i32,
    pub(super) annotations: BTreeMap<String, String>,
}

/// `has_pods` says whether a set has any pod that is not finished, even a terminating one.
pub(super) fn plan(
    deployment: &Deployment,
    mut old: Vec<Arc<ReplicaSet>>,
    has_pods: impl Fn(&ReplicaSet) -> bool,
    now: Timestamp,
) -> Plan {
    old.sort_by_key(|set| (set.meta.created, number(&set.meta, REVISION)));
    let new = position_of_new(deployment, &old).map(|position| old.remove(position));
    let all = || old.iter().chain(&new);
    let last_revision = old.iter().filter_map(|set| number(&set.meta, REVISION)).max().unwrap_or(0);
    let revision = new.as_ref().and_then(|set| number(&set.meta, REVISION)).unwrap_or(0);
    let revision = revision.max(last_revision.saturating_add(1));

    let sets = all().map(|set| Size::of(set)).collect();
    let mut sizes = Sizes { spec: &deployment.spec, sets, has_new: new.is_some() };
    let is_live = !deployment.meta.is_terminating();
    let is_rescaled = sizes.is_rescaled();
    if is_live {
        resize(&mut sizes, || old.iter().all(|set| Size::of(set).is_drained() && !has_pods(set)));
    }

    let mut wanted =
        Vec::from_iter(sizes.sets.iter().map(|size| saturated(size.replicas)).enumerate().map(
            |(position, replicas)| {
                let set = all().nth(position).map(Arc::as_ref);
                let mut wanted = scaled(deployment, set, replicas, is_rescaled);
                if position == old.len() {
                    promote(deployment, set, revision, &mut wanted);
                }
                wanted
            },
        ));
    let create = wanted.pop_if(|_| sizes.has_new && new.is_none());
    let update =
        all().cloned().zip(wanted).filter(|(set, wanted)| is_live && wanted.changes(set)).collect();

    let revision = Some(revision)
        .filter(|it| is_live && sizes.has_new && number(&deployment.meta, REVISION) != Some(*it));
    let name = create.as_ref().map(|_| new_name(deployment));
    let new_set = match (&new, &name) {
        (Some(set), _) => NewSet::Found { set, is_promoted: revision.is_some() },
        (_, Some(name)) => NewSet::Created(name),
        _ => NewSet::None,
    };
    let (status, look_again) = status::next(deployment, &old, new_set, now);
    let may_trim = is_live && (deployment.spec.paused || status::is_complete(deployment, &status));
    let delete = if may_trim { beyond_history(deployment, &old) } else { Vec::new() };
    Plan { create, update, delete, revision, status, look_again }
}

/// The oldest set with the present template. Sets are matched by template and not by hash, so that
/// those that another program hashed are kept.
fn position_of_new(deployment: &Deployment, sets: &[Arc<ReplicaSet>]) -> Option<usize> {
    let wanted = LazyCell::new(|| deployment.spec.template.essence());
    let is_matching = |position: &usize| sets[*position].spec.template.essence() == *wanted;
    let matching: Vec<usize> = (0..sets.len()).filter(is_matching).collect();
    if let [only] = matching[..] {
        return Some(only);
    }
    // Stored sets can differ only in how a quantity is written. The pods are in the latest of them.
    let latest = matching
        .iter()
        .map(|position| &sets[*position])
        .max_by_key(|set| number(&set.meta, REVISION))?;
    let spelling = latest.spec.template.unmarked();
    sets.iter().position(|set| set.spec.template.unmarked() == spelling)
}

pub(super) fn new_name(deployment: &Deployment) -> String {
    let hash = deployment.spec.template.hash(deployment.status.collision_count);
    hashed_name(deployment.meta.name(), &hash)
}

/// Adds the new set if it is time for it.
fn resize(sizes: &mut Sizes<'_>, are_old_pods_gone: impl Fn() -> bool) {
    let spec = sizes.spec;
    if spec.paused || sizes.is_rescaled() {
        return sizes.rescale();
    }
    if !spec.strategy.is_rolling() && !are_old_pods_gone() {
        return sizes.empty_old();
    }
    if !std::mem::replace(&mut sizes.has_new, true) {
        sizes.sets.push(Size::empty());
    }
    match sizes.sets.last_mut() {
        Some(new) if !spec.strategy.is_rolling() => new.replicas = spec.replicas.into(),
        _ => sizes.roll(),
    }
}

fn scaled(
    deployment: &Deployment,
    set: Option<&ReplicaSet>,
    replicas: i32,
    is_rescaled: bool,
) -> Wanted {
    let min_ready_seconds = set.map_or(0, |set| set.spec.min_ready_seconds);
    let mut wanted = Wanted { replicas, min_ready_seconds, ..Wanted::default() };
    if set.is_none_or(|set| set.spec.replicas != replicas) || is_rescaled && replicas > 0 {
        wanted.annotate(DESIRED_REPLICAS, deployment.spec.replicas);
        wanted.annotate(MAX_REPLICAS, deployment.spec.most());
    }
    wanted
}

/// The new set has the highest revision, and the Deployment's own annotations.
fn promote(deployment: &Deployment, set: Option<&ReplicaSet>, revision: i64, wanted: &mut Wanted) {
    wanted.min_ready_seconds = deployment.spec.min_ready_seconds;
    for (name, value) in deployment.meta.annotations.iter() {
        if ![REVISION_HISTORY, DESIRED_REPLICAS, MAX_REPLICAS].contains(&name) {
            wanted.annotate(name, value);
        }
    }
    wanted.annotate(REVISION, revision);
    if let Some(set) = set
        && let Some(former) = number(&set.meta, REVISION).filter(|former| *former != revision)
    {
        let (former, before) = (former.to_string(), set.meta.annotations.get(REVISION_HISTORY));
        let history: Vec<_> =
            before.into_iter().flat_map(|it| it.split(',')).chain([&*former]).collect();
        wanted.annotate(
            REVISION_HISTORY,
            history[history.len().saturating_sub(REMEMBERED_REVISIONS)..].join(","),
        );
    }
}

fn beyond_history(deployment: &Deployment, old: &[Arc<ReplicaSet>]) -> Vec<Arc<ReplicaSet>> {
    let mut sets: Vec<_> = old.iter().filter(|set| !set.meta.is_terminating()).cloned().collect();
    sets.sort_by_key(|set| number(&set.meta, REVISION));
    sets.truncate(
        sets.len().saturating_sub(length(deployment.spec.revision_history_limit.unwrap_or(10))),
    );
    // A paused Deployment without a new set would scale its last one up again.
    sets.retain(|set| {
        Size::of(set).is_drained()
            && !(deployment.spec.paused && old.last().is_some_and(|it| Arc::ptr_eq(it, set)))
    });
    sets
}

impl Wanted {
    fn annotate(&mut self, name: &str, value: impl ToString) {
        self.annotations.insert(name.to_owned(), value.to_string());
    }

    fn changes(&self, set: &ReplicaSet) -> bool {
        (self.replicas, self.min_ready_seconds) != (set.spec.replicas, set.spec.min_ready_seconds)
            || self
                .annotations
                .iter()
                .any(|(name, value)| set.meta.annotations.get(name) != Some(value))
    }
}

#[cfg(test)]
mod tests;
