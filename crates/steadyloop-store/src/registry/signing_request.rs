//! Certificate signing requests: who asks, who approves and who signs.

use std::collections::BTreeMap;

use super::write::Write;
use crate::model::{Result, Value};

impl Write<'_, '_> {
    /// A new request names whoever makes it, and not whom its body names.
    pub(super) fn name_requester(&self, spec: &mut Value) {
        let user = self.request.user();
        spec.set("username", &*user.name);
        spec.set("groups", Value::from_iter(user.groups.iter().cloned()));
        spec.set("uid", user.uid.clone());
        spec.set("extra", user.extra.clone());
    }

    /// Only `approval` may approve or deny, and only `status` may give the certificate.
    pub(super) fn review_signing_request(&self, old: &Value, new: &mut Value) -> Result<()> {
        let decisions = |request: &Value| -> Vec<Value> {
            let conditions = request.at("status.conditions").items().iter();
            conditions
                .filter(|each| matches!(each["type"].text(), "Approved" | "Denied"))
                .cloned()
                .collect()
        };
        new.copy("spec", old);
        if self.request.subresource == "approval" {
            new["status"].copy("certificate", &old["status"]);
        } else if decisions(old) != decisions(new) {
            let why = "only the approval subresource may change an Approved or Denied condition";
            return Err(self.invalid("status.conditions", why));
        }
        if self.request.subresource == "approval" {
            self.authorize_signer("approve", old)?;
        } else if old.at("status.certificate") != new.at("status.certificate") {
            self.authorize_signer("sign", old)?;
        }
        let earlier: BTreeMap<&str, &Value> = old
            .at("status.conditions")
            .items()
            .iter()
            .map(|each| (each["type"].text(), each))
            .collect();
        for condition in new["status"].items_in("conditions") {
            let same = earlier
                .get(condition.at("type").text())
                .filter(|each| each["status"] == condition["status"]);
            let since = same.and_then(|each| each["lastTransitionTime"].as_str());
            condition.set_default("lastUpdateTime", self.now);
            condition.set_default("lastTransitionTime", since.unwrap_or(self.now));
        }
        Ok(())
    }
}
