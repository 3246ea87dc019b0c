//! StatefulSets: pods start in order and after their claims, and end at the right revision.

use std::collections::BTreeSet;

use steadyloop_sim::{Verdict, ensure};

use super::Rules;
use super::world::{Object, World, Write, count, items, text};

#[derive(Default)]
pub(super) struct Order {
    /// The owner's UID and the name of each pod that has been ready.
    have_been_ready: BTreeSet<(String, String)>,
}

impl Rules for Order {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let pod = &write.object;
        let owner =
            world.all("statefulsets.apps").find(|set| Some(set.uid()) == pod.controller_uid());
        let Some(set) = owner.filter(|_| write.resource == "pods") else { return Ok(()) };
        if pod.is_ready() {
            self.have_been_ready.insert((set.uid().to_owned(), pod.name().to_owned()));
        }
        if write.before.is_some() {
            return Ok(());
        }
        for template in items(&set["spec"]["volumeClaimTemplates"]) {
            let claim = format!("{}-{}", text(&template["metadata"]["name"]), pod.name());
            ensure!(
                world.get("persistentvolumeclaims", pod.namespace(), &claim).is_some(),
                "{pod} was made before its claim {claim}"
            );
        }
        if set["spec"]["podManagementPolicy"] != "Parallel" && rank(set, pod) > 0 {
            let before = format!("{}-{}", set.name(), ordinal(pod) - 1);
            ensure!(
                self.have_been_ready.contains(&(set.uid().to_owned(), before.clone())),
                "{pod} was made before {before} was ready"
            );
        }
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        for set in world.all("statefulsets.apps").filter(|set| !set.is_terminating()) {
            let (pods, wanted) =
                (world.pods_of(set.uid()).count(), count(&set["spec"]["replicas"]));
            ensure!(pods == wanted, "{set} asks for {wanted} pods, and has {pods}");
            let strategy = &set["spec"]["updateStrategy"];
            let partition = count(&strategy["rollingUpdate"]["partition"]);
            for pod in world.pods_of(set.uid()).filter(|pod| rank(set, pod) >= partition) {
                let is_updated = pod["metadata"]["labels"]["controller-revision-hash"]
                    == set["status"]["updateRevision"];
                ensure!(
                    is_updated || strategy["type"] == "OnDelete",
                    "{pod} rests at an old revision"
                );
            }
        }
        Ok(())
    }
}

fn ordinal(pod: &Object) -> usize {
    pod.name().rsplit('-').next().and_then(|digits| digits.parse().ok()).unwrap_or(0)
}

/// How many of the set's pods come before this one.
fn rank(set: &Object, pod: &Object) -> usize {
    ordinal(pod).saturating_sub(count(&set["spec"]["ordinals"]["start"]))
}
