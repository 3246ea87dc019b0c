//! ReplicationControllers and ReplicaSets: no pod too many is ever made, and the status is true.

use std::collections::BTreeMap;

use steadyloop_sim::{Verdict, ensure};

use super::Rules;
use super::world::{Object, World, Write, count};

const RESOURCES: [&str; 2] = ["replicationcontrollers", "replicasets.apps"];

#[derive(Default)]
pub(super) struct Replicas {
    by_uid: BTreeMap<String, History>,
}

struct History {
    set: Object,
    /// The most that it has asked for since the generation that its controller last reported.
    most: usize,
}

impl Rules for Replicas {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        if RESOURCES.contains(&write.resource.as_str()) {
            let (set, wanted) = (write.object.clone(), count(&write.object["spec"]["replicas"]));
            let is_seen = set["status"]["observedGeneration"] == set["metadata"]["generation"];
            let earlier = self.by_uid.get(set.uid()).filter(|_| !is_seen);
            let most = earlier.map_or(wanted, |earlier| earlier.most.max(wanted));
            self.by_uid.insert(set.uid().to_owned(), History { set, most });
        }
        let owner = write.owner_of_new_pod().and_then(|uid| self.by_uid.get(uid));
        if let Some(History { set, most }) = owner {
            let active = world.pods_of(set.uid()).filter(|pod| pod.is_active()).count();
            ensure!(active <= *most, "{set} asks for {most} pods, and was given number {active}");
        }
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        let sets = RESOURCES.iter().flat_map(|resource| world.all(resource));
        for set in sets.filter(|set| !set.is_terminating()) {
            let (wanted, status) = (count(&set["spec"]["replicas"]), &set["status"]);
            let active = world.pods_of(set.uid()).filter(|pod| pod.is_active()).count();
            let ready = world.pods_of(set.uid()).filter(|pod| pod.is_ready()).count();
            ensure!(active == wanted, "{set} asks for {wanted} pods, and has {active}");
            ensure!(
                (count(&status["replicas"]), count(&status["readyReplicas"])) == (active, ready),
                "{set} has {active} pods, {ready} of them ready, but its status is {status}"
            );
        }
        Ok(())
    }
}
