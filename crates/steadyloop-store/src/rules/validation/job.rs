//! Jobs and CronJobs.

use steadyloop_types::CronRule;

use super::{JOB_UID, pod, workload};
use crate::model::{Value, true_condition};
use crate::rules::Field;

pub(super) fn job(job: Field) {
    let spec = job.field("spec");
    template(spec);
    workload::selects_own_template(spec);
    if !spec.at("manualSelector").is_true() {
        let selector = spec.field("selector");
        let labels = selector.at("matchLabels");
        let generated = labels[JOB_UID] == *job.at("metadata.uid") && labels.entries().count() == 1;
        selector.must(generated, "is generated, unless `manualSelector` is true");
    }
}

/// What a Job shares with a CronJob's template.
fn template(spec: Field) {
    spec.entries().for_each(|(name, _)| spec.field(name).not_negative());
    pod::template(spec.field("template"));
    let restart = spec.field("template.spec.restartPolicy");
    if restart.text() == "Always" {
        restart.missing("a job's pods must have OnFailure or Never");
    } else if spec.field("podFailurePolicy").is_set() {
        restart.must(restart.text() == "Never", "must be Never when there is a podFailurePolicy");
    }
    let (completions, per_index) = (spec.field("completions"), spec.field("backoffLimitPerIndex"));
    if spec.at("completionMode") != "Indexed" {
        for field in [per_index, spec.field("successPolicy")] {
            field.must(!field.is_set(), "requires the Indexed completion mode");
        }
    } else if !completions.is_set() && spec.field("parallelism").is_set() {
        completions.missing("when the completion mode is Indexed");
    }
    if spec.field("maxFailedIndexes").is_set() && !per_index.is_set() {
        per_index.missing("when maxFailedIndexes is specified");
    }
    for rule in spec.field("podFailurePolicy.rules").each() {
        let matchers =
            ["onExitCodes", "onPodConditions"].iter().filter(|it| rule.get(it).is_some());
        rule.must(matchers.count() == 1, "must have one of onExitCodes and onPodConditions");
    }
}

pub(super) fn change(job: Field, old: &Value) {
    let (spec, before) = (job.field("spec"), &old["spec"]);
    let fixed = ["selector", "completionMode", "podFailurePolicy", "successPolicy"];
    spec.immutable(before, &fixed);
    spec.immutable(before, &["backoffLimitPerIndex", "managedBy"]);
    let elastic =
        spec.at("completionMode") == "Indexed" && spec.at("completions") == spec.at("parallelism");
    if !elastic {
        spec.immutable(before, &["completions"]);
    }
    let never_ran = before["suspend"].is_true() && old["status"]["startTime"].is_null();
    let fixed_part = |spec: &Value| {
        let mut template = spec["template"].clone();
        if never_ran {
            template.remove("metadata");
            for field in ["affinity", "nodeSelector", "tolerations", "schedulingGates"] {
                template["spec"].remove(field);
            }
        }
        template
    };
    spec.field("template").must(fixed_part(spec.value) == fixed_part(before), "field is immutable");
}

pub(super) fn status(job: Field, old: &Value) {
    let status = job.field("status");
    status.entries().for_each(|(name, _)| status.field(name).not_negative());
    conditions(job, old);
    for name in ["succeeded", "failed"] {
        // An indexed job that is scaled down forgets the successes past its new end.
        let may_fall = name == "succeeded" && job.at("spec.completionMode") == "Indexed";
        let kept = may_fall || status.at(name).int() >= old["status"][name].int();
        status.field(name).must(kept, "cannot decrease");
    }
    let ready = status.field("ready");
    ready.must(ready.int() <= status.at("active").int(), "cannot be greater than status.active");

    let complete = true_condition(&job, "Complete").is_some();
    let (start, end) = (status.field("startTime"), status.field("completionTime"));
    end.must(end.is_set() == complete, "must be set exactly when the job is Complete");
    end.must(!end.is_set() || end.text() >= start.text(), "must not be before startTime");
    if !old["status"]["completionTime"].is_null() {
        status.immutable(&old["status"], &["completionTime"]);
    }
    if complete || true_condition(&job, "Failed").is_some() {
        finished(job);
    }
}

fn conditions(job: Field, old: &Value) {
    let conditions = job.field("status.conditions");
    let has = |kind| true_condition(&job, kind).is_some();
    for (end, decision) in [("Complete", "SuccessCriteriaMet"), ("Failed", "FailureTarget")] {
        conditions.must(!has(end) || has(decision), format_args!("{end} needs {decision}"));
        for kind in [end, decision] {
            let kept = has(kind) || true_condition(old, kind).is_none();
            conditions.must(kept, format_args!("{kind} cannot be taken back"));
        }
    }
    let both = has("SuccessCriteriaMet") && has("FailureTarget");
    conditions.must(!both, "a job cannot both succeed and fail");
}

fn finished(job: Field) {
    let status = job.field("status");
    let had_nothing_to_start =
        job.at("spec.suspend").is_true() && job.at("spec.completions").as_i64() == Some(0);
    if !status.field("startTime").is_set() && !had_nothing_to_start {
        status.field("startTime").missing("for a finished job");
    }
    for count in ["active", "terminating"].map(|name| status.field(name)) {
        count.must(count.int() == 0, "must be 0 for a finished job");
    }
    let uncounted = status.field("uncountedTerminatedPods");
    uncounted.must(uncounted.entries().count() == 0, "must be empty for a finished job");
}

pub(super) fn cron_job(object: Field) {
    let (name, spec) = (object.field("metadata.name"), object.field("spec"));
    name.must(name.text().len() <= 52, "must be no more than 52 characters");
    spec.entries().for_each(|(name, _)| spec.field(name).not_negative());
    template(spec.field("jobTemplate.spec"));
    let schedule = spec.field("schedule");
    if schedule.required()
        && let Err(error) = schedule.text().parse::<CronRule>()
    {
        schedule.invalid(error.reason());
    }
}
