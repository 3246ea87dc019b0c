//! Creating and deleting a workload's pods, with the usual events.

use std::sync::Arc;

use parking_lot::Mutex;
use steadyloop::Context;
use steadyloop_kube::{Api, Client, Delete, Error, ErrorKind, Kind, Recorder, Result};

use super::{Manifest, Parent};
use crate::pod::Pod;

/// One reconcile creates or deletes no more pods than this, so that other keys get their turn.
pub(crate) const MOST_AT_ONCE: usize = 500;
/// An event names no more pods than this, and counts the rest.
const MOST_NAMED: usize = 10;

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
        let created: Mutex<Vec<&str>> = Mutex::default();
        let (first, rest) = pods.split_at(pods.len().min(1));
        let outcome = [first, rest].into_iter().try_for_each(|pods| {
            cx.fan_out(pods, threads_for(pods.len()), |pod, cx| {
                let answer = self.api.create(cx, pod);
                self.warn_if_refused(cx, parent, "FailedCreate", "creating", answer)
                    .map(|_| created.lock().push(pod.name()))
            })
            .map(drop)
        });
        if let Some(message) = summary("Created", created.into_inner()) {
            self.recorder.normal(cx, parent, "SuccessfulCreate", message);
        }
        outcome
    }

    pub(crate) fn delete(&self, cx: &Context, parent: Parent<'_>, pods: &[Arc<Pod>]) -> Result<()> {
        let deleted: Mutex<Vec<&str>> = Mutex::default();
        let outcome = cx.fan_out(pods, threads_for(pods.len()), |pod, cx| {
            let options = Delete::new().if_uid(&pod.meta.uid);
            let answer = self.api.delete_with(cx, &pod.meta.key, &options);
            self.warn_if_refused(cx, parent, "FailedDelete", "deleting", answer)
                .map(|existed| deleted.lock().extend(existed.then(|| pod.meta.name())))
        });
        if let Some(message) = summary("Deleted", deleted.into_inner()) {
            self.recorder.normal(cx, parent, "SuccessfulDelete", message);
        }
        outcome.map(drop)
    }

    fn warn_if_refused<T>(
        &self,
        cx: &Context,
        parent: Parent<'_>,
        reason: &str,
        attempt: &str,
        answer: Result<T>,
    ) -> Result<T> {
        if let Err(error) = &answer
            && is_refusal(error)
        {
            let message = format_args!("Error {attempt}: {}", error.message());
            self.recorder.warning(cx, parent, reason, message);
        }
        answer
    }
}

/// The message of the one event for the pods of one reconcile. An event each would nearly double
/// the writes.
fn summary(verb: &str, mut names: Vec<&str>) -> Option<String> {
    names.sort_unstable();
    let named: String = names[..names.len().min(MOST_NAMED)].join(", ");
    match names.len() {
        0 => None,
        1 => Some(format!("{verb} pod: {named}")),
        count @ ..=MOST_NAMED => Some(format!("{verb} {count} pods: {named}")),
        count => Some(format!("{verb} {count} pods: {named} and {} more", count - MOST_NAMED)),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_event_names_ten_pods_and_counts_the_rest() {
        let said = |names: &str| summary("Created", names.split_whitespace().collect());
        assert_eq!(said(""), None);
        assert_eq!(said("a").unwrap(), "Created pod: a");
        assert_eq!(said("b a").unwrap(), "Created 2 pods: a, b");
        assert_eq!(
            said("a b c d e f g h i j k l").unwrap(),
            "Created 12 pods: a, b, c, d, e, f, g, h, i, j and 2 more"
        );
    }
}
