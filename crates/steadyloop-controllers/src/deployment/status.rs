//! A Deployment's counts and conditions.

use std::sync::Arc;

use jiff::Timestamp;

use super::view::{Deployment, DeploymentStatus};
use crate::replication::{REPLICA_FAILURE, ReplicaSet};
use crate::time::after;
use crate::workload::{Condition, saturated};

pub(super) const PROGRESSING: &str = "Progressing";
const PAUSED: &str = "DeploymentPaused";
const ROLLED_OUT: &str = "NewReplicaSetAvailable";
const TIMED_OUT: &str = "ProgressDeadlineExceeded";

/// The set of the present template.
#[derive(Clone, Copy)]
pub(super) enum NewSet<'a> {
    None,
    Created(&'a str),
    /// `is_promoted` if the Deployment does not show its revision yet.
    Found {
        set: &'a ReplicaSet,
        is_promoted: bool,
    },
}

/// The status, and when the rollout will have timed out.
pub(super) fn next(
    deployment: &Deployment,
    old: &[Arc<ReplicaSet>],
    new_set: NewSet<'_>,
    now: Timestamp,
) -> (DeploymentStatus, Option<Timestamp>) {
    let new = if let NewSet::Found { set, .. } = new_set { Some(set) } else { None };
    let sets = || new.into_iter().chain(old.iter().map(Arc::as_ref));
    let sum = |of: fn(&ReplicaSet) -> i32| saturated(sets().map(|set| i64::from(of(set))).sum());
    let available = sum(|set| set.status.available_replicas);
    let mut status = DeploymentStatus {
        observed_generation: deployment.meta.generation,
        replicas: sum(|set| set.status.replicas),
        updated_replicas: new.map_or(0, |set| set.status.replicas),
        ready_replicas: sum(|set| set.status.ready_replicas),
        available_replicas: available,
        unavailable_replicas: (sum(|set| set.spec.replicas) - available).max(0),
        ..deployment.status.clone()
    };

    let (holds, reason, message) = match available >= deployment.spec.fewest() {
        true => (true, "MinimumReplicasAvailable", "Deployment has minimum availability."),
        false => {
            (false, "MinimumReplicasUnavailable", "Deployment does not have minimum availability.")
        }
    };
    status.conditions.set(condition("Available", holds, reason, message, now));
    match sets().find_map(|set| set.status.conditions.holding(REPLICA_FAILURE)) {
        Some(it) => {
            _ = status.conditions.set(condition(
                REPLICA_FAILURE,
                true,
                &it.reason,
                &it.message,
                now,
            ))
        }
        None => status.conditions.remove(REPLICA_FAILURE),
    }
    match deployment.spec.progress_deadline() {
        Some(_) => progress(deployment, &status, new_set, now)
            .into_iter()
            .for_each(|it| status.conditions.replace(it)),
        None => status.conditions.remove(PROGRESSING),
    }
    let deadline = deadline(deployment, &status);
    (status, deadline)
}

pub(super) fn condition(
    type_: &str,
    holds: bool,
    reason: &str,
    message: &str,
    now: Timestamp,
) -> Condition {
    Condition { last_update_time: Some(now), ..Condition::new(type_, holds, reason, message, now) }
}

pub(super) fn is_complete(deployment: &Deployment, status: &DeploymentStatus) -> bool {
    [status.replicas, status.updated_replicas, status.available_replicas]
        == [deployment.spec.replicas; 3]
}

/// The new `Progressing` condition, if there is news.
fn progress(
    deployment: &Deployment,
    status: &DeploymentStatus,
    new_set: NewSet<'_>,
    now: Timestamp,
) -> Option<Condition> {
    let last = status.conditions.get(PROGRESSING).map_or("", |condition| &condition.reason);
    let say =
        |holds, reason, message: String| Some(condition(PROGRESSING, holds, reason, &message, now));
    let unknown = |reason, message: &str| {
        say(false, reason, message.to_owned())
            .map(|it| Condition { status: "Unknown".into(), ..it })
    };
    let subject = match new_set {
        NewSet::Found { set, .. } => format!("ReplicaSet {:?}", set.meta.name()),
        _ => format!("Deployment {:?}", deployment.meta.name()),
    };
    let is_found = matches!(new_set, NewSet::Found { .. });
    match new_set {
        _ if deployment.spec.paused && matches!(last, PAUSED | TIMED_OUT) => None,
        _ if deployment.spec.paused => unknown(PAUSED, "Deployment is paused"),
        NewSet::Created(name) => {
            say(true, "NewReplicaSetCreated", format!("Created new replica set {name:?}"))
        }
        NewSet::Found { set, is_promoted } if is_promoted || last.is_empty() => {
            say(true, "FoundNewReplicaSet", format!("Found new replica set {:?}", set.meta.name()))
        }
        _ if last == PAUSED => unknown("DeploymentResumed", "Deployment is resumed"),
        // Scaling, or losing a pod, after a rollout is not a rollout.
        _ if last == ROLLED_OUT && status.replicas == status.updated_replicas => None,
        _ if is_found && is_complete(deployment, status) => {
            say(true, ROLLED_OUT, format!("{subject} has successfully progressed."))
        }
        _ if has_progressed(&deployment.status, status) => {
            say(true, "ReplicaSetUpdated", format!("{subject} is progressing."))
        }
        _ if deadline(deployment, status).is_some_and(|it| it <= now) => {
            say(false, TIMED_OUT, format!("{subject} has timed out progressing."))
        }
        _ => None,
    }
}

fn has_progressed(before: &DeploymentStatus, after: &DeploymentStatus) -> bool {
    after.updated_replicas > before.updated_replicas
        || after.replicas - after.updated_replicas < before.replicas - before.updated_replicas
        || after.ready_replicas > before.ready_replicas
        || after.available_replicas > before.available_replicas
}

fn deadline(deployment: &Deployment, status: &DeploymentStatus) -> Option<Timestamp> {
    let last = status.conditions.get(PROGRESSING)?;
    let is_under_way = !matches!(&*last.reason, PAUSED | ROLLED_OUT | TIMED_OUT);
    Some(after(last.last_update_time?, deployment.spec.progress_deadline()?))
        .filter(|_| is_under_way)
}
