//! An embedded store, and short ways to read and write it.

use std::time::Duration;

use serde_json::{Value, from_value, json};
use steadyloop::{Context, Manager};
use steadyloop_cluster::InProcess;
use steadyloop_kube::{Api, Client, Delete, DynamicObject, Kind, ObjectKey, Patch, Typed};
use steadyloop_store::{Options, Store};
use steadyloop_tests::Running;

pub(super) const SECOND: Duration = Duration::from_secs(1);

pub(super) struct Fixture {
    pub(super) cx: Context,
    pub(super) store: Store,
}

pub(super) fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

impl Fixture {
    pub(super) fn new(cx: Context) -> Self {
        let options = Options::new(cx.clock().clone(), cx.random().fork());
        Self { store: Store::new(options.service_range([127, 64, 0, 0].into(), 10)), cx }
    }

    /// A client with informers of its own, as another process would have.
    pub(super) fn client(&self) -> Client {
        Client::new(InProcess(self.store.clone()))
    }

    pub(super) fn create<K: Typed>(&self, name: &str, mut object: Value) {
        let kind = Kind::of::<K>();
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = kind.name().into();
        object["metadata"]["name"] = name.into();
        self.api::<K>().create(&self.cx, &from_value(object).unwrap()).unwrap();
    }

    /// The object, or null.
    pub(super) fn get<K: Typed>(&self, name: &str) -> Value {
        json!(self.api::<K>().get(&self.cx, &key_of::<K>(name)).unwrap())
    }

    pub(super) fn patch<K: Typed>(&self, name: &str, subresource: &str, patch: Value) {
        let (key, patch) = (key_of::<K>(name), Patch::Strategic(patch));
        self.api::<K>().patch_subresource(&self.cx, &key, subresource, patch).unwrap();
    }

    pub(super) fn delete<K: Typed>(&self, name: &str) {
        assert!(self.api::<K>().delete(&self.cx, &key_of::<K>(name)).unwrap());
    }

    pub(super) fn delete_within<K: Typed>(&self, name: &str, seconds: u32) {
        let options = Delete::new().grace(seconds * SECOND);
        assert!(self.api::<K>().delete_with(&self.cx, &key_of::<K>(name), &options).unwrap());
    }

    pub(super) fn run(&self, manager: Manager<'static>) -> Running {
        Running::start(manager.context(&self.cx))
    }

    fn api<K: Typed>(&self) -> Api<DynamicObject> {
        self.client().dynamic(&Kind::of::<K>())
    }
}

fn key_of<K: Typed>(name: &str) -> ObjectKey {
    match name.split_once('/') {
        Some((namespace, name)) => ObjectKey::new(namespace, name),
        None if Kind::of::<K>().is_namespaced() => key(name),
        None => ObjectKey::cluster(name),
    }
}

/// The `status` of one of an object's conditions.
pub(super) fn condition<'a>(object: &'a Value, kind: &str) -> &'a str {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == kind).and_then(|it| it["status"].as_str()).unwrap_or("")
}
