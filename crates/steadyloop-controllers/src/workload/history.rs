//! The ControllerRevisions in which StatefulSets and DaemonSets keep their earlier templates.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::{
    Client, Delete, Kind, Object, ObjectKey, Owner, Patch, Result, Selector, Typed,
};

use super::{Children, Manifest, Parent, Template, hashed_name, length, outdated};
use crate::view::Meta;

/// The label by which a pod names its revision.
pub(crate) const REVISION_HASH: &str = "controller-revision-hash";

#[derive(Debug, Deserialize)]
pub(crate) struct Revision {
    #[serde(rename = "metadata")]
    pub(crate) meta: Meta,
    #[serde(default)]
    revision: i64,
    #[serde(default)]
    data: Data,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Data {
    spec: DataSpec,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct DataSpec {
    template: Template,
}

/// One workload's revisions.
pub(crate) struct History {
    /// That of the present template.
    pub(crate) newest: Arc<Revision>,
    /// Oldest first.
    pub(crate) earlier: Vec<Arc<Revision>>,
    /// For the workload's status.
    pub(crate) collisions: Option<i32>,
}

/// What a workload's history is made from.
pub(crate) struct Present<'a> {
    pub(crate) parent: Parent<'a>,
    pub(crate) selector: &'a Selector,
    pub(crate) template: &'a Template,
    pub(crate) collisions: Option<i32>,
}

pub(crate) struct Revisions {
    pub(crate) children: Children<Revision>,
    client: Client,
    hash_label: &'static str,
}

impl Revisions {
    pub(crate) fn new(client: &Client, hash_label: &'static str) -> Self {
        Self { children: Children::new(client), client: client.clone(), hash_label }
    }

    /// Makes the present template the newest revision. A workload that is being deleted gets no new
    /// one, and so may have no history.
    ///
    /// Revisions are matched by their templates, so those that another program hashed are kept.
    pub(crate) fn record(&self, cx: &Context, present: &Present<'_>) -> Result<Option<History>> {
        let mut earlier = self.children.claim(cx, present.parent, present.selector, |_| true)?;
        earlier.sort_by_key(|it| (it.revision, it.meta.created));
        let next = earlier.last().map_or(1, |last| last.revision.saturating_add(1));
        let wanted = present.template.essence();
        let (newest, collisions) =
            match earlier.iter().rposition(|it| it.template().essence() == wanted) {
                Some(position) => {
                    let revision = earlier.remove(position);
                    if position < earlier.len() {
                        self.renumber(cx, &revision, next)?;
                    }
                    (revision, present.collisions)
                }
                None if present.parent.meta.is_terminating() => return Ok(None),
                None => self.create(cx, present, next)?,
            };
        Ok(Some(History { newest, earlier, collisions }))
    }

    /// Deletes the oldest revisions that are not in use, until `limit` of them are left.
    pub(crate) fn trim(
        &self,
        cx: &Context,
        history: &History,
        limit: Option<i32>,
        is_in_use: impl Fn(&Revision) -> bool,
    ) -> Result<()> {
        let unused =
            history.earlier.iter().rev().filter(|it| !it.meta.is_terminating() && !is_in_use(it));
        unused.skip(length(limit.unwrap_or(10))).try_for_each(|revision| {
            let meta = &revision.meta;
            self.children.api.delete_with(cx, &meta.key, &Delete::new().if_uid(&meta.uid)).map(drop)
        })
    }

    fn renumber(&self, cx: &Context, revision: &Revision, number: i64) -> Result<()> {
        let patch =
            json!({"metadata": {"resourceVersion": revision.meta.version}, "revision": number});
        self.children.api.patch(cx, &revision.meta.key, Patch::Merge(patch)).map(drop)
    }

    fn create(
        &self,
        cx: &Context,
        present: &Present<'_>,
        number: i64,
    ) -> Result<(Arc<Revision>, Option<i32>)> {
        let api = self.client.dynamic(self.children.api.kind());
        let mut collisions = present.collisions;
        loop {
            let revision = self.new_revision(present, number, collisions)?;
            match api.create(cx, &revision) {
                Err(error) if error.is_already_exists() => {}
                written => return Ok((Arc::new(written?.decode()?), collisions)),
            }
            let is_another = |other: Revision| {
                other.controller().is_none_or(|owner| owner.uid != &*present.parent.meta.uid)
                    || other.template().essence() != present.template.essence()
            };
            if !self.children.api.get(cx, &revision.key())?.is_some_and(is_another) {
                return Err(outdated(&revision.key()));
            }
            collisions = Some(collisions.unwrap_or(0).saturating_add(1));
        }
    }

    fn new_revision(
        &self,
        present: &Present<'_>,
        number: i64,
        collisions: Option<i32>,
    ) -> Result<NewRevision> {
        let Present { parent, template, .. } = *present;
        let hash = template.hash(collisions);
        let annotations = &parent.meta.annotations;
        let head = Manifest::child(self.children.api.kind(), parent)
            .named(&hashed_name(parent.meta.name(), &hash))
            .with(&["metadata", "labels"], json!(template.labels()))
            .with(
                &["metadata", "annotations"],
                json!(Some(annotations).filter(|it| !it.is_empty())),
            )
            .labelled(self.hash_label, hash)
            .with(&["revision"], number);
        // `kubectl rollout undo` applies the data as a strategic merge patch.
        let template = Manifest(template.to_value()).with(&["$patch"], "replace");
        Ok(NewRevision { head, data: as_go_writes(json!({"spec": {"template": template}}))? })
    }
}

/// kube-controller-manager compares revisions byte by byte, and would restart every pod over an
/// ampersand that is escaped differently.
fn as_go_writes(mut data: Value) -> serde_json::Result<Box<RawValue>> {
    data.sort_all_objects();
    let escaped = ['<', '>', '&', '\u{2028}', '\u{2029}']
        .into_iter()
        .fold(data.to_string(), |text, it| text.replace(it, &format!("\\u{:04x}", u32::from(it))));
    RawValue::from_string(escaped)
}

#[derive(Serialize, Deserialize)]
struct NewRevision {
    #[serde(flatten)]
    head: Manifest,
    data: Box<RawValue>,
}

impl Object for NewRevision {
    fn key(&self) -> ObjectKey {
        self.head.key()
    }

    fn uid(&self) -> &str {
        self.head.uid()
    }

    fn controller(&self) -> Option<Owner<'_>> {
        self.head.controller()
    }
}

impl Revision {
    pub(crate) fn template(&self) -> &Template {
        &self.data.spec.template
    }
}

impl Object for Revision {
    fn key(&self) -> ObjectKey {
        self.meta.key()
    }

    fn uid(&self) -> &str {
        &self.meta.uid
    }

    fn controller(&self) -> Option<Owner<'_>> {
        self.meta.controller()
    }
}

impl Typed for Revision {
    fn served_as() -> Kind {
        Kind::namespaced("apps/v1", "ControllerRevision", "controllerrevisions")
    }
}

impl AsRef<Meta> for Revision {
    fn as_ref(&self) -> &Meta {
        &self.meta
    }
}
