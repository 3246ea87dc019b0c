//! The description of a program's webhooks.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::Serialize;
use steadyloop::BoxError;
use steadyloop_kube::{CustomResourceExt, Typed};

use crate::admission::Admission;
use crate::conversion::{Step, Versions};
use crate::denial::Denial;
use crate::hook::{AdmissionHook, Purpose};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// A program's webhooks, and where a cluster finds them. Cheap to clone.
///
/// See the [crate's front page](crate) for an example.
#[derive(Clone)]
#[must_use]
pub struct Webhooks {
    pub(crate) name: String,
    pub(crate) namespace: String,
    pub(crate) url: Option<String>,
    pub(crate) files: Option<[PathBuf; 2]>,
    pub(crate) lifetime: Duration,
    /// Each under its name, which is also its path.
    pub(crate) hooks: Vec<(String, AdmissionHook)>,
    pub(crate) conversions: Vec<Versions>,
}

impl Webhooks {
    /// The port of the pods to which the Service and the readiness probe lead.
    pub const PORT: u16 = 9443;

    /// No handlers yet. `name` is that of the Service in `namespace` and of the two webhook
    /// configurations, and the `app.kubernetes.io/name` label of the pods that serve.
    pub fn new(name: &str, namespace: &str) -> Self {
        Self {
            name: name.to_owned(),
            namespace: namespace.to_owned(),
            url: None,
            files: None,
            lifetime: 365 * DAY,
            hooks: Vec::new(),
            conversions: Vec::new(),
        }
    }

    /// Adds [`AdmissionHook::defaulting`] with the default settings.
    #[doc(alias = "mutating")]
    pub fn defaulting<K: Typed + Serialize>(
        self,
        handler: impl Fn(&mut K, &Admission<'_, K>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        self.with(AdmissionHook::defaulting(handler))
    }

    /// Adds [`AdmissionHook::validating`] with the default settings.
    pub fn validating<K: Typed>(
        self,
        handler: impl Fn(&K, &Admission<'_, K>) -> Result<(), Denial> + Send + Sync + 'static,
    ) -> Self {
        self.with(AdmissionHook::validating(handler))
    }

    /// Adds a handler that has settings of its own. Defaulting handlers run in the order given.
    pub fn with(mut self, hook: AdmissionHook) -> Self {
        let verb = match hook.purpose {
            Purpose::Default => "default",
            Purpose::Validate => "validate",
            Purpose::ValidateDeletion => "validate-deletion",
        };
        let alike =
            |other: &AdmissionHook| other.purpose == hook.purpose && other.kind == hook.kind;
        let number = match self.hooks.iter().filter(|(_, other)| alike(other)).count() {
            0 => String::new(),
            earlier => format!("-{}", earlier + 1),
        };
        self.hooks.push((format!("{verb}{number}.{}.{}", hook.version(), hook.kind), hook));
        self
    }

    /// Converts between two versions of a custom resource. With more versions, call it again: an
    /// object takes the fewest steps. The first type that is named for a resource is its storage
    /// version in [`definitions`](Self::definitions).
    ///
    /// Metadata is carried over. A handler that moves it across may edit the labels and annotations,
    /// as to keep there what the other version cannot say. One that builds new metadata can only add
    /// to them.
    ///
    /// # Panics
    ///
    /// If `A` and `B` are not two versions of one resource.
    #[track_caller]
    pub fn converting<A, B>(
        mut self,
        forth: impl Fn(A) -> Result<B, BoxError> + Send + Sync + 'static,
        back: impl Fn(B) -> Result<A, BoxError> + Send + Sync + 'static,
    ) -> Self
    where
        A: Typed + CustomResourceExt + Serialize,
        B: Typed + CustomResourceExt + Serialize,
    {
        let (a, b) = (A::served_as(), B::served_as());
        assert!(
            A::crd_name() == B::crd_name() && a.api_version() != b.api_version(),
            "{a} of {} and {b} of {} are not two versions of one resource",
            a.api_version(),
            b.api_version()
        );
        let known = self.conversions.iter().position(|each| each.name() == A::crd_name());
        let position: usize = known.unwrap_or_else(|| {
            self.conversions.push(Versions::stored_as::<A>());
            self.conversions.len() - 1
        });
        self.conversions[position].add::<A>(Step::new(back));
        self.conversions[position].add::<B>(Step::new(forth));
        self
    }

    /// Has the cluster call `https://HOST:PORT` in place of a Service, for a program outside it.
    pub fn url(self, url: &str) -> Self {
        Self { url: Some(url.trim_end_matches('/').to_owned()), ..self }
    }

    /// Serves with a certificate chain and its key from PEM files, which are read again every ten
    /// seconds. Setting each `caBundle` is then left to you, or to cert-manager.
    ///
    /// By default the replicas make their own, keep them in the Secret `NAME-webhook-certificates`,
    /// and set each `caBundle` themselves.
    pub fn certificate_files(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { files: Some([chain.into(), key.into()]), ..self }
    }

    /// How long a certificate that the replicas make is valid, from ten seconds to ten years. By
    /// default a year. It is replaced when half of that has passed.
    pub fn certificate_lifetime(self, lifetime: Duration) -> Self {
        Self { lifetime: lifetime.clamp(Duration::from_secs(10), 3650 * DAY), ..self }
    }

    /// The name that it was given.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The namespace that it was given.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }
}

impl fmt::Debug for Webhooks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hooks = self.hooks.iter().map(|(name, _)| name.as_str());
        let handlers = Vec::from_iter(hooks.chain(self.conversions.iter().map(Versions::name)));
        f.debug_struct("Webhooks").field("name", &self.name).field("handlers", &handlers).finish()
    }
}
