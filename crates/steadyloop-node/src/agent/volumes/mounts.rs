//! Mounts, as links in a container's folder: `/etc/app` becomes `FOLDER/etc/app`.

use std::os::unix::fs::symlink;
use std::path::Path;
use std::{fs, io};

use k8s_openapi::api::core::v1::{Container, Pod, VolumeMount};

use super::{is_plain, volumes_of};
use crate::agent::folders::{NodeFolder, create_private, inside};

/// `expand` resolves the variables in a `subPathExpr`.
pub(in crate::agent) fn link_mounts(
    node: &NodeFolder,
    pod: &Pod,
    container: &Container,
    root: &Path,
    expand: impl Fn(&str) -> String,
) -> Result<(), String> {
    let uid = pod.metadata.uid.as_deref().unwrap_or_default();
    let mut mounts: Vec<_> = container.volume_mounts.iter().flatten().collect();
    mounts.sort_by_key(|mount| mount.mount_path.len());
    for VolumeMount { name, mount_path, sub_path, sub_path_expr, .. } in mounts {
        let mount = || {
            let volume = volumes_of(pod).find(|volume| volume.name == *name);
            let volume = volume.ok_or_else(|| io::Error::other("the pod has no such volume"))?;
            let folder = node.in_pod(uid, "volumes", name)?;
            if is_plain(volume) {
                create_private(&folder)?;
            }
            let part = sub_path.clone().or(sub_path_expr.as_deref().map(&expand));
            link(&folder, &part.unwrap_or_default(), root, mount_path)
        };
        mount().map_err(|error| format!("cannot mount {name} at {mount_path}: {error}"))?;
    }
    Ok(())
}

fn link(volume: &Path, sub_path: &str, root: &Path, mount_path: &str) -> io::Result<()> {
    let place = inside(root, mount_path.trim_start_matches('/'))?;
    let parent = place.parent().unwrap_or(root);
    if passes_a_link(root, parent) {
        return Err(io::Error::other("the process runtime cannot put one mount inside another"));
    }
    let target = if sub_path.is_empty() { volume.into() } else { inside(volume, sub_path)? };
    if passes_a_link(volume, &target) {
        return Err(io::Error::other(format!("subPath {sub_path:?} leads through a link")));
    }
    if !target.exists() {
        create_private(&target)?;
    }
    create_private(parent)?;
    if place.is_symlink() {
        fs::remove_file(&place)?;
    }
    symlink(target, place)
}

fn passes_a_link(from: &Path, to: &Path) -> bool {
    to.ancestors().take_while(|step| *step != from).any(Path::is_symlink)
}
