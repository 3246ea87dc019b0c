//! The rules of workloads that a table cannot say.

use super::Site;
use crate::model::selector_in;
use crate::rules::Field;

/// Called for a workload's selector and for its template, since either may have changed.
pub(super) fn selects_template(field: Field, site: &Site) {
    let this = site.scope.this;
    let spec = this.get("spec").unwrap_or(this);
    let Some(Ok(selector)) = spec.get("selector").map(selector_in) else { return };
    if field.is_same(&spec["selector"]) {
        field.must(!selector.is_empty() || this.get("spec").is_some(), "empty selector is invalid");
    } else {
        let labels = field.field("metadata.labels");
        let matches = selector.matches_with(|key| labels.value[key].as_str());
        labels.must(matches, "`selector` does not match template `labels`");
    }
}

pub(super) fn stateful_set_update(spec: Field, site: &Site) {
    let fixed = ["selector", "serviceName", "podManagementPolicy", "volumeClaimTemplates"];
    if fixed.into_iter().any(|name| *spec.at(name) != site.scope.old["spec"][name]) {
        spec.forbidden(
            "updates to statefulset spec for fields other than 'replicas', 'ordinals', 'template', \
             'updateStrategy', 'revisionHistoryLimit', 'persistentVolumeClaimRetentionPolicy' and \
             'minReadySeconds' are forbidden",
        );
    }
}

/// An absent count is 0, which a table's comparisons would pass over.
pub(super) fn replica_counts(status: Field, _: &Site) {
    for (part, whole) in [
        ("fullyLabeledReplicas", "replicas"),
        ("updatedReplicas", "replicas"),
        ("currentReplicas", "replicas"),
        ("readyReplicas", "replicas"),
        ("availableReplicas", "readyReplicas"),
    ] {
        let fits = status.at(part).int() <= status.at(whole).int();
        status.field(part).must(fits, format_args!("cannot be greater than status.{whole}"));
    }
}
