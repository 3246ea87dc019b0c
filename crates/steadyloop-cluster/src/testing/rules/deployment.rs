//! Deployments: a rollout stays in its bounds, and ends with one set that has pods.

use std::collections::BTreeMap;

use steadyloop_sim::{Verdict, ensure};
use steadyloop_types::tree::Value;

use super::Rules;
use super::world::{Object, World, Write, count, text};

const SETS: &str = "replicasets.apps";

#[derive(Default)]
pub(super) struct Bounds {
    /// Each Deployment as it was created, for as long as its replicas and strategy stay the same.
    steady: BTreeMap<String, Object>,
    /// The most ready pods that each set has had.
    peaks: BTreeMap<String, usize>,
}

impl Rules for Bounds {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let object = &write.object;
        match (write.resource.as_str(), &write.before) {
            ("deployments.apps", None) => {
                _ = self.steady.insert(object.uid().to_owned(), object.clone())
            }
            ("deployments.apps", Some(before)) => {
                let differs = |field| before["spec"][field] != object["spec"][field];
                if differs("replicas") || differs("strategy") {
                    self.steady.remove(object.uid());
                }
            }
            (SETS, Some(before)) if replicas(object) < replicas(before) => {
                return self.after_shrinking(object, world);
            }
            ("pods", before) => {
                let Some(set) =
                    world.all(SETS).find(|set| Some(set.uid()) == object.controller_uid())
                else {
                    return Ok(());
                };
                let peak = self.peaks.entry(set.uid().to_owned()).or_default();
                *peak = world.pods_of(set.uid()).filter(|pod| pod.is_ready()).count().max(*peak);
                if before.is_none() {
                    return self.after_new_pod(set, world);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        for deployment in world.all("deployments.apps").filter(|it| !it["spec"]["paused"].is_true())
        {
            let sizes: Vec<_> =
                sets_of(deployment, world).map(replicas).filter(|it| *it > 0).collect();
            let is_whole = sizes.len() <= 1 && sizes.iter().sum::<usize>() == replicas(deployment);
            ensure!(
                is_whole || deployment.is_terminating(),
                "{deployment} rests with sets of {sizes:?}"
            );
        }
        Ok(())
    }
}

impl Bounds {
    fn after_new_pod(&self, set: &Object, world: &World) -> Verdict {
        let Some(deployment) = self.deployment_of(set) else { return Ok(()) };
        let pods = || sets_of(deployment, world).flat_map(|set| world.pods_of(set.uid()));
        let (active, most) = (
            pods().filter(|pod| pod.is_active()).count(),
            replicas(deployment) + surge(deployment),
        );
        ensure!(active <= most, "{deployment} may have {most} pods, and was given number {active}");
        let is_old = |pod: &&Object| {
            pod.controller_uid() != Some(set.uid())
                && !matches!(pod.phase(), "Succeeded" | "Failed")
        };
        match pods().find(is_old).filter(|_| deployment["spec"]["strategy"]["type"] == "Recreate") {
            Some(old) => Err(format!("{deployment} was given a new pod while {old} runs").into()),
            None => Ok(()),
        }
    }

    /// Faults take pods away too, so the new set is credited with the most that it ever had ready.
    fn after_shrinking(&self, shrunk: &Object, world: &World) -> Verdict {
        let rolling =
            self.deployment_of(shrunk).filter(|it| it["spec"]["strategy"]["type"] != "Recreate");
        let Some(deployment) = rolling else { return Ok(()) };
        let unproven = |set: &Object| {
            replicas(set).saturating_sub(self.peaks.get(set.uid()).copied().unwrap_or(0))
        };
        let others = sets_of(deployment, world).filter(|set| set.uid() != shrunk.uid());
        let left = sets_of(deployment, world).map(replicas).sum::<usize>()
            - others.map(unproven).min().unwrap_or(0);
        let unavailable =
            bound(deployment, "maxUnavailable", 0).max(usize::from(surge(deployment) == 0));
        ensure!(
            left + unavailable >= replicas(deployment),
            "shrinking {shrunk} leaves {deployment} {left} pods that can be ready"
        );
        Ok(())
    }

    fn deployment_of(&self, set: &Object) -> Option<&Object> {
        self.steady.get(set.controller_uid()?)
    }
}

fn sets_of<'a>(deployment: &'a Object, world: &'a World) -> impl Iterator<Item = &'a Object> {
    world.all(SETS).filter(|set| set.controller_uid() == Some(deployment.uid()))
}

fn replicas(object: &Object) -> usize {
    count(&object["spec"]["replicas"])
}

fn surge(deployment: &Object) -> usize {
    bound(deployment, "maxSurge", 99)
}

fn bound(deployment: &Object, name: &str, rounding: usize) -> usize {
    let bound: &Value = &deployment["spec"]["strategy"]["rollingUpdate"][name];
    let percent = text(bound).trim_end_matches('%').parse::<usize>();
    percent.map_or(count(bound), |percent| (percent * replicas(deployment) + rounding) / 100)
}
