//! A test's own reads and writes, each in one line.

use std::io;
use std::sync::Arc;

use serde::Serialize;
use serde_json::Value;
use steadyloop::Context;
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_kube::transport::{Lines, Transport};
use steadyloop_kube::{Client, CustomResourceExt, Kind, ObjectKey, Patch, Typed};

use super::{TestCluster, key_in_namespace};
use crate::manifests::Manifests;

impl TestCluster {
    /// Applies a typed object, a `json!` value, a list of either, or the text of a manifest file.
    ///
    /// It is a server-side apply, so fields that the last one set and this leaves out are removed.
    /// A field that the kind does not have is an error.
    #[track_caller]
    pub fn apply(&self, objects: impl Serialize) {
        let warnings = self.apply_manifests(&manifests_of(objects));
        let unknown: Vec<String> =
            warnings.into_iter().filter(|warning| warning.contains("unknown field")).collect();
        assert!(unknown.is_empty(), "{}", unknown.join("\n"));
    }

    /// Applies manifests that were read from files, and returns the warnings.
    #[track_caller]
    pub fn apply_manifests(&self, manifests: &Manifests) -> Vec<String> {
        let what = format_args!("apply {}", manifests.summary());
        succeeded(succeeded(self.sim.write(what, || manifests.apply_to(&self.store))))
    }

    /// Creates or updates the CustomResourceDefinition of `K`, whose objects are then served.
    #[track_caller]
    pub fn install_crd<K: CustomResourceExt>(&self) {
        succeeded(self.client.install_crd::<K>(self.context()));
    }

    /// The object as the store has it now.
    #[track_caller]
    pub fn get<K: Typed>(&self, name: &str) -> Option<K> {
        succeeded(self.client.api().get(self.context(), &key_of(&K::served_as(), name)))
    }

    /// Every object of a kind, in order of namespace and name.
    #[track_caller]
    pub fn list<K: Typed>(&self) -> Vec<K> {
        succeeded(self.client.api().list(self.context()))
    }

    /// Changes an object by a JSON merge patch. A field that the kind does not have is an error.
    #[track_caller]
    pub fn patch<K: Typed>(&self, name: &str, patch: Value) {
        let key = key_of(&K::served_as(), name);
        succeeded(self.strict_client().api::<K>().patch(self.context(), &key, Patch::Merge(patch)));
    }

    /// Changes an object's status by a JSON merge patch, which starts `{"status": …}`.
    #[track_caller]
    pub fn patch_status<K: Typed>(&self, name: &str, patch: Value) {
        let key = key_of(&K::served_as(), name);
        succeeded(self.strict_client().api::<K>().patch_status(
            self.context(),
            &key,
            Patch::Merge(patch),
        ));
    }

    /// Asks for an object to be deleted, and returns whether it existed.
    #[track_caller]
    pub fn delete<K: Typed>(&self, name: &str) -> bool {
        succeeded(self.client.api::<K>().delete(self.context(), &key_of(&K::served_as(), name)))
    }

    fn strict_client(&self) -> Client {
        Client::new(RefusingUnknownFields(Arc::clone(self.client.transport())))
    }
}

/// A server would drop a misspelt field, and the test would go on without its change.
struct RefusingUnknownFields(Arc<dyn Transport>);

impl Transport for RefusingUnknownFields {
    fn send(&self, cx: &Context, mut request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        let strict: String = format!("{}?fieldValidation=Strict", request.uri().path());
        *request.uri_mut() = strict.parse().map_err(io::Error::other)?;
        self.0.send(cx, request)
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        self.0.stream(cx, request)
    }
}

#[track_caller]
pub(super) fn manifests_of(objects: impl Serialize) -> Manifests {
    let text = match succeeded(serde_json::to_value(objects)) {
        Value::String(text) => text,
        Value::Array(objects) => objects.iter().map(|object| format!("{object}\n")).collect(),
        object => object.to_string(),
    };
    succeeded(Manifests::parse("manifest", text))
}

fn key_of(kind: &Kind, name: &str) -> ObjectKey {
    if kind.is_namespaced() { key_in_namespace(name) } else { ObjectKey::cluster(name) }
}

/// Like `unwrap`, with the error's words and not its structure.
#[track_caller]
pub(super) fn succeeded<T>(result: Result<T, impl std::error::Error>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("{error}"),
    }
}
