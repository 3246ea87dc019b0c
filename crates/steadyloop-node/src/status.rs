//! A pod's status as a node reports it, whichever runtime ran the pod.

use std::net::Ipv4Addr;
use std::time::Duration;

use k8s_openapi::jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use steadyloop::Context;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) enum Phase {
    Running,
    Succeeded,
    Failed,
    #[default]
    #[serde(other)]
    Pending,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
pub(crate) enum RestartPolicy {
    OnFailure,
    Never,
    #[default]
    #[serde(other)]
    Always,
}

/// At most one field is set, as in Kubernetes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct State {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) waiting: Option<Box<Waiting>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) running: Option<Running>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) terminated: Option<Box<Exit>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Waiting {
    pub(crate) reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Running {
    pub(crate) started_at: Option<Timestamp>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Exit {
    pub(crate) exit_code: i32,
    pub(crate) reason: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub(crate) message: String,
    pub(crate) started_at: Option<Timestamp>,
    pub(crate) finished_at: Option<Timestamp>,
}

/// The part of a container's status that changes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Progress {
    pub(crate) state: State,
    pub(crate) last_state: State,
    pub(crate) ready: bool,
    pub(crate) started: bool,
    pub(crate) restart_count: u32,
}

/// The conditions that a node owns, each with the moment since which it has held.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Conditions {
    pub(crate) sandbox: Option<Held>,
    pub(crate) initialized: Option<Held>,
    pub(crate) containers_ready: Option<Held>,
    pub(crate) ready: Option<Held>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Held {
    pub(crate) is_true: bool,
    pub(crate) since: Option<Timestamp>,
}

/// Why a pod as a whole ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Verdict {
    pub(crate) reason: &'static str,
    pub(crate) message: String,
}

/// All that one status write says.
pub(crate) struct Report {
    pub(crate) phase: Phase,
    pub(crate) verdict: Option<Verdict>,
    pub(crate) host_address: Ipv4Addr,
    pub(crate) pod_address: Ipv4Addr,
    pub(crate) start_time: Timestamp,
    pub(crate) conditions: Conditions,
    pub(crate) init_containers: Vec<Value>,
    pub(crate) containers: Vec<Value>,
}

/// The calendar time on `cx`'s clock.
pub(crate) fn wall(cx: &Context) -> Timestamp {
    Timestamp::try_from(cx.wall()).unwrap_or_default()
}

