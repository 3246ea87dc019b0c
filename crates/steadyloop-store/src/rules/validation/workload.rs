//! The kinds that keep pods running.

use std::collections::BTreeSet;

use super::{count_or_percent, metadata, pod};
use crate::model::{Value, json};
use crate::rules::Field;

pub(super) fn spec(kind: &str, spec: Field) {
    for count in ["replicas", "minReadySeconds", "revisionHistoryLimit", "ordinals.start"] {
        spec.field(count).not_negative();
    }
    selects_own_template(spec);
    if kind == "StatefulSet" {
        template_with_claims(spec);
    } else if spec.field("template").required() {
        pod::template(spec.field("template"));
    }
    spec.field("template.spec.restartPolicy").one_of(&["Always"]);
    let deadline = spec.field("template.spec.activeDeadlineSeconds");
    if deadline.is_set() {
        deadline.forbidden(format_args!("a {kind}'s pods cannot have a deadline"));
    }
    match kind {
        "Deployment" => {
            rolling_update(spec.field("strategy"));
            let deadline = spec.field("progressDeadlineSeconds");
            let longer = deadline.int() > spec.field("minReadySeconds").int();
            deadline.must(longer, "must be greater than minReadySeconds");
        }
        "DaemonSet" if spec.at("updateStrategy.type") == "RollingUpdate" => {
            rolling_update(spec.field("updateStrategy"));
        }
        "StatefulSet" => spec.field("updateStrategy.rollingUpdate.partition").not_negative(),
        _ => {}
    }
}

/// A StatefulSet's containers may also mount the volumes that its claim templates will make.
fn template_with_claims(spec: Field) {
    let mut template = spec.at("template").clone();
    let volumes = spec.at("template.spec.volumes").items().iter();
    let mut names: BTreeSet<_> = volumes.map(|volume| volume["name"].text()).collect();
    let claims = spec.at("volumeClaimTemplates").items().iter();
    let added = claims.map(|claim| claim["metadata"]["name"].text()).filter(|it| names.insert(it));
    let own = spec.at("template.spec.volumes").items().iter().cloned();
    template["spec"]["volumes"] = own.chain(added.map(|name| json!({ "name": name }))).collect();
    pod::template(spec.field("template").holding(&template));
}

pub(super) fn selects_own_template(spec: Field) {
    let field = spec.field("selector");
    let Some(selector) = field.required().then(|| metadata::selector(field)).flatten() else {
        return;
    };
    field.must(!selector.is_empty(), "an empty selector would select every pod");
    let labels = spec.field("template.metadata.labels");
    let matches = selector.matches_with(|key| labels.value[key].as_str());
    labels.must(matches, "`selector` does not match template `labels`");
}

fn rolling_update(strategy: Field) {
    let rolling = strategy.field("rollingUpdate");
    if strategy.at("type") != "RollingUpdate" {
        if rolling.is_set() {
            rolling.forbidden("may be specified only when `type` is RollingUpdate");
        }
        return;
    }
    let unavailable = rolling.field("maxUnavailable");
    let (surge, down) =
        (count_or_percent(rolling.field("maxSurge")), count_or_percent(unavailable));
    unavailable.must(surge != 0 || down != 0, "may not be 0 when `maxSurge` is 0");
    unavailable
        .must(unavailable.as_str().is_none() || down <= 100, "must not be greater than 100%");
}

pub(super) fn stateful_set_change(spec: Field, old: &Value) {
    let fixed = ["selector", "serviceName", "podManagementPolicy", "volumeClaimTemplates"];
    for name in fixed.into_iter().filter(|name| *spec.at(name) != old[name]) {
        spec.forbidden(format_args!("a StatefulSet's {name} cannot be changed"));
    }
}

pub(super) fn status(status: Field) {
    status.entries().for_each(|(name, _)| status.field(name).not_negative());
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

pub(super) fn disruption_budget(spec: Field) {
    let bounds = ["minAvailable", "maxUnavailable"].map(|name| spec.field(name));
    spec.must(
        !bounds.iter().all(Field::is_set),
        "minAvailable and maxUnavailable cannot both be set",
    );
    for bound in bounds {
        count_or_percent(bound);
    }
    metadata::selector(spec.field("selector"));
}

pub(super) fn autoscaler(spec: Field) {
    spec.field("scaleTargetRef.kind").required();
    spec.field("scaleTargetRef.name").required();
    let most = spec.field("maxReplicas");
    let least = spec.at("minReplicas").int().max(1);
    most.must(most.int() >= least, "must be greater than 0, and at least `minReplicas`");
}
