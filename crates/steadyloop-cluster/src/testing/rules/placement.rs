//! The scheduler: no binding overfills a node, takes a host port twice or ignores a selector.

use std::collections::BTreeSet;

use steadyloop_kube::Amount;
use steadyloop_sim::{Verdict, ensure};
use steadyloop_types::tree::Value;

use super::Rules;
use super::world::{Object, World, Write, items, text};

pub(super) struct Bindings;

impl Rules for Bindings {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let (pod, name) = (&write.object, text(&write.object["spec"]["nodeName"]));
        let was_unbound = write.before.as_ref().is_some_and(|it| it["spec"]["nodeName"].is_null());
        let Some(node) =
            world.get("nodes", "", name).filter(|_| write.resource == "pods" && was_unbound)
        else {
            return Ok(());
        };
        for (label, value) in pod["spec"]["nodeSelector"].entries() {
            ensure!(
                node["metadata"]["labels"][label] == *value,
                "{pod} is on {node}, which lacks {label}={value}"
            );
        }
        let is_there = |other: &&Object| {
            other["spec"]["nodeName"] == name && !matches!(other.phase(), "Succeeded" | "Failed")
        };
        let containers: Vec<_> = world
            .all("pods")
            .filter(is_there)
            .flat_map(|it| items(&it["spec"]["containers"]))
            .collect();
        for resource in ["cpu", "memory"] {
            let taken: Amount =
                containers.iter().map(|it| amount(&it["resources"]["requests"][resource])).sum();
            let room = amount(&node["status"]["allocatable"][resource]);
            ensure!(taken <= room, "with {pod}, {node} has given {taken} of its {room} {resource}");
        }
        let mut taken = BTreeSet::new();
        for port in containers.iter().flat_map(|it| items(&it["ports"])) {
            let Some(number) = port["hostPort"].as_i64().filter(|number| *number > 0) else {
                continue;
            };
            let is_free = taken.insert((number, text(&port["protocol"]), text(&port["hostIP"])));
            ensure!(is_free, "with {pod}, {node} has given port {number} twice");
        }
        Ok(())
    }
}

fn amount(quantity: &Value) -> Amount {
    text(quantity).parse().unwrap_or_default()
}
