//! Creating and deleting a workload's pods, with the usual events.

use std::sync::Arc;

use steadyloop::Context;
use steadyloop_kube::{Api, Client, Delete, Error, ErrorKind, Kind, Recorder, Result};

use super::{Manifest, Parent};
use crate::pod::Pod;

/// One reconcile creates or deletes no more pods than this, so that other keys get their turn.
pub(crate) const MOST_AT_ONCE: usize = 500;

pub(crate) struct PodWriter {
    api: Api<Manifest>,
    recorder: Recorder,
}

impl PodWriter {
    pub(crate) fn new(client: &Client, recorder: &Recorder) -> Self {
        Self { api: client.dynamic(&Kind::of::<Pod>()), recorder: recorder.clone() }
    }

    pub(crate) fn kind(&self) -> &Kind {
        self.api.kind()
    }

    /// Creates one pod and then the rest, and stops at the first failure. So when every pod would
    /// be refused, only one is.
    pub(crate) fn create(&self, cx: &Context, parent: Parent<'_>, pods: &[Manifest]) -> Result<()> {
        let (first, rest) = pods.split_at(pods.len().min(1));
        [first, rest].into_iter().try_for_each(|pods| {
            cx.fan_out(pods, threads_for(pods.len()), |pod, cx| self.create_one(cx, parent, pod))
                .map(drop)
        })
    }

    pub(crate) fn delete(&self, cx: &Context, parent: Parent<'_>, pods: &[Arc<Pod>]) -> Result<()> {
        cx.fan_out(pods, threads_for(pods.len()), |pod, cx| self.delete_one(cx, parent, pod))
            .map(drop)
    }

    fn create_one(&self, cx: &Context, parent: Parent<'_>, pod: &Manifest) -> Result<()> {
        let created = self.api.create(cx, pod);
        match &created {
            Ok(_) => {
                let message = format_args!("Created pod: {}", pod.name());
                self.recorder.normal(cx, parent, "SuccessfulCreate", message);
            }
            Err(error) if is_refusal(error) => {
                let message = format_args!("Error creating: {}", error.message());
                self.recorder.warning(cx, parent, "FailedCreate", message);
            }
            Err(_) => {}
        }
        created.map(drop)
    }

    fn delete_one(&self, cx: &Context, parent: Parent<'_>, pod: &Pod) -> Result<()> {
        let deleted = self.api.delete_with(cx, &pod.meta.key, &Delete::new().if_uid(&pod.meta.uid));
        match &deleted {
            Ok(true) => {
                let message = format_args!("Deleted pod: {}", pod.meta.name());
                self.recorder.normal(cx, parent, "SuccessfulDelete", message);
            }
            Err(error) if is_refusal(error) => {
                let message = format_args!("Error deleting: {}", error.message());
                self.recorder.warning(cx, parent, "FailedDelete", message);
            }
            _ => {}
        }
        deleted.map(drop)
    }
}

/// Whether the server turned a write down for a reason that the workload's owner should hear of.
pub(crate) fn is_refusal(error: &Error) -> bool {
    use ErrorKind::{Forbidden, Invalid, NotFound, Server};
    let mut causes =
        error.status().into_iter().flat_map(|it| &it.details).flat_map(|it| &it.causes);
    // An admission webhook that cannot be reached is a 500.
    matches!(error.kind(), Forbidden | Invalid | NotFound | Server)
        && !causes.any(|cause| cause.reason == "NamespaceTerminating")
}

/// A thread and its connection cost about as much as a few requests.
pub(crate) fn threads_for(requests: usize) -> usize {
    (requests / 6).clamp(1, 16)
}
