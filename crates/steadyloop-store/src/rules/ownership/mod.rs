//! Who set which field, and server-side apply.
//!
//! An object is tracked if it was created with a `User-Agent`, or from the first write that names a
//! `fieldManager`. Clients in the store's process send no `User-Agent`, so their objects have no
//! `managedFields`, which spares them about half of their size and cost.

mod fields;
mod merge;

use smol_str::SmolStr;

use crate::model::{Cause, Resource, Result, StatusError, Value, json, quote};
use crate::rules::{MAX_CAUSES, Pass};
pub(crate) use fields::item_step;
use fields::{Difference, FieldSet};

const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// Past this many managers that only update, the oldest are merged into one.
const MAX_UPDATERS: usize = 10;
const UNOWNED_METADATA: &str = "f:name f:namespace f:uid f:resourceVersion f:generation \
    f:creationTimestamp f:managedFields f:selfLink";

/// Whoever makes a write, and through what.
#[derive(Clone, Copy)]
pub(crate) struct FieldManager<'a> {
    pub(crate) name: &'a str,
    pub(crate) resource: &'a Resource,
    pub(crate) subresource: &'a str,
    pub(crate) now: &'a str,
}

/// An entry of `managedFields`.
struct Entry {
    /// Its `fieldsV1` is out of date until the entry is written.
    header: Value,
    fields: FieldSet,
}

impl FieldManager<'_> {
    /// Gives this manager what changed from `old` to `new`, in `new`'s `managedFields`.
    pub(crate) fn record_update(&self, old: Option<&Value>, new: &mut Value) {
        let blank = || {
            let mut blank = json!({ "metadata": {} });
            if !self.resource.custom {
                self.resource.schema().conform(&mut blank, &Value::Null, Pass::Object);
            }
            blank
        };
        let old = old.map_or_else(blank, Value::clone);
        let mut entries = read_entries(new);
        let Difference { changed, removed } = self.difference(&old, new);
        for entry in &mut entries {
            entry.fields = entry.fields.without(&changed).without(&removed);
        }
        if !changed.is_empty() {
            let mut own = self.take_entry(&mut entries, "Update");
            own.fields = own.fields.union(&changed);
            own.header.set("time", self.now);
            entries.push(own);
        }
        write_entries(new, entries);
    }

    /// The object that results from applying a configuration to `live`, which is null if absent.
    pub(crate) fn apply(&self, live: &Value, configuration: &Value, force: bool) -> Result<Value> {
        let schema = self.resource.schema();
        let mut new = live.clone();
        if !live.is_null() && live["metadata"]["managedFields"].is_null() {
            let earlier = FieldManager { name: "before-first-apply", subresource: "", ..*self };
            earlier.record_update(None, &mut new);
        }
        let mut others = read_entries(&new);
        let mut own = self.take_entry(&mut others, "Apply");
        let wanted = self.ownable(FieldSet::of_configuration(schema, configuration, false));
        let before = std::mem::replace(&mut own.fields, wanted);
        let inherited = self.applied_client_side(live);

        new = merge::merge(schema, &new, configuration);
        let owned = own.fields.union(&fields_of(&others));
        merge::prune(schema, &mut new, &before, &owned);

        let Difference { changed, removed } = self.difference(live, &new);
        if !force {
            refuse_conflicts(&others, &changed.without(&inherited.clone().unwrap_or_default()))?;
        }
        for entry in &mut others {
            entry.fields = entry.fields.without(&changed).without(&removed);
        }
        if own.fields != before {
            own.header.set("time", self.now);
        }
        if inherited.is_some() {
            // Kept up to date, so that one can go back to applying on the client.
            new["metadata"]["annotations"].set(LAST_APPLIED, format!("{configuration}\n"));
        }
        others.push(own);
        write_entries(&mut new, others);
        Ok(new)
    }

    /// Dates this manager's apply. Only a write that changes the object does, so others stay no-ops.
    pub(crate) fn date_apply(&self, new: &mut Value) {
        let entries = new["metadata"].items_in("managedFields").iter_mut();
        entries.filter(|entry| self.is(entry, "Apply")).for_each(|own| own.set("time", self.now));
    }

    /// What kubectl's last client-side apply set and nobody has changed since, which kubectl may now
    /// change without a conflict.
    fn applied_client_side(&self, live: &Value) -> Option<FieldSet> {
        let last = live["metadata"]["annotations"][LAST_APPLIED]
            .as_str()
            .filter(|_| self.name == "kubectl")?;
        let (last, schema) = (serde_json::from_str(last).ok()?, self.resource.schema());
        let changed_since = Difference::between(schema, &last, live).changed;
        Some(FieldSet::of_configuration(schema, &last, false).without(&changed_since))
    }

    fn difference(&self, old: &Value, new: &Value) -> Difference {
        let Difference { changed, removed } = Difference::between(self.resource.schema(), old, new);
        Difference { changed: self.ownable(changed), removed: self.ownable(removed) }
    }

    /// Leaves out what identifies an object, and what this subresource cannot change.
    fn ownable(&self, fields: FieldSet) -> FieldSet {
        let of_status = matches!(self.subresource, "status" | "approval");
        let ownable = fields.children().filter(|(step, _)| match &**step {
            "f:apiVersion" | "f:kind" => false,
            "f:status" => of_status || !self.resource.has_status,
            "f:metadata" => !(of_status && self.resource.custom),
            _ => !of_status,
        });
        let is_owned = |(step, _): &(SmolStr, _)| !UNOWNED_METADATA.split(' ').any(|it| it == step);
        FieldSet::new(
            false,
            ownable.map(|(step, child)| match &*step {
                "f:metadata" => (step, FieldSet::new(false, child.children().filter(is_owned))),
                _ => (step, child),
            }),
        )
    }

    fn is(&self, header: &Value, operation: &str) -> bool {
        header["manager"] == self.name
            && header["operation"] == operation
            && header["subresource"].text() == self.subresource
    }

    fn take_entry(&self, entries: &mut Vec<Entry>, operation: &str) -> Entry {
        let found = entries.iter().position(|entry| self.is(&entry.header, operation));
        let mut entry = found.map(|index| entries.remove(index)).unwrap_or_else(|| Entry {
            header: json!({ "manager": self.name, "operation": operation, "fieldsType": "FieldsV1" }),
            fields: FieldSet::default(),
        });
        entry.header.set("apiVersion", &*self.resource.api_version);
        entry.header.set("subresource", Some(self.subresource).filter(|name| !name.is_empty()));
        entry
    }
}

