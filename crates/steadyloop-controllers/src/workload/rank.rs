//! Which pods to give up first.

use std::cmp::Reverse;
use std::sync::Arc;

use crate::pod::{DELETION_COST, Phase, Pod};

/// What only a pod's workload knows of it.
#[derive(Default)]
pub(crate) struct Standing {
    /// A rollout counts on pods that are not available going first.
    pub(crate) is_available: bool,
    /// How many pods of the workload are on its node.
    pub(crate) neighbours: usize,
}

/// The `count` pods whose loss costs least.
pub(crate) fn least_valuable(
    mut pods: Vec<Arc<Pod>>,
    count: usize,
    standing: impl Fn(&Pod) -> Standing,
) -> Vec<Arc<Pod>> {
    if count == 0 {
        return Vec::new();
    }
    pods.sort_by_cached_key(|pod| value(pod, standing(pod)));
    pods.truncate(count);
    pods
}

fn value(pod: &Pod, standing: Standing) -> impl Ord + use<> {
    let progress = match pod.status.phase {
        Phase::Running => 2,
        Phase::Unknown => 1,
        _ => 0,
    };
    let cost = pod.meta.annotations.get(DELETION_COST).and_then(|cost| cost.parse::<i32>().ok());
    let restarts = pod.status.containers().map(|container| container.restart_count).max();
    (
        pod.node().is_some(),
        progress,
        pod.is_ready(),
        standing.is_available,
        cost.unwrap_or(0),
        Reverse(standing.neighbours),
        pod.ready_since().map(Reverse),
        Reverse(restarts.unwrap_or(0)),
        Reverse(pod.meta.created),
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::pod::sample::pod;

    #[test]
    fn the_least_valuable_pod_goes_first() {
        let running = |name| pod(name).on("a").phase("Running");
        let restarted = json!({"status": {"containerStatuses": [{"restartCount": 3}]}});
        let pods = [
            pod("unbound"),
            pod("pending").on("a"),
            pod("unknown").on("a").phase("Unknown"),
            running("unready"),
            running("warming").ready(10),
            running("cheap").ready(10).annotation(DELETION_COST, "-1"),
            running("crowded").ready(10),
            running("lately-ready").ready(20),
            running("restarted").ready(10).and(restarted),
            running("young").ready(10).created(5),
            running("old").ready(10),
            running("dear").ready(30).annotation(DELETION_COST, "1"),
        ]
        .map(|pod| pod.build());
        let reversed = pods.iter().rev().cloned().collect();
        let ranked = least_valuable(reversed, pods.len(), |pod| Standing {
            is_available: pod.meta.name() != "warming",
            neighbours: usize::from(pod.meta.name() == "crowded"),
        });
        let names = |pods: &[Arc<Pod>]| Vec::from_iter(pods.iter().map(|pod| pod.meta.key.clone()));
        assert_eq!(names(&ranked), names(&pods));
    }
}
