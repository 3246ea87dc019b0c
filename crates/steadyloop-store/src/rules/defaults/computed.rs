//! The defaults that the table cannot say. Each function gets an object, and the name of a field.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use hashbrown::HashSet;
use steadyloop_types::Amount;

use crate::model::{Value, edit_containers, json};

pub(super) fn named(name: &str) -> fn(&mut Value, &str) {
    match name {
        "pull-policy" => pull_policy,
        "round-up" => round_up,
        "pod-containers" => pod_containers,
        "pod-addresses" => |status, _| {
            let first = status.get("podIP").map(|address| json!({ "ip": address }));
            lead_list(status, "podIPs", first);
            status.set("podIP", status.at("podIPs")[0]["ip"].clone());
        },
        "pod-networks" => |spec, _| {
            let first = spec.get("podCIDR").cloned();
            lead_list(spec, "podCIDRs", first);
            spec.set("podCIDR", spec.at("podCIDRs")[0].clone());
        },
        "data-sources" => data_sources,
        "drop-image-volumes" => drop_image_volumes,
        "string-data" => string_data,
        "definition-names" => definition_names,
        _ => panic!("the table of defaults calls the unknown function {name:?}"),
    }
}

/// An image with no tag and no digest means `latest`, which moves.
fn pull_policy(container: &mut Value, _: &str) {
    let image = container.at("image").text();
    let (name, digest) = image.split_once('@').unwrap_or((image, ""));
    let (repository, tag) = (name.rsplit_once(':').filter(|(_, tag)| !tag.contains('/')))
        .unwrap_or((name, if digest.is_empty() { "latest" } else { "" }));
    let moves = tag == "latest" && is_repository(repository);
    container.set_default("imagePullPolicy", if moves { "Always" } else { "IfNotPresent" });
}

fn is_repository(name: &str) -> bool {
    let is_registry = |first: &str| first.contains(['.', ':']) && !first.starts_with('.');
    let path = name.split_once('/').filter(|(first, _)| is_registry(first));
    let is_end = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_component = |part: &str| {
        part.starts_with(is_end)
            && part.ends_with(is_end)
            && part.chars().all(|c| is_end(c) || "._-".contains(c))
    };
    // Sixty-four hexadecimal digits are an image's ID.
    let is_id = name.len() == 64 && name.bytes().all(|byte| byte.is_ascii_hexdigit());
    !is_id && name.len() <= 247 && path.map_or(name, |(_, path)| path).split('/').all(is_component)
}

/// A list of resources counts in thousandths.
fn round_up(owner: &mut Value, field: &str) {
    let is_finer = |amount: &Value| amount.text().ends_with(['u', 'n']);
    if owner.at(field).entries().any(|(_, amount)| is_finer(amount)) {
        for (_, amount) in owner[field].entries_mut().filter(|(_, amount)| is_finer(amount)) {
            *amount = Amount::from_millis(amount.amount().millis()).to_string().into();
        }
    }
}

/// A pod's containers get two defaults that a template's do not.
fn pod_containers(pod: &mut Value, spec: &str) {
    let host_network = pod.at(spec)["hostNetwork"].is_true();
    edit_containers(&mut pod[spec], |container| {
        let limits = container.at("resources.limits").clone();
        container["resources"].fill_map("requests", &limits);
        for port in container.items_in("ports").iter_mut().filter(|_| host_network) {
            port.set_default("hostPort", port.at("containerPort").clone());
        }
    });
}

/// The feature is off, so these volumes go, and their mounts with them.
fn drop_image_volumes(spec: &mut Value, volumes: &str) {
    let images = spec.at(volumes).items().iter().filter(|volume| volume.get("image").is_some());
    let names: HashSet<Value> = images.map(|volume| volume["name"].clone()).collect();
    spec.retain_in(volumes, |volume| volume.get("image").is_none());
    edit_containers(spec, |container| {
        container.retain_in("volumeMounts", |mount| !names.contains(&mount["name"]));
    });
}

/// A list that succeeded a single field starts with that field's value. Where they differ, the
/// field wins, because an older client knows only that.
fn lead_list(owner: &mut Value, list: &str, first: Option<Value>) {
    if let Some(first) = first.filter(|first| owner.at(list)[0] != *first) {
        owner.set(list, vec![first]);
    }
}

/// A claim's two sources mirror each other. The older field alone can name only two kinds.
fn data_sources(claim: &mut Value, spec: &str) {
    let spec = &mut claim[spec];
    let source = spec.at("dataSource").clone();
    let is_known = matches!(
        (source["apiGroup"].text(), source["kind"].text()),
        ("", "PersistentVolumeClaim") | ("snapshot.storage.k8s.io", "VolumeSnapshot")
    );
    match spec.get("dataSourceRef").cloned() {
        Some(mut reference) => {
            reference.remove("namespace");
            spec.set_default("dataSource", reference);
        }
        None if is_known => spec.set("dataSourceRef", source),
        None => drop(spec.remove("dataSource")),
    }
}

fn string_data(secret: &mut Value, field: &str) {
    let texts = secret.remove(field).unwrap_or_default();
    let encoded = |text: &Value| Some(STANDARD.encode(text.text()).into());
    secret["data"] =
        secret["data"].edited(texts.entries().map(|(key, text)| (key.clone(), encoded(text))));
}

fn definition_names(names: &mut Value, field: &str) {
    let kind = names.at(field).text().to_owned();
    names.set_default("singular", kind.to_lowercase());
    names.set_default("listKind", kind + "List");
}
