//! Endpoints: traffic never goes to a pod that was never ready, and ends up at all that are.

use std::collections::BTreeSet;

use steadyloop_sim::{Verdict, ensure};
use steadyloop_types::tree::Value;

use super::Rules;
use super::world::{Object, World, Write, items, text};

#[derive(Default)]
pub(super) struct Addresses {
    /// Each pod that has ever been ready, by its UID, with its address then.
    once_ready: BTreeSet<(String, String)>,
}

impl Rules for Addresses {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let object = &write.object;
        if write.resource == "pods" && object.is_ready() {
            self.once_ready.insert((object.uid().to_owned(), address_of(object).to_owned()));
        }
        if write.resource != "endpoints" || write.is_deletion {
            return Ok(());
        }
        let service = world.get("services", object.namespace(), object.name());
        if service.is_some_and(is_judged) {
            for address in ready_addresses(object) {
                let (uid, ip) = (text(&address["targetRef"]["uid"]), text(&address["ip"]));
                let was_ready = self.once_ready.contains(&(uid.to_owned(), ip.to_owned()));
                ensure!(was_ready, "{object} lists {ip}, whose pod was never ready there");
            }
        }
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        for service in world.all("services").filter(|service| is_judged(service)) {
            let Some(endpoints) = world.get("endpoints", service.namespace(), service.name())
            else {
                return Err(format!("{service} has no Endpoints").into());
            };
            let listed: BTreeSet<&str> =
                ready_addresses(endpoints).map(|address| text(&address["ip"])).collect();
            let pods = world.all("pods").filter(|pod| pod.is_ready() && serves(pod, service));
            let ready: BTreeSet<&str> = pods.map(address_of).collect();
            ensure!(listed == ready, "{endpoints} lists {listed:?}, but {ready:?} are ready");
        }
        Ok(())
    }
}

/// Whether its Endpoints should hold just its ready pods.
pub(super) fn is_judged(service: &Object) -> bool {
    let spec = &service["spec"];
    !spec["selector"].fields().is_empty()
        && spec["type"] != "ExternalName"
        && !spec["publishNotReadyAddresses"].is_true()
}

pub(super) fn is_selected(pod: &Object, service: &Object) -> bool {
    let mut selector = service["spec"]["selector"].entries();
    pod.namespace() == service.namespace()
        && selector.all(|(label, value)| pod["metadata"]["labels"][label] == *value)
}

fn serves(pod: &Object, service: &Object) -> bool {
    let has_port = |port: &Value| {
        let mut offered =
            items(&pod["spec"]["containers"]).iter().flat_map(|it| items(&it["ports"]));
        port["targetPort"].as_str().is_none() || offered.any(|it| it["name"] == port["targetPort"])
    };
    let ports = items(&service["spec"]["ports"]);
    is_selected(pod, service) && (ports.is_empty() || ports.iter().any(has_port))
}

fn ready_addresses(endpoints: &Object) -> impl Iterator<Item = &Value> {
    items(&endpoints["subsets"]).iter().flat_map(|subset| items(&subset["addresses"]))
}

pub(super) fn address_of(pod: &Object) -> &str {
    text(&pod["status"]["podIP"])
}