/// Kubernetes stores no fractions, so a time that is compared with a stored one must have none.
pub(crate) fn whole_seconds(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// How long a container waits before it starts again, given how often it already has.
pub(crate) fn crash_loop_delay(restarts: u32) -> Duration {
    match restarts.checked_sub(1) {
        None => Duration::ZERO,
        Some(doublings) => Duration::from_secs((10 << doublings.min(5)).min(300)),
    }
}

impl Phase {
    pub(crate) fn is_final(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl RestartPolicy {
    pub(crate) fn restarts_after(self, exit_code: i32) -> bool {
        self == Self::Always || self == Self::OnFailure && exit_code != 0
    }
}

impl State {
    pub(crate) fn waiting(reason: &str, message: String) -> Self {
        let waiting = Waiting { reason: reason.to_owned(), message };
        Self { waiting: Some(Box::new(waiting)), ..Self::default() }
    }

    pub(crate) fn crash_loop(delay: Duration) -> Self {
        let message = format!("back-off {}s before the container restarts", delay.as_secs());
        Self::waiting("CrashLoopBackOff", message)
    }

    pub(crate) fn running(since: Timestamp) -> Self {
        let running = Running { started_at: Some(whole_seconds(since)) };
        Self { running: Some(running), ..Self::default() }
    }

    pub(crate) fn exited(exit: Exit) -> Self {
        Self { terminated: Some(Box::new(exit)), ..Self::default() }
    }

    pub(crate) fn running_since(&self) -> Option<Timestamp> {
        self.running?.started_at
    }
}

impl Exit {
    pub(crate) fn new(exit_code: i32, started: Timestamp, finished: Timestamp) -> Self {
        Self {
            exit_code,
            reason: if exit_code == 0 { "Completed" } else { "Error" }.to_owned(),
            message: String::new(),
            started_at: Some(whole_seconds(started)),
            finished_at: Some(whole_seconds(finished)),
        }
    }
}

impl Progress {
    /// As an entry of `containerStatuses`. `pod` is the runtime's name for the pod.
    pub(crate) fn of_container(&self, pod: &str, name: &str, image: &str) -> Value {
        let mut status = json!(self);
        status["name"] = name.into();
        status["image"] = image.into();
        status["imageID"] = "".into();
        status["containerID"] = format!("{pod}-{name}-{}", self.restart_count).into();
        status
    }
}

impl Conditions {
    /// These conditions as they stand at `now`. One that keeps its value keeps its time.
    pub(crate) fn updated(
        &self,
        now: Timestamp,
        phase: Phase,
        is_initialized: bool,
        are_containers_ready: bool,
        are_gates_open: bool,
    ) -> Self {
        let held = |before: Option<Held>, is_true| {
            let unchanged = before.filter(|before| before.is_true == is_true);
            unchanged.or(Some(Held { is_true, since: Some(whole_seconds(now)) }))
        };
        Self {
            sandbox: held(self.sandbox, !phase.is_final()),
            initialized: held(self.initialized, is_initialized),
            containers_ready: held(self.containers_ready, are_containers_ready),
            ready: held(self.ready, are_containers_ready && are_gates_open),
        }
    }

    /// Takes note of a stored condition, and returns whether it is one of the node's.
    pub(crate) fn observe(&mut self, kind: &str, held: Held) -> bool {
        match kind {
            "PodReadyToStartContainers" => self.sandbox = Some(held),
            "Initialized" => self.initialized = Some(held),
            "ContainersReady" => self.containers_ready = Some(held),
            "Ready" => self.ready = Some(held),
            _ => return false,
        }
        true
    }

    fn to_json(self, phase: Phase) -> Vec<Value> {
        let unready = match phase {
            Phase::Succeeded => "PodCompleted",
            Phase::Failed => "PodFailed",
            _ if self.containers_ready.is_some_and(|held| held.is_true) => "ReadinessGatesNotReady",
            _ => "ContainersNotReady",
        };
        let conditions = [
            ("PodReadyToStartContainers", self.sandbox, None),
            ("Initialized", self.initialized, Some("ContainersNotInitialized")),
            ("Ready", self.ready, Some(unready)),
            ("ContainersReady", self.containers_ready, Some(unready)),
        ];
        let to_json = |(kind, held, reason_if_false): (&str, Option<Held>, Option<&str>)| {
            let Held { is_true, since } = held?;
            Some(json!({
                "type": kind,
                "status": if is_true { "True" } else { "False" },
                "lastTransitionTime": since,
                "reason": reason_if_false.filter(|_| !is_true),
                "message": null,
            }))
        };
        conditions.into_iter().filter_map(to_json).collect()
    }
}

impl Report {
    /// The `status` of a strategic merge patch, which leaves the conditions of others alone.
    pub(crate) fn into_json(self) -> Value {
        let mut status = json!({
            "phase": self.phase,
            "hostIP": self.host_address,
            "hostIPs": [{ "ip": self.host_address }],
            "podIP": self.pod_address,
            "podIPs": [{ "ip": self.pod_address }],
            "startTime": whole_seconds(self.start_time),
        });
        status["conditions"] = self.conditions.to_json(self.phase).into();
        status["containerStatuses"] = self.containers.into();
        if !self.init_containers.is_empty() {
            status["initContainerStatuses"] = self.init_containers.into();
        }
        if let Some(Verdict { reason, message }) = self.verdict {
            status["reason"] = reason.into();
            status["message"] = message.into();
        }
        status
    }
}

impl Verdict {
    pub(crate) fn deadline_exceeded() -> Self {
        let message = "the pod was active for longer than its activeDeadlineSeconds".to_owned();
        Self { reason: "DeadlineExceeded", message }
    }
}
