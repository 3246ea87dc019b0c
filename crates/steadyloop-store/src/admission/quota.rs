//! ResourceQuotas. A write is charged at once; the quota controller gives back what is freed.

use k8s_openapi::api::core::v1::ResourceQuotaSpec;
use serde::Deserialize;
use steadyloop_types::{Amount, Usage};

use super::Admission;
use crate::model::{Result, Value, containers};

impl Admission<'_> {
    /// The quotas that the write uses more of, with their new status.
    pub(crate) fn charge(&self, old: Option<&Value>, new: &Value) -> Result<Vec<Value>> {
        let namespace = new["metadata"]["namespace"].text();
        let can_grow = matches!(self.resource.builtin_kind(), "Service" | "PersistentVolumeClaim");
        let exempt = namespace.is_empty() || self.resource.builtin_kind() == "Event";
        if exempt || (old.is_some() && !can_grow) {
            return Ok(Vec::new());
        }
        let mut charged = Vec::new();
        for mut quota in self.transaction.list("resourcequotas", namespace) {
            if self.charge_one(&mut quota, old, new).map_err(|why| self.forbidden(new, why))? {
                charged.push(quota);
            }
        }
        Ok(charged)
    }

    /// Whether the quota changed.
    fn charge_one(
        &self,
        quota: &mut Value,
        old: Option<&Value>,
        new: &Value,
    ) -> Result<bool, String> {
        let resource = &*self.resource.id;
        let usage = Usage::of(resource, &new.to_serde());
        if !usage.is_in_scope(
            &ResourceQuotaSpec::deserialize(quota["spec"].to_serde()).unwrap_or_default(),
        ) {
            return Ok(false);
        }
        let before = old.map(|old| Usage::of(resource, &old.to_serde())).unwrap_or_default();
        let title = quota["metadata"]["name"].text().to_owned();
        let limits = quota["status"]["hard"].clone();
        let mut changed = false;
        for (name, hard) in
            limits.entries().filter(|(name, _)| Usage::resource_for(name) == Some(resource))
        {
            if let Some(container) = container_without(new, name) {
                return Err(format!("failed quota: {title}: must specify {name} for: {container}"));
            }
            let Some(used) = quota["status"]["used"].get(name).map(Value::amount) else {
                return Err(format!("status unknown for quota: {title}, resources: {name}"));
            };
            let taken =
                |usage: &Usage| usage.amounts().get(name.as_str()).copied().unwrap_or_default();
            let more = taken(&usage) - taken(&before);
            if more <= Amount::ZERO {
                continue;
            }
            if used + more > hard.amount() {
                return Err(format!(
                    "exceeded quota: {title}, requested: {name}={more}, used: {name}={used}, limited: {name}={}",
                    hard.text()
                ));
            }
            quota["status"]["used"].set(name, (used + more).to_string());
            changed = true;
        }
        Ok(changed)
    }
}

/// A quota on CPU or memory would mean nothing if a container could leave it unstated.
fn container_without<'a>(pod: &'a Value, quota_name: &str) -> Option<&'a str> {
    let (map, name) = quota_name.split_once('.').unwrap_or(("requests", quota_name));
    let lacks = |holder: &&Value| holder["resources"][map][name].is_null();
    if !matches!(name, "cpu" | "memory") || !lacks(&&pod["spec"]) {
        return None;
    }
    containers(&pod["spec"]).find(lacks).map(|container| container["name"].text())
}
