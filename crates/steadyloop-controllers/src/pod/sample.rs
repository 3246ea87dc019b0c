//! Pods for the tables of unit tests. Times are seconds since 1970.

use std::sync::Arc;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::Pod;
use crate::view::decoded;

#[derive(Clone)]
pub(crate) struct Sample(Value);

/// A pending pod whose UID is its name.
pub(crate) fn pod(name: &str) -> Sample {
    Sample(json!({"metadata": {"namespace": "default", "name": name, "uid": name}}))
}

pub(crate) fn at(seconds: i64) -> Timestamp {
    Timestamp::from_second(seconds).unwrap()
}

pub(crate) fn names(pods: &[Arc<Pod>]) -> Vec<&str> {
    pods.iter().map(|pod| pod.meta.name()).collect()
}

/// `base` with the fields of `more`.
pub(crate) fn merged(mut base: Value, more: Value) -> Value {
    let (true, Value::Object(fields)) = (base.is_object(), &more) else { return more };
    for (name, value) in fields {
        base[name] = merged(base[name].take(), value.clone());
    }
    base
}

impl Sample {
    pub(crate) fn and(self, more: Value) -> Self {
        Self(merged(self.0, more))
    }

    pub(crate) fn on(self, node: &str) -> Self {
        self.and(json!({"spec": {"nodeName": node}}))
    }

    pub(crate) fn phase(self, phase: &str) -> Self {
        self.and(json!({"status": {"phase": phase}}))
    }

    pub(crate) fn ready(self, since: i64) -> Self {
        let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": at(since)});
        self.phase("Running").and(json!({"status": {"conditions": [ready]}}))
    }

    pub(crate) fn exited(self, code: i32, time: i64) -> Self {
        let state = json!({"terminated": {"exitCode": code, "finishedAt": at(time)}});
        self.phase(if code == 0 { "Succeeded" } else { "Failed" })
            .and(json!({"status": {"containerStatuses": [{"name": "main", "state": state}]}}))
    }

    pub(crate) fn created(self, time: i64) -> Self {
        self.and(json!({"metadata": {"creationTimestamp": at(time)}}))
    }

    pub(crate) fn terminating(self) -> Self {
        self.and(json!({"metadata": {"deletionTimestamp": at(0)}}))
    }

    pub(crate) fn label(self, key: &str, value: &str) -> Self {
        self.and(json!({"metadata": {"labels": {key: value}}}))
    }

    pub(crate) fn annotation(self, key: &str, value: &str) -> Self {
        self.and(json!({"metadata": {"annotations": {key: value}}}))
    }

    pub(crate) fn build(&self) -> Arc<Pod> {
        Arc::new(decoded(self.0.clone()))
    }
}