/// By halves, since each union copies all that it has gathered.
fn fields_of(entries: &[Entry]) -> FieldSet {
    match entries.split_at(entries.len() / 2) {
        ([], rest) => rest.first().map(|only| only.fields.clone()).unwrap_or_default(),
        (first, second) => fields_of(first).union(&fields_of(second)),
    }
}

fn refuse_conflicts(others: &[Entry], changed: &FieldSet) -> Result<()> {
    let (mut causes, mut lines, mut count) = (Vec::new(), Vec::new(), 0);
    for entry in others {
        let (contested, mut paths) = (entry.fields.intersection(changed), Vec::new());
        count += contested.len();
        contested.paths("", &mut paths);
        paths.truncate(MAX_CAUSES - causes.len());
        if paths.is_empty() {
            continue;
        }
        let manager = describe(&entry.header);
        lines.push(format!("conflicts with {manager}:"));
        lines.extend(paths.iter().map(|path| format!("- {path}")));
        causes.extend(paths.into_iter().map(|field| Cause {
            reason: "FieldManagerConflict",
            message: format!("conflict with {manager}"),
            field,
        }));
    }
    let message = match &causes[..] {
        [] => return Ok(()),
        [only] => format!("Apply failed with 1 conflict: {}: {}", only.message, only.field),
        _ => format!("Apply failed with {count} conflicts: {}", lines.join("\n")),
    };
    Err(StatusError::new(409, "Conflict", message).caused_by(&causes))
}

/// A manager, as a conflict names it.
fn describe(header: &Value) -> String {
    let mut text = format!("{:?}", quote(header["manager"].text()));
    if let Some(subresource) = header["subresource"].as_str() {
        text += &format!(" with subresource {:?}", quote(subresource));
    }
    if header["operation"] == "Update" {
        text += &format!(" using {}", quote(header["apiVersion"].text()));
    }
    text
}

fn read_entries(object: &Value) -> Vec<Entry> {
    let entry = |entry: &Value| {
        let fields = Some(&entry["fieldsV1"]).filter(|fields| !fields.fields().is_empty());
        Entry { header: entry.clone(), fields: FieldSet(fields.cloned().into()) }
    };
    object["metadata"]["managedFields"].items().iter().map(entry).collect()
}

fn write_entries(object: &mut Value, mut entries: Vec<Entry>) {
    entries.retain(|entry| !entry.fields.is_empty());
    entries.sort_by_cached_key(|entry| {
        ["operation", "time", "manager", "subresource"]
            .map(|key| SmolStr::new(entry.header[key].text()))
    });
    let oldest_updater = entries.partition_point(|entry| entry.header["operation"] != "Update");
    let surplus = (entries.len() - oldest_updater).saturating_sub(MAX_UPDATERS);
    if surplus > 0 {
        let next_oldest: Vec<Entry> =
            entries.drain(oldest_updater + 1..=oldest_updater + surplus).collect();
        let oldest = &mut entries[oldest_updater];
        oldest.header.set("manager", "ancient-changes");
        oldest.fields = oldest.fields.union(&fields_of(&next_oldest));
    }
    let written = entries.into_iter().map(|Entry { mut header, fields }| {
        header.set("fieldsV1", fields.0);
        header
    });
    let written: Vec<_> = written.collect();
    object["metadata"].set("managedFields", Some(written).filter(|all| !all.is_empty()));
}
