//! What the other layers speak of: objects, resources and their schemas, requests, and statuses.

mod filter;
mod object;
mod options;
mod request;
mod resources;
mod schema;
mod status;
mod user;
mod webhook;

pub(crate) use filter::{Filter, selector_in, selector_text};
pub use object::{Change, Object};
pub(crate) use object::{Printed, containers, edit_containers, key, key_of, true_condition};
pub(crate) use options::HistoryLimit;
pub use options::Options;
pub(crate) use request::{DeleteOptions, FieldValidation, ListOptions, MAX_DEPTH, Patch};
pub use request::{LenientApply, MAX_BODY_BYTES};
pub(crate) use request::{ManagerSource, RequestInfo, Verb, WatchOptions};
pub use resources::Resource;
pub(crate) use resources::{
    Catalog, DEFINITIONS, api_version, builtin, builtins, is_builtin_group,
};
pub(crate) use schema::{
    Constraints, Ownership, Schema, Shape, Strategy, builtin_definition, of_builtin,
};
pub(crate) use schema::{Matcher, Pattern, Program, Rule, Syntax, schema_of_schemas};
pub(crate) use status::{Cause, Result, StatusError, details, listed, quote, status};
pub(crate) use steadyloop_types::tree::{Value, plain};
pub use user::User;
pub use webhook::{WebhookCall, WebhookCaller};

/// A value from a JSON literal.
macro_rules! json {
    ($($literal:tt)+) => { $crate::model::Value::from(serde_json::json!($($literal)+)) };
}
pub(crate) use json;
