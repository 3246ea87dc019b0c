//! How a pod's annotations ask it to behave.

use std::time::Duration;

use crate::pod_view::{Annotations, PodView};
use crate::status::RestartPolicy;

/// What never happens takes `Duration::MAX`.
#[derive(Clone, Copy, Debug)]
pub(super) struct Script {
    pub(super) run_for: Duration,
    pub(super) exit_code: i32,
    pub(super) ready_after: Duration,
    pub(super) stop_after: Duration,
}

impl Script {
    /// The error says which annotation is wrong, for the pod's status.
    pub(super) fn of(pod: &PodView, job_duration: Duration) -> Result<Self, String> {
        let Annotations { run_for, exit_code, ready_after, stop_after } = &pod.metadata.annotations;
        let exit_code = exit_code.as_deref().map(parse_exit_code).transpose()?;
        let ends = exit_code.is_some() || pod.spec.restart_policy != RestartPolicy::Always;
        let usual_run = if ends { job_duration } else { Duration::MAX };
        Ok(Self {
            run_for: parse_duration("run-for", run_for.as_deref())?.unwrap_or(usual_run),
            exit_code: exit_code.unwrap_or(0),
            ready_after: parse_duration("ready-after", ready_after.as_deref())?.unwrap_or_default(),
            stop_after: parse_duration("stop-after", stop_after.as_deref())?.unwrap_or_default(),
        })
    }
}

fn parse_exit_code(text: &str) -> Result<i32, String> {
    text.trim().parse::<u8>().map(i32::from).map_err(|_| {
        format!("annotation steadyloop/exit-code: {text:.40?} is not a number from 0 to 255")
    })
}

fn parse_duration(annotation: &str, text: Option<&str>) -> Result<Option<Duration>, String> {
    let parse = |text: &str| match text.trim() {
        "forever" | "never" => Some(Duration::MAX),
        text => steadyloop_types::parse_duration(text).ok(),
    };
    let complaint = |text: &str| {
        format!("annotation steadyloop/{annotation}: {text:.40?} is not a duration such as 1m30s")
    };
    text.map(|text| parse(text).ok_or_else(|| complaint(text))).transpose()
}
