//! What a request asks for, free of HTTP.

use std::cell::RefCell;
use std::sync::Arc;

use json_patch::PatchOperation;

use crate::model::{Filter, Resource, User, Value};

/// The largest request body, as on a real API server.
pub const MAX_BODY_BYTES: usize = 3 << 20;
/// Leaves room under the 128 levels of JSON parsers for the lists and events that wrap an object.
pub(crate) const MAX_DEPTH: usize = 100;

/// The objects that a request is about, and its options for a write. An empty string stands for a
/// part that the path leaves out.
pub(crate) struct RequestInfo {
    pub(crate) resource: Arc<Resource>,
    pub(crate) namespace: String,
    pub(crate) name: String,
    pub(crate) subresource: String,
    pub(crate) dry_run: bool,
    /// What admission webhooks have asked to tell the client.
    pub(crate) webhook_warnings: RefCell<Vec<String>>,
    pub(crate) field_validation: FieldValidation,
    /// Who is writing, for `managedFields`.
    pub(crate) field_manager: String,
    /// How the request gave that name.
    pub(crate) manager_source: ManagerSource,
    /// The paths of the fields that the body has twice.
    pub(crate) duplicate_fields: Vec<String>,
    /// Who makes the request, unless the administrator does.
    pub(crate) user: Option<Arc<User>>,
}

impl RequestInfo {
    pub(crate) fn user(&self) -> &User {
        self.user.as_deref().unwrap_or(User::administrator())
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ManagerSource {
    Parameter,
    UserAgent,
    /// A client in the store's own process sends neither.
    None,
}

/// As an extension of a request, makes an unknown field in an apply a warning. For manifests.
#[derive(Clone, Copy, Debug)]
#[doc(hidden)]
pub struct LenientApply;

/// What to do about a field that the schema does not know.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FieldValidation {
    Ignore,
    Warn,
    Strict,
}

pub(crate) enum Verb {
    Get { not_older_than: u64 },
    List(ListOptions),
    Watch(WatchOptions),
    Create(Value),
    Update(Value),
    Patch(Patch),
    Apply { configuration: Value, force: bool },
    Delete(DeleteOptions),
    DeleteCollection(Filter, DeleteOptions),
    Bind(Value),
    Evict(DeleteOptions),
    RequestToken(Value),
}

pub(crate) struct ListOptions {
    pub(crate) filter: Filter,
    pub(crate) limit: usize,
    pub(crate) version: u64,
    /// Whether the page is of that very version, rather than of the newest.
    pub(crate) exact: bool,
    /// The key that the page before ended with.
    pub(crate) after: String,
    /// How many objects follow that key, if the page before said so.
    pub(crate) remaining: Option<usize>,
}

pub(crate) struct WatchOptions {
    pub(crate) filter: Filter,
    pub(crate) version: u64,
    pub(crate) send_initial_events: Option<bool>,
    pub(crate) bookmarks: bool,
}

pub(crate) enum Patch {
    Json(Vec<PatchOperation>),
    Merge(Value),
    Strategic(Value),
}

#[derive(Default)]
pub(crate) struct DeleteOptions {
    pub(crate) grace: Option<i64>,
    pub(crate) propagation: String,
    pub(crate) preconditions: Value,
}
