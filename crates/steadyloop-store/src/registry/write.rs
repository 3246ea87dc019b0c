//! What every write has in common.

use jiff::Timestamp;

use super::Outcome;
use crate::admission::Admission;
use crate::model::{
    ManagerSource, Options, RequestInfo, Resource, Result, StatusError, Value, builtin, key, quote,
};
use crate::rules::FieldManager;
use crate::storage::{Operation, Storage, Transaction};

/// One attempt at a request's writes. Its objects are in the request's API version.
pub(super) struct Write<'a, 'storage> {
    pub(super) transaction: &'a mut Transaction<'storage>,
    pub(super) request: &'a RequestInfo,
    pub(super) resource: &'a Resource,
    pub(super) options: &'a Options,
    /// The time, to the second, as objects hold it.
    pub(super) now: &'a str,
    /// Whether this is a server-side apply, which has said itself who owns what.
    pub(super) is_apply: bool,
}

/// What to answer with once the transaction has committed.
pub(super) enum Answer {
    /// This status, and the object that the first write stored.
    Written(u16),
    Given(Outcome),
}

impl Answer {
    /// An object that is not written, as after a dry run or a change of nothing.
    pub(super) fn unwritten(code: u16, object: Value) -> Self {
        Self::Given(Outcome::Object(code, object, None))
    }
}

impl<'storage> Write<'_, 'storage> {
    pub(super) fn run(
        storage: &Storage,
        options: &Options,
        request: &RequestInfo,
        work: &mut dyn FnMut(&mut Write) -> Result<Answer>,
    ) -> Result<Outcome> {
        let second: i64 = options.now().as_second();
        let (resource, now) = (&*request.resource, &timestamp(second));
        let (answer, first) = storage.transact(second, |transaction| {
            let mut write = Write { transaction, request, resource, options, now, is_apply: false };
            let answer = work(&mut write)?;
            write.release_definition()?;
            Ok(answer)
        })?;
        Ok(match answer {
            Answer::Given(outcome) => outcome,
            Answer::Written(code) => {
                let first = first.expect("only `stage` gives this answer");
                Outcome::Object(code, first.object.value.clone(), first.printed)
            }
        })
    }

    /// The object that the path names.
    pub(super) fn existing(&self) -> Result<Value> {
        let RequestInfo { namespace, name, .. } = self.request;
        let stored = self.transaction.get(&self.resource.id, key(namespace, name));
        let stored = stored.ok_or_else(|| StatusError::not_found(self.resource, name))?;
        self.served(stored)
    }

    /// Refuses the write if `expected` has a UID or a version that is not the object's.
    pub(super) fn check_preconditions(&self, expected: &Value, old: &Value) -> Result<()> {
        let old = &old["metadata"];
        let why = match ["uid", "resourceVersion"].map(|field| quote(expected[field].text())) {
            [uid, _] if !uid.is_empty() && old["uid"] != uid => format!(
                "Precondition failed: UID in precondition: {uid}, UID in object meta: {}",
                old["uid"].text()
            ),
            [_, "" | "0"] => return Ok(()),
            [_, version] if old["resourceVersion"] == version => return Ok(()),
            [_, version] if version.parse::<u64>().is_err() => {
                let why =
                    format_args!("resourceVersion {version:?} is not a number: invalid syntax");
                return Err(StatusError::unclassified(why));
            }
            _ => "the object has been modified; please apply your changes to the latest version \
                  and try again"
                .to_owned(),
        };
        Err(StatusError::conflict(self.resource, old["name"].text(), why))
    }

    /// Saves an object that a client has shaped, if the namespace's quotas have room for it.
    pub(super) fn save(&mut self, old: Option<&Value>, new: Value) -> Result<Answer> {
        self.authorize_content(old, &new)?;
        let charged = self.admission().charge(old, &new)?;
        let answer = self.stage(Operation::Save, if old.is_some() { 200 } else { 201 }, new)?;
        for quota in charged {
            self.on(builtin("ResourceQuota")).stage(Operation::Edit, 200, quota)?;
        }
        Ok(answer)
    }

    /// Adds a write to the transaction, unless this is a dry run.
    pub(super) fn stage(
        &mut self,
        operation: Operation,
        code: u16,
        value: Value,
    ) -> Result<Answer> {
        if self.request.dry_run {
            operation.check_size(value.to_bytes().len())?;
            return Ok(Answer::unwritten(code, value));
        }
        let stored: Value = self.stored(value)?;
        self.transaction.stage(&self.resource.id, operation, stored);
        Ok(Answer::Written(code))
    }

    /// The same attempt, for objects of another kind.
    pub(super) fn on<'b>(&'b mut self, resource: &'b Resource) -> Write<'b, 'storage> {
        Write { transaction: self.transaction, resource, ..*self }
    }

    pub(super) fn admission(&self) -> Admission<'_> {
        let Self { resource, options, now, .. } = *self;
        Admission { transaction: self.transaction, resource, options, now }
    }

    pub(super) fn manager(&self) -> FieldManager<'_> {
        let Self { request, resource, now, .. } = *self;
        FieldManager {
            name: &request.field_manager,
            resource,
            subresource: &request.subresource,
            now,
        }
    }

    /// Records who changed what, if the object is tracked or this write starts that.
    pub(super) fn track(&self, old: Option<&Value>, new: &mut Value) {
        let starts = match self.request.manager_source {
            ManagerSource::Parameter => true,
            ManagerSource::UserAgent => old.is_none(),
            ManagerSource::None => false,
        };
        if self.is_apply {
            self.manager().date_apply(new);
        } else if starts || !new.at("metadata.managedFields").is_null() {
            self.manager().record_update(old, new);
        }
    }
}

pub(super) fn timestamp(second: i64) -> String {
    format!("{:.0}", Timestamp::from_second(second).unwrap_or(Timestamp::MAX))
}

/// Whether nothing but a grace period can keep the object from being removed.
pub(super) fn is_finalized(resource: &Resource, value: &Value) -> bool {
    value["metadata"]["finalizers"].items().is_empty()
        && (resource.builtin_kind() != "Namespace"
            || value["spec"]["finalizers"].items().is_empty())
}

pub(super) fn drop_repeated_owners(metadata: &mut Value) {
    if metadata.at("ownerReferences").items().len() > 1 {
        let mut seen = hashbrown::HashSet::new();
        metadata.retain_in("ownerReferences", |owner| seen.insert(owner.clone()));
    }
}
