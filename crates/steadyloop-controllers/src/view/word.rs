//! Strings that are nearly always one of a few.

use std::borrow::Cow;
use std::fmt;
use std::ops::Deref;

use serde::{Deserialize, Deserializer, Serialize};

#[rustfmt::skip]
const USUAL: &[&str] = &[
    "True", "False", "Unknown", "TCP", "UDP", "Always", "OnFailure", "Never",
    "Ready", "ContainersReady", "Initialized", "PodScheduled", "PodReadyToStartContainers",
    "v1", "apps/v1", "batch/v1", "ReplicaSet", "ReplicationController", "Job", "DaemonSet",
    "StatefulSet", "Deployment", "PodCompleted", "ContainersNotReady", "Unschedulable",
    "NoExecute", "NoSchedule", "Exists", "Equal", "default-scheduler", "cpu", "memory",
    "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable",
    "batch.kubernetes.io/job-tracking",
];

/// Any string, which takes no allocation if it is a usual one.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub(crate) struct Word(Cow<'static, str>);

/// A string that is borrowed from the input unless it has escapes.
#[derive(Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
pub(super) struct Text<'a>(#[serde(borrow)] pub(super) Cow<'a, str>);

impl From<&str> for Word {
    fn from(text: &str) -> Self {
        let usual = USUAL.iter().find(|usual| **usual == text);
        Self(usual.map_or_else(|| Cow::Owned(text.to_owned()), |usual| Cow::Borrowed(*usual)))
    }
}

impl<'de> Deserialize<'de> for Word {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self::from(&*Text::deserialize(deserializer)?.0))
    }
}

impl Deref for Word {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for Word {
    fn eq(&self, other: &&str) -> bool {
        self.0 == *other
    }
}

impl fmt::Display for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self)
    }
}

impl fmt::Debug for Word {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
