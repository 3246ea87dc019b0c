//! What a handler is told of a write.

use std::cell::RefCell;
use std::fmt;

use serde::de::DeserializeOwned;
use serde_json::Value;
use steadyloop::Context;
use steadyloop_kube::Client;

/// The write that a handler is asked about.
#[doc(alias = "AdmissionRequest")]
pub struct Admission<'a, K> {
    request: &'a Request<'a>,
    old: Option<K>,
}

/// The `request` of an `AdmissionReview`, and what its handler may use.
pub(crate) struct Request<'a> {
    pub(crate) json: &'a Value,
    pub(crate) client: &'a Client,
    pub(crate) cx: &'a Context,
    pub(crate) warnings: RefCell<Vec<String>>,
}

impl<'a, K: DeserializeOwned> Admission<'a, K> {
    pub(crate) fn of(request: &'a Request<'a>) -> Self {
        let old = Some(&request.json["oldObject"]).filter(|old| !old.is_null());
        Self { request, old: old.and_then(|old| decode(old).ok()) }
    }
}

impl<K> Admission<'_, K> {
    /// Whether the write creates the object.
    pub fn is_create(&self) -> bool {
        self.request.json["operation"] == "CREATE"
    }

    /// The object as it is stored. There is none for a create, nor if the stored one is not a `K`,
    /// so that such an object can be mended.
    pub fn old(&self) -> Option<&K> {
        self.old.as_ref()
    }

    /// Whether nothing will be stored.
    pub fn is_dry_run(&self) -> bool {
        self.request.json["dryRun"] == true
    }

    /// Who is writing, such as `system:serviceaccount:shop:deployer`.
    pub fn user(&self) -> &str {
        self.request.json["userInfo"]["username"].as_str().unwrap_or_default()
    }

    /// That user's groups.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        let groups = self.request.json["userInfo"]["groups"].as_array();
        groups.into_iter().flatten().filter_map(Value::as_str)
    }

    /// Shows `text` to whoever is writing, whether or not the write is allowed.
    pub fn warn(&self, text: impl fmt::Display) {
        self.request.warnings.borrow_mut().push(text.to_string());
    }

    /// A client for reading other objects. A handler must not write: the hook is declared to have
    /// no side effects, and it may be called more than once.
    pub fn client(&self) -> &Client {
        self.request.client
    }

    /// Stops at the hook's time limit.
    pub fn context(&self) -> &Context {
        self.request.cx
    }
}

impl<K> fmt::Debug for Admission<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Not the object, which may be a Secret.
        f.debug_struct("Admission").field("user", &self.user()).finish_non_exhaustive()
    }
}

/// The error names the field that does not fit.
pub(crate) fn decode<K: DeserializeOwned>(object: &Value) -> Result<K, String> {
    serde_path_to_error::deserialize(object).map_err(|error| {
        format!("cannot read the {}: {error}", object["kind"].as_str().unwrap_or("object"))
    })
}
