//! Volumes: one claim and one writing node for each, and attachments that end up where pods are.

use std::collections::BTreeSet;

use steadyloop_sim::{Verdict, ensure};

use super::Rules;
use super::world::{Object, World, Write, items, text};

const ATTACHMENTS: &str = "volumeattachments.storage.k8s.io";

pub(super) struct Attachments;

fn volume_of(attachment: &Object) -> &str {
    text(&attachment["spec"]["source"]["persistentVolumeName"])
}

impl Rules for Attachments {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let attachment = &write.object;
        let volume = world.get("persistentvolumes", "", volume_of(attachment));
        let Some(volume) = volume.filter(|_| write.resource == ATTACHMENTS) else { return Ok(()) };
        let is_shared =
            items(&volume["spec"]["accessModes"]).iter().any(|it| text(it).ends_with("Many"));
        let nodes = world.all(ATTACHMENTS).filter(|it| volume_of(it) == volume.name()).count();
        ensure!(is_shared || nodes <= 1, "{volume} is attached to {nodes} nodes");
        if let Some(node) = world.get("nodes", "", text(&attachment["spec"]["nodeName"])) {
            let handle = format!("^{}", text(&volume["spec"]["csi"]["volumeHandle"]));
            let is_listed = items(&node["status"]["volumesAttached"])
                .iter()
                .any(|it| text(&it["name"]).ends_with(&handle));
            ensure!(
                !write.is_deletion || !is_listed,
                "{volume} was detached while {node} could mount it"
            );
        }
        Ok(())
    }

    fn at_rest(&self, world: &World) -> Verdict {
        let mut needed = BTreeSet::new();
        for pod in world.all("pods").filter(|pod| pod.is_active()) {
            for volume in items(&pod["spec"]["volumes"]) {
                let claim = world.get(
                    "persistentvolumeclaims",
                    pod.namespace(),
                    text(&volume["persistentVolumeClaim"]["claimName"]),
                );
                needed.extend(
                    claim.map(|it| {
                        (text(&it["spec"]["volumeName"]), text(&pod["spec"]["nodeName"]))
                    }),
                );
            }
        }
        for attachment in world.all(ATTACHMENTS) {
            let is_needed =
                needed.contains(&(volume_of(attachment), text(&attachment["spec"]["nodeName"])));
            ensure!(is_needed, "no pod needs {attachment}");
        }
        Ok(())
    }
}

pub(super) struct Claims;

impl Rules for Claims {
    fn after_write(&mut self, write: &Write, world: &World) -> Verdict {
        let claim = &write.object;
        if write.resource == "persistentvolumeclaims"
            && claim.phase() == "Bound"
            && !write.is_deletion
        {
            let volume = world.get("persistentvolumes", "", text(&claim["spec"]["volumeName"]));
            let is_its_own = volume.is_none_or(|it| it["spec"]["claimRef"]["uid"] == claim.uid());
            ensure!(is_its_own, "{claim} is bound to another claim's volume");
        }
        Ok(())
    }
}
