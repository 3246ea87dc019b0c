//! The rules of volumes and claims that a table cannot say.

use steadyloop_types::Amount;

use super::Site;
use crate::model::Value;
use crate::rules::Field;

/// The fields of `new` or `old` that differ between them.
fn changed_fields<'a>(new: &'a Value, old: &'a Value) -> impl Iterator<Item = &'a str> {
    let names = new.entries().chain(old.entries()).map(|(name, _)| name.as_str());
    names.filter(|name| new[name] != old[name])
}

pub(super) fn volume_source_update(spec: Field, site: &Site) {
    let (mut new, old) = (spec.value.clone(), &site.scope.old["spec"]);
    // A driver may be given its secret for expansion later.
    if let Some(csi) =
        new.get_mut("csi").filter(|_| old.at("csi.controllerExpandSecretRef").is_null())
    {
        csi.remove("controllerExpandSecretRef");
    }
    let is_source = |name: &str| {
        (new[name].is_object() || old[name].is_object())
            && !matches!(name, "capacity" | "claimRef" | "nodeAffinity")
    };
    if changed_fields(&new, old).any(is_source) {
        let why = "spec.persistentvolumesource is immutable after creation";
        spec.field("persistentvolumesource").forbidden(why);
    }
}

pub(super) fn same_data_source(source: Field, site: &Site) {
    let reference = &site.scope.this["dataSourceRef"];
    let is_same =
        ["apiGroup", "kind", "name"].iter().all(|name| source.value[name] == reference[name]);
    source.must(is_same, "must match dataSourceRef");
}

/// A real server leaves `requests` out of this field's path.
pub(super) fn claim_size(resources: Field, _: &Site) {
    let size = resources.entry("storage");
    let size = size.holding(resources.at("requests.storage"));
    if size.required() {
        size.must(size.amount() > Amount::ZERO, "must be greater than zero");
    }
}

pub(super) fn claim_update(spec: Field, site: &Site) {
    let (old, before) = (site.scope.old, &site.scope.old["spec"]);
    let bound = old["status"]["phase"] == "Bound";
    let may_change = |name: &str| match name {
        "volumeName" | "storageClassName" => before[name].is_null(),
        "volumeAttributesClassName" => bound,
        "resources" => {
            let [new, old] = [spec.value, before].map(|spec| &spec["resources"]);
            bound
                && new["limits"] == old["limits"]
                && changed_fields(&new["requests"], &old["requests"]).all(|name| name == "storage")
        }
        _ => false,
    };
    if !changed_fields(spec.value, before).all(may_change) {
        spec.forbidden(
            "spec is immutable after creation except resources.requests and \
             volumeAttributesClassName for bound claims",
        );
    }
    let size = spec.field("resources.requests.storage");
    let shrinks = size.amount() < before.at("resources.requests.storage").amount();
    if shrinks && size.amount() <= old.at("status.capacity.storage").amount() {
        size.forbidden("field can not be less than status.capacity");
    }
}
