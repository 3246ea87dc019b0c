//! One admission handler, and its settings.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Serialize;
use serde_json::{Value, to_value};
use steadyloop_kube::{Kind, Typed};

use crate::admission::{Admission, Request, decode};
use crate::denial::Denial;
use crate::merge::merge;
use crate::partial::was_filled_in;

/// The most that Kubernetes allows.
pub(crate) const LONGEST_TIMEOUT: Duration = Duration::from_secs(30);

/// Gives the object as it should be, if that differs.
type Handler = dyn Fn(&Request<'_>) -> Result<Option<Value>, Denial> + Send + Sync;

/// An admission handler with settings of its own, for [`Webhooks::with`](crate::Webhooks::with).
#[derive(Clone)]
#[must_use]
pub struct AdmissionHook {
    pub(crate) kind: Kind,
    pub(crate) purpose: Purpose,
    pub(crate) handler: Arc<Handler>,
    pub(crate) fails_open: bool,
    pub(crate) timeout: Duration,
    pub(crate) objects: Option<LabelSelector>,
    pub(crate) namespaces: Option<LabelSelector>,
    pub(crate) only_on_create: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Purpose {
    Default,
    Validate,
    ValidateDeletion,
}

impl AdmissionHook {
    /// Changes each `K` that is created or updated, before it is validated. It runs again if a later
    /// webhook changes the object, so a second run must change nothing.
    #[doc(alias = "mutating")]
    pub fn defaulting<K: Typed + Serialize>(
        handler: impl Fn(&mut K, &Admission<'_, K>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        Self::new::<K>(Purpose::Default, move |request| {
            if was_filled_in(request.json) {
                return Ok(None);
            }
            let sent = &request.json["object"];
            let mut object: K = decode(sent).map_err(Denial::undecodable)?;
            let before = to_value(&object).map_err(Denial::failure)?;
            handler(&mut object, &Admission::of(request))?;
            let after = to_value(&object).map_err(Denial::failure)?;
            Ok((before != after).then(|| merge(sent, &before, &after)))
        })
    }

    /// Allows or refuses each `K` that is created or updated. Writes of its status are not shown.
    pub fn validating<K: Typed>(
        handler: impl Fn(&K, &Admission<'_, K>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        Self::judging(Purpose::Validate, "object", handler)
    }

    /// Allows or refuses each deletion of a `K`.
    pub fn validating_deletion<K: Typed>(
        handler: impl Fn(&K, &Admission<'_, K>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        Self::judging(Purpose::ValidateDeletion, "oldObject", handler)
    }

    fn judging<K: Typed>(
        purpose: Purpose,
        field: &'static str,
        handler: impl Fn(&K, &Admission<'_, K>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        Self::new::<K>(purpose, move |request| {
            let object: K = decode(&request.json[field]).map_err(Denial::undecodable)?;
            handler(&object, &Admission::of(request)).map(|()| None)
        })
    }

    fn new<K: Typed>(
        purpose: Purpose,
        handler: impl Fn(&Request<'_>) -> Result<Option<Value>, Denial> + Send + Sync + 'static,
    ) -> Self {
        Self {
            kind: K::served_as(),
            purpose,
            handler: Arc::new(handler),
            fails_open: false,
            timeout: Duration::from_secs(10),
            objects: None,
            namespaces: None,
            only_on_create: false,
        }
    }

    /// Lets a write through if the hook cannot be reached, panics, overruns or
    /// [fails](Denial::failure). By default the write is refused.
    #[doc(alias = "failurePolicy")]
    pub fn fail_open(self) -> Self {
        Self { fails_open: true, ..self }
    }

    /// How long the handler has, in whole seconds from 1 to 30. By default 10.
    pub fn timeout(self, timeout: Duration) -> Self {
        let seconds: u64 = timeout.as_secs().clamp(1, LONGEST_TIMEOUT.as_secs());
        Self { timeout: Duration::from_secs(seconds), ..self }
    }

    /// Shows the handler only objects that have these labels, before or after the write.
    pub fn objects(self, selector: LabelSelector) -> Self {
        Self { objects: Some(selector), ..self }
    }

    /// Shows the handler only objects in namespaces that have these labels.
    ///
    /// By default it sees all, except that a hook on a kind of the core, `apps`, `discovery.k8s.io`
    /// or `coordination.k8s.io` group passes over the webhooks' own namespace. Otherwise their pods
    /// could not start while none was running.
    pub fn namespaces(self, selector: LabelSelector) -> Self {
        Self { namespaces: Some(selector), ..self }
    }

    /// Does not show the handler updates, as suits one that adds a container to a pod.
    pub fn only_on_create(self) -> Self {
        Self { only_on_create: true, ..self }
    }

    pub(crate) fn operations(&self) -> &'static [&'static str] {
        match self.purpose {
            Purpose::ValidateDeletion => &["DELETE"],
            _ if self.only_on_create => &["CREATE"],
            _ => &["CREATE", "UPDATE"],
        }
    }

    pub(crate) fn version(&self) -> &str {
        self.kind.api_version().rsplit('/').next().unwrap_or_default()
    }
}

impl fmt::Debug for AdmissionHook {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "AdmissionHook({:?} {})", self.purpose, self.kind)
    }
}
