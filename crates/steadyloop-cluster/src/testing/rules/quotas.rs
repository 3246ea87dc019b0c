//! ResourceQuotas: the count of pods ends up true.

use steadyloop_sim::{Verdict, ensure};

use super::Rules;
use super::world::{World, text};

pub(super) struct Quotas;

impl Rules for Quotas {
    fn at_rest(&self, world: &World) -> Verdict {
        for quota in world.all("resourcequotas") {
            let spec = &quota["spec"];
            ensure!(quota["status"]["hard"] == spec["hard"], "{quota} does not show its limits");
            if spec["hard"]["pods"].is_null()
                || !spec["scopes"].is_null()
                || !spec["scopeSelector"].is_null()
            {
                continue;
            }
            let pods = world
                .all("pods")
                .filter(|pod| pod.namespace() == quota.namespace() && pod.is_active())
                .count();
            let used = text(&quota["status"]["used"]["pods"]);
            ensure!(
                used.parse() == Ok(steadyloop_kube::Amount::from(pods as i64)),
                "{quota} counts {used} of {pods} pods"
            );
        }
        Ok(())
    }
}
