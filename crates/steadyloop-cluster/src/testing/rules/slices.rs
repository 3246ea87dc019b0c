//! EndpointSlices: none is too large, and together they end up with each ready pod once.

use steadyloop_sim::{Verdict, ensure};

use super::Rules;
use super::endpoints::{address_of, is_judged, is_selected};
use super::world::{World, Write, items, text};

const SLICES: &str = "endpointslices.discovery.k8s.io";

pub(super) struct Slices;

impl Rules for Slices {
    fn after_write(&mut self, write: &Write, _: &World) -> Verdict {
        let (slice, size) = (&write.object, items(&write.object["endpoints"]).len());
        let is_managed = write.resource == SLICES && slice.controller_uid().is_some();
        ensure!(!is_managed || size <= 100, "{slice} has {size} endpoints");
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        for service in world.all("services").filter(|service| is_judged(service)) {
            let slices = world.all(SLICES).filter(|it| it.controller_uid() == Some(service.uid()));
            let ready = slices
                .flat_map(|it| items(&it["endpoints"]))
                .filter(|it| it["conditions"]["ready"].is_true());
            let mut listed: Vec<_> = ready.map(|it| text(&it["addresses"][0])).collect();
            // A pod that lacks a named port is listed too, in a slice without that port.
            let is_chosen = |pod: &&_| is_selected(pod, service);
            let mut pods: Vec<_> = world
                .all("pods")
                .filter(|pod| pod.is_ready())
                .filter(is_chosen)
                .map(address_of)
                .collect();
            listed.sort_unstable();
            pods.sort_unstable();
            ensure!(
                listed == pods,
                "the slices of {service} list {listed:?}, but {pods:?} are ready"
            );
        }
        Ok(())
    }
}
