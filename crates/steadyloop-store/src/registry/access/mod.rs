//! Who may do what: tokens, roles, and the reviews that ask about them.

mod escalation;
mod rbac;
mod review;
mod signers;
mod token;

use std::sync::Arc;

use crate::model::{RequestInfo, Result, StatusError, User, Verb};
use crate::storage::Storage;
pub(crate) use rbac::Attributes;
use rbac::Grants;
pub(super) use review::review;
pub(crate) use token::authenticate;
pub(super) use token::issue_token;

/// Refuses a request that no role of its user allows. `method` is HTTP's.
pub(crate) fn authorize_request(
    storage: &Storage,
    request: &RequestInfo,
    method: &str,
    verb: &Verb,
) -> Result<()> {
    let RequestInfo { resource, namespace, name, subresource, .. } = request;
    // Anyone may ask about themselves, even in a cluster without the stock roles.
    if request.user().is_privileged() || resource.builtin_kind().starts_with("SelfSubject") {
        return Ok(());
    }
    let (verb, name): (&str, &str) = match (verb, method) {
        (Verb::List(list), _) => ("list", list.filter.only_name()),
        (Verb::Watch(watch), _) => ("watch", watch.filter.only_name()),
        (Verb::DeleteCollection(..), _) => ("deletecollection", ""),
        (_, "GET") => ("get", name),
        (_, "POST") => ("create", name),
        (_, "PUT") => ("update", name),
        (_, "PATCH") => ("patch", name),
        _ => ("delete", name),
    };
    // A role in a namespace can cover the Namespace object itself.
    let namespace = if resource.builtin_kind() == "Namespace" { &request.name } else { namespace };
    let attributes = Attributes { verb, namespace, name, subresource, ..Attributes::on(resource) };
    authorize(storage, request.user(), attributes)
}

pub(crate) fn authorize(storage: &Storage, user: &User, attributes: Attributes) -> Result<()> {
    if user.is_privileged() {
        return Ok(());
    }
    let grants = Grants::of(&storage.lock(), user, attributes.namespace);
    grants.require(user, attributes)
}

/// The user that `caller` asks to act as, if it may.
pub(crate) fn impersonate(
    storage: &Storage,
    caller: &User,
    name: &str,
    groups: Vec<String>,
) -> Result<Arc<User>> {
    if name.is_empty() {
        return Err(StatusError::bad_request("impersonation needs the Impersonate-User header"));
    }
    let check = |resource, namespace: &str, name: &str| {
        let verb = "impersonate";
        authorize(
            storage,
            caller,
            Attributes { verb, resource, namespace, name, ..Attributes::default() },
        )
    };
    groups.iter().try_for_each(|group| check("groups", "", group))?;
    let user = User::signed_in(name, groups);
    match user.account() {
        Some((namespace, account)) => check("serviceaccounts", namespace, account)?,
        None => check("users", "", name)?,
    }
    Ok(Arc::new(user))
}
