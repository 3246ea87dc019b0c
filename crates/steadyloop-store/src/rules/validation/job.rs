//! The rules of Jobs and CronJobs that a table cannot say.

use steadyloop_types::CronRule;

use super::{JOB_UID, Site};
use crate::model::{Value, selector_in, true_condition};
use crate::rules::Field;

pub(super) fn generated_selector(spec: Field, site: &Site) {
    // A stored Job's selector is immutable, and an earlier release may have chosen it.
    if !site.scope.old.is_null() && !site.scope.old.at("spec.manualSelector").is_true() {
        return;
    }
    let metadata = &site.scope.root["metadata"];
    let generated = |key: &str| match key {
        JOB_UID | "controller-uid" => metadata["uid"].as_str(),
        "batch.kubernetes.io/job-name" | "job-name" => metadata["name"].as_str(),
        _ => None,
    };
    let selector = spec.field("selector");
    let fits = selector_in(selector.value).is_ok_and(|selector| selector.matches_with(generated));
    selector.must(fits, "`selector` not auto-generated");
    for (key, label) in spec.field("template.metadata.labels").each_entry() {
        label.must(generated(key).is_none_or(|text| label.value == text), "is generated");
    }
}

pub(super) fn ascending(list: Field, _: &Site) {
    let is_ascending = list.items().is_sorted_by(|earlier, later| earlier.int() < later.int());
    list.must(is_ascending, "must be ordered, with no value twice");
}

/// How many indexes a text such as `0,2-3` has, if they ascend and are all below `end`.
fn count_indexes(text: &str, end: i64) -> Option<i64> {
    let (mut next, mut count) = (0, 0);
    for interval in text.split(',').filter(|_| !text.is_empty()) {
        let (first, last) =
            interval.split_once('-').map_or((interval, None), |(a, b)| (a, Some(b)));
        let first: i64 = first.parse().ok().filter(|first| *first >= next)?;
        let last: i64 =
            last.map_or(Some(first), |last| last.parse().ok().filter(|last| *last > first))?;
        if last >= end {
            return None;
        }
        (next, count) = (last + 1, count + last - first + 1);
    }
    Some(count)
}

const INDEXES: &str = "must be ascending indexes or intervals below `completions`, such as 0,2-3";

pub(super) fn succeeded_indexes(rule: Field, site: &Site) {
    let (indexes, wanted) = (rule.field("succeededIndexes"), rule.field("succeededCount"));
    let Some(text) = indexes.as_str() else { return };
    match count_indexes(text, site.scope.this["completions"].int()) {
        Some(count) => wanted.must(wanted.int() <= count, "must not exceed the number of indexes"),
        None => indexes.invalid(INDEXES),
    }
}

pub(super) fn update(spec: Field, site: &Site) {
    let (old, before) = (site.scope.old, &site.scope.old["spec"]);
    let elastic =
        spec.at("completionMode") == "Indexed" && spec.at("completions") == spec.at("parallelism");
    if !elastic {
        spec.immutable(before, &["completions"]);
    }
    let never_ran = before["suspend"].is_true() && old["status"]["startTime"].is_null();
    let fixed_part = |spec: &Value| {
        let mut template = spec["template"].clone();
        if never_ran {
            template["metadata"].remove("labels");
            template["metadata"].remove("annotations");
            for field in ["nodeSelector", "tolerations", "schedulingGates"] {
                template["spec"].remove(field);
            }
            template["spec"].set_default("affinity", Value::empty_object());
            template["spec"]["affinity"].remove("nodeAffinity");
        }
        template
    };
    spec.field("template").must(fixed_part(spec.value) == fixed_part(before), "field is immutable");
}

pub(super) fn status(status: Field, site: &Site) {
    let (job, old) = (site.scope.this, site.scope.old);
    let is_indexed = job.at("spec.completionMode") == "Indexed";
    conditions(status.field("conditions"), job, old);
    for name in ["succeeded", "failed"] {
        // An indexed job that is scaled down forgets the successes past its new end.
        let is_elastic = is_indexed && job.at("spec.completions") == job.at("spec.parallelism");
        let kept = status.at(name).int() >= old["status"][name].int();
        status.field(name).must(kept || name == "succeeded" && is_elastic, "cannot decrease");
    }
    let per_index = job["spec"].get("backoffLimitPerIndex").is_some();
    for (name, is_allowed) in [("completedIndexes", is_indexed), ("failedIndexes", per_index)] {
        let indexes = status.field(name);
        if !indexes.is_null() && *indexes.value != old["status"][name] {
            indexes.must(is_allowed, "cannot be set for this kind of job");
            let count = count_indexes(indexes.text(), job.at("spec.completions").int());
            indexes.must(count.is_some(), INDEXES);
        }
    }
    let ready = status.field("ready");
    ready.must(ready.int() <= status.at("active").int(), "cannot be greater than status.active");

    let complete = true_condition(job, "Complete").is_some();
    let (start, end) = (status.field("startTime"), status.field("completionTime"));
    end.must(end.is_set() == complete, "must be set exactly when the job is Complete");
    end.must(!end.is_set() || end.text() >= start.text(), "must not be before startTime");
    if !old["status"]["completionTime"].is_null() {
        status.immutable(&old["status"], &["completionTime"]);
    }
    let resumes =
        true_condition(old, "Suspended").is_some() && true_condition(job, "Suspended").is_none();
    if !old["status"]["startTime"].is_null() && !job.at("spec.suspend").is_true() && !resumes {
        status.immutable(&old["status"], &["startTime"]);
    }
    if complete || true_condition(job, "Failed").is_some() {
        finished(status, job);
    }
}

fn conditions(conditions: Field, job: &Value, old: &Value) {
    let has = |kind| true_condition(job, kind).is_some();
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

fn finished(status: Field, job: &Value) {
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

pub(super) fn schedule(schedule: Field, _: &Site) {
    if let Err(error) = schedule.text().parse::<CronRule>() {
        schedule.invalid(error.reason());
    }
}

/// A machine that has no database of zones cannot tell, and takes any name.
pub(super) fn time_zone(zone: Field, _: &Site) {
    let zones = jiff::tz::db();
    let known = zones.is_definitively_empty() || zones.get(zone.text()).is_ok();
    zone.must(zone.is_set() && known, "unknown time zone");
}
