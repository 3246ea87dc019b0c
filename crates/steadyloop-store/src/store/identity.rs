//! Finding out who a request is from.

use std::sync::Arc;

use http::{HeaderValue, Request, Response};

use super::{FIRST_NAMESPACES, Store};
use crate::model::{Result, User, builtin, key};
use crate::registry::{Attributes, authenticate, authorize, impersonate};
use crate::rest::{StreamingBody, respond};
use crate::storage::Secrets;

impl Store {
    /// The key of a store that no server has given one. UIDs are random already, so this draws nothing
    /// that would shift a seed's later values, and a data folder keeps them.
    pub(super) fn derive_token_key(&self) {
        let mut state = self.storage.lock();
        let namespaces =
            FIRST_NAMESPACES.iter().filter_map(|name| state.get("namespaces", &key("", name)));
        let uids: String = namespaces.map(|each| each.value.at("metadata.uid").text()).collect();
        state.secrets.token_key = uids.into();
    }

    /// Sets the key that signs service account tokens, and the token that a review takes for the
    /// administrator's. A server must call it before it trusts a token: until then, whoever can read
    /// namespaces can sign.
    #[doc(hidden)]
    pub fn set_secrets(&self, token_key: &[u8], administrator_token: &str) {
        let administrator_token = Some(administrator_token.to_owned());
        self.storage.lock().secrets = Secrets { token_key: token_key.into(), administrator_token };
    }

    /// Whose bearer token this is, if it is valid. Put the user among a request's extensions.
    #[doc(hidden)]
    pub fn authenticate(&self, token: &str) -> Option<Arc<User>> {
        authenticate(&self.storage, &self.options, token).map(Arc::new)
    }

    /// The answer to a request for a subresource of a pod that others serve, such as its log, if
    /// its user may not make it.
    #[doc(hidden)]
    pub fn refusal_of_pod(
        &self,
        request: &Request<Vec<u8>>,
        (verb, subresource): (&str, &str),
        namespace: &str,
        name: &str,
    ) -> Option<Response<StreamingBody>> {
        let pods = Attributes::on(builtin("Pod"));
        let attributes = Attributes { verb, subresource, namespace, name, ..pods };
        let allowed = self.user_of(request).and_then(|user| {
            user.map_or(Ok(()), |user| authorize(&self.storage, &user, attributes))
        });
        allowed.err().map(|error| respond(request, Err(error), &[]))
    }

    /// `None` stands for the administrator.
    pub(super) fn user_of(&self, request: &Request<Vec<u8>>) -> Result<Option<Arc<User>>> {
        let (caller, headers) = (request.extensions().get::<Arc<User>>(), request.headers());
        if !headers.keys().any(|name| name.as_str().starts_with("impersonate-")) {
            return Ok(caller.cloned());
        }
        let text = |value: &HeaderValue| String::from_utf8_lossy(value.as_bytes()).into_owned();
        let name: String = headers.get("impersonate-user").map(text).unwrap_or_default();
        let groups = headers.get_all("impersonate-group").iter().map(text).collect();
        let caller: &User = caller.map_or(User::administrator(), |caller| caller);
        impersonate(&self.storage, caller, &name, groups).map(Some)
    }
}
