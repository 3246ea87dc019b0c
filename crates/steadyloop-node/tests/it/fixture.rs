//! An embedded store, and short ways to write to it and wait on it.

use std::thread::{self, JoinHandle};
use std::time::Duration;

use serde_json::{Value, from_value, json};
use steadyloop::{Context, Loop, Manager, RunError, Stop, Trigger};
use steadyloop_cluster::InProcess;
use steadyloop_kube::{Api, Client, Delete, DynamicObject, Kind, ObjectKey, Patch, Typed};
use steadyloop_store::{Options, Store};

pub(crate) const SECOND: Duration = Duration::from_secs(1);

pub(crate) struct Fixture {
    pub(crate) cx: Context,
    pub(crate) store: Store,
}

/// A manager on its own threads, which is stopped and joined on drop.
pub(crate) struct Running(Trigger, Option<JoinHandle<Result<(), RunError>>>);

pub(crate) fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

/// Polls until `look` finds something. The limit is for a test that fails.
#[track_caller]
pub(crate) fn eventually<T>(what: &str, look: impl FnMut() -> Option<T>) -> T {
    let cx = Context::background().with_timeout(60 * SECOND);
    let Ok(found) = Loop::every(SECOND / 100).until(&cx, look) else { panic!("never saw {what}") };
    found
}

impl Fixture {
    pub(crate) fn new(cx: Context) -> Self {
        let options = Options::new(cx.clock().clone(), cx.random().fork());
        Self { store: Store::new(options.service_range([127, 64, 0, 0].into(), 10)), cx }
    }

    /// A client with informers of its own, as another process would have.
    pub(crate) fn client(&self) -> Client {
        Client::new(InProcess(self.store.clone()))
    }

    pub(crate) fn create<K: Typed>(&self, name: &str, mut object: Value) {
        let kind = Kind::of::<K>();
        object["apiVersion"] = kind.api_version().into();
        object["kind"] = kind.name().into();
        object["metadata"]["name"] = name.into();
        self.api::<K>().create(&self.cx, &from_value(object).unwrap()).unwrap();
    }

    /// The object, or null.
    pub(crate) fn get<K: Typed>(&self, name: &str) -> Value {
        json!(self.api::<K>().get(&self.cx, &key_of::<K>(name)).unwrap())
    }

    pub(crate) fn patch<K: Typed>(&self, name: &str, subresource: &str, patch: Value) {
        let (key, patch) = (key_of::<K>(name), Patch::Strategic(patch));
        self.api::<K>().patch_subresource(&self.cx, &key, subresource, patch).unwrap();
    }

    pub(crate) fn delete<K: Typed>(&self, name: &str) {
        assert!(self.api::<K>().delete(&self.cx, &key_of::<K>(name)).unwrap());
    }

    pub(crate) fn delete_within<K: Typed>(&self, name: &str, seconds: u32) {
        let options = Delete::new().grace(seconds * SECOND);
        assert!(self.api::<K>().delete_with(&self.cx, &key_of::<K>(name), &options).unwrap());
    }

    pub(crate) fn run(&self, manager: Manager<'static>) -> Running {
        let (trigger, stop) = Stop::new();
        let manager = manager.context(&self.cx);
        let run = move || manager.run(2, stop.receiver().clone());
        Running(trigger, Some(thread::Builder::new().spawn(run).unwrap()))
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
pub(crate) fn condition<'a>(object: &'a Value, kind: &str) -> &'a str {
    let mut conditions = object["status"]["conditions"].as_array().into_iter().flatten();
    conditions.find(|it| it["type"] == kind).and_then(|it| it["status"].as_str()).unwrap_or("")
}

impl Drop for Running {
    fn drop(&mut self) {
        self.0.stop();
        self.1.take().unwrap().join().unwrap().unwrap();
    }
}
