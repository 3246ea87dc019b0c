//! DaemonSets: no node gets a second pod, unless for a surge and from another template.

use steadyloop_sim::{Verdict, ensure};
use steadyloop_types::tree::Value;

use super::Rules;
use super::world::{Object, World, Write, count};

pub(super) struct OnePerNode;

impl Rules for OnePerNode {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let (new, owner) = (&write.object, write.owner_of_new_pod());
        let Some(set) = world.all("daemonsets.apps").find(|set| Some(set.uid()) == owner) else {
            return Ok(());
        };
        let surge = &set["spec"]["updateStrategy"]["rollingUpdate"]["maxSurge"];
        let may_surge = count(surge) > 0 || surge.as_str().is_some_and(|percent| percent != "0%");
        let hash = |pod: &Object| pod["metadata"]["labels"]["controller-revision-hash"].clone();
        for other in
            world.pods_of(set.uid()).filter(|pod| pod.is_active() && pod.uid() != new.uid())
        {
            let is_surge = may_surge && hash(other) != hash(new);
            ensure!(
                is_surge || target(other) != target(new),
                "{new} was made for the node of {other}"
            );
        }
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        for set in world.all("daemonsets.apps").filter(|set| !set.is_terminating()) {
            let (pods, status) =
                (world.pods_of(set.uid()).filter(|pod| pod.is_active()).count(), &set["status"]);
            let expected =
                count(&status["desiredNumberScheduled"]) + count(&status["numberMisscheduled"]);
            ensure!(pods == expected, "{set} has {pods} pods, but its status is {status}");
        }
        Ok(())
    }
}

fn target(pod: &Object) -> &Value {
    let required =
        &pod["spec"]["affinity"]["nodeAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    &required["nodeSelectorTerms"][0]["matchFields"][0]["values"][0]
}
