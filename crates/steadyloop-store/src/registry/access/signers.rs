//! Who may decide on a signing request, or sign it.

use super::rbac::{Attributes, BINDINGS, Grants};
use crate::model::{Result, StatusError, Value};
use crate::registry::write::Write;

impl Write<'_, '_> {
    /// Checks that the user may `approve` or `sign` for the request's signer, or for its whole domain.
    pub(in crate::registry) fn authorize_signer(&self, verb: &str, request: &Value) -> Result<()> {
        let (user, signer) = (self.request.user(), request.at("spec.signerName").text());
        if user.is_privileged() {
            return Ok(());
        }
        let grants = self.transaction.read(BINDINGS, |state| Grants::of(state, user, ""));
        let domain = format!("{}/*", signer.split('/').next().unwrap_or_default());
        let signers = Attributes { verb, resource: "signers", ..Attributes::on(self.resource) };
        if [signer, &domain]
            .into_iter()
            .any(|name| grants.allowing(Attributes { name, ..signers }).is_some())
        {
            return Ok(());
        }
        let why = format_args!("user not permitted to {verb} requests with signerName {signer:?}");
        Err(StatusError::forbidden(self.resource, &self.request.name, why))
    }
}
