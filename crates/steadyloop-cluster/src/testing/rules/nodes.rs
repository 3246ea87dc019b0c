//! Node lifecycle, taint eviction and pod collection: only a node in trouble loses its pods.

use std::collections::BTreeSet;

use steadyloop_sim::{Verdict, ensure};

use super::Rules;
use super::world::{World, Write, items, text};

#[derive(Default)]
pub(super) struct Evictions {
    once_tainted: BTreeSet<String>,
}

impl Rules for Evictions {
    fn after_write(&mut self, write: &Write, _: &World) -> Verdict {
        let object = &write.object;
        if items(&object["spec"]["taints"]).iter().any(|taint| taint["effect"] == "NoExecute") {
            self.once_tainted.insert(object.name().to_owned());
        }
        let is_evicted = items(&object["status"]["conditions"])
            .iter()
            .any(|it| it["reason"] == "DeletionByTaintManager");
        let node = text(&object["spec"]["nodeName"]);
        ensure!(
            !is_evicted || self.once_tainted.contains(node),
            "{object} was evicted from {node}, which never had such a taint"
        );
        Ok(())
    }
}

pub(super) struct Taints;

impl Rules for Taints {
    fn at_rest(&self, world: &World) -> Verdict {
        for node in world.all("nodes") {
            let mut keys = items(&node["spec"]["taints"]).iter().map(|taint| text(&taint["key"]));
            let is_shunned = keys.any(|key| {
                matches!(key, "node.kubernetes.io/not-ready" | "node.kubernetes.io/unreachable")
            });
            ensure!(
                is_shunned != node.has_condition("Ready"),
                "the taints of {node} do not follow its readiness"
            );
        }
        Ok(())
    }
}

#[derive(Default)]
pub(super) struct Strays {
    deleted_nodes: BTreeSet<String>,
}

impl Rules for Strays {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let (object, node) = (&write.object, text(&write.object["spec"]["nodeName"]));
        self.deleted_nodes.extend(
            (write.resource == "nodes" && write.is_deletion).then(|| object.name().to_owned()),
        );
        let is_collected = items(&object["status"]["conditions"])
            .iter()
            .any(|it| it["reason"] == "DeletionByPodGC");
        let was_gone = world.get("nodes", "", node).is_none() || self.deleted_nodes.contains(node);
        ensure!(!is_collected || was_gone, "{object} was collected from {node}, which exists");
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        for pod in world.all("pods") {
            let has_node = pod["spec"]["nodeName"]
                .as_str()
                .is_none_or(|node| world.get("nodes", "", node).is_some());
            ensure!(has_node, "{pod} is on a node that is gone");
        }
        Ok(())
    }
}
