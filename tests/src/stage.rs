//! One namespace of any cluster, read and written as plain JSON.

use k8s_openapi::api::storage::v1::VolumeAttachment;
use k8s_openapi::api::{apps::v1 as apps, batch::v1 as batch, core::v1 as core};
use k8s_openapi::api::{coordination::v1::Lease, discovery::v1::EndpointSlice};
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::{
    Api, Client, Delete, DynamicObject, Kind, ObjectKey, Patch, retry_on_conflict,
};

use crate::eventually;

/// Everything that a stage can hold.
const KINDS: &[fn() -> Kind] = &[
    Kind::of::<apps::ControllerRevision>,
    Kind::of::<apps::DaemonSet>,
    Kind::of::<apps::Deployment>,
    Kind::of::<apps::ReplicaSet>,
    Kind::of::<apps::StatefulSet>,
    Kind::of::<batch::CronJob>,
    Kind::of::<batch::Job>,
    Kind::of::<core::ConfigMap>,
    Kind::of::<core::Endpoints>,
    Kind::of::<core::Event>,
    Kind::of::<core::Namespace>,
    Kind::of::<core::Node>,
    Kind::of::<core::PersistentVolume>,
    Kind::of::<core::PersistentVolumeClaim>,
    Kind::of::<core::Pod>,
    Kind::of::<core::ReplicationController>,
    Kind::of::<core::ResourceQuota>,
    Kind::of::<core::Secret>,
    Kind::of::<core::Service>,
    Kind::of::<core::ServiceAccount>,
    Kind::of::<EndpointSlice>,
    Kind::of::<Lease>,
    Kind::of::<k8s_openapi::api::policy::v1::PodDisruptionBudget>,
    Kind::of::<VolumeAttachment>,
];

/// A namespace for a scenario. Kinds are named by their plurals, and every failure panics.
/// Kinds that have no namespace can be reached from any stage.
pub struct Stage {
    client: Client,
    cx: Context,
    namespace: String,
}

impl Stage {
    /// Creates the namespace if it is missing.
    pub fn new(client: &Client, cx: &Context, namespace: &str) -> Self {
        let namespaces = client.dynamic::<DynamicObject>(&Kind::of::<core::Namespace>());
        let object =
            json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}});
        if namespaces.get(cx, &ObjectKey::cluster(namespace)).unwrap().is_none()
            && let Err(error) = namespaces.create(cx, &serde_json::from_value(object).unwrap())
        {
            assert!(error.is_already_exists(), "{error}");
        }
        Self { client: client.clone(), cx: cx.clone(), namespace: namespace.to_owned() }
    }

    /// The namespace's name.
    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    /// Creates an object, which needs no `apiVersion` or `kind`.
    #[track_caller]
    pub fn create(&self, plural: &str, mut object: Value) {
        let api = self.api(plural);
        object["apiVersion"] = api.kind().api_version().into();
        object["kind"] = api.kind().name().into();
        let object: DynamicObject = serde_json::from_value(object).unwrap();
        // A real server answers with a conflict when it loses a race to charge a quota.
        retry_on_conflict(&self.cx, || api.create(&self.cx, &object)).unwrap();
    }

    /// The object, or null.
    #[track_caller]
    pub fn get(&self, plural: &str, name: &str) -> Value {
        json!(self.api(plural).get(&self.cx, &self.key(name)).unwrap())
    }

    /// In the order of their names.
    #[track_caller]
    pub fn list(&self, plural: &str) -> Vec<Value> {
        self.api(plural).list(&self.cx).unwrap().iter().map(|object| json!(object)).collect()
    }

    /// In order.
    #[track_caller]
    pub fn names(&self, plural: &str) -> Vec<String> {
        let objects = self.api(plural).list(&self.cx).unwrap();
        objects.into_iter().filter_map(|object| object.metadata.name).collect()
    }

    /// Applies a JSON merge patch, to the status subresource if it has a `status`.
    #[track_caller]
    pub fn patch(&self, plural: &str, name: &str, patch: Value) {
        let subresource = if patch.get("status").is_some() { "status" } else { "" };
        let (key, patch) = (self.key(name), Patch::Merge(patch));
        self.api(plural).patch_subresource(&self.cx, &key, subresource, patch).unwrap();
    }

    /// Deletes an object that exists.
    #[track_caller]
    pub fn delete(&self, plural: &str, name: &str) {
        assert!(self.delete_with(plural, name, &Delete::new()), "no {plural} {name}");
    }

    /// Deletes an object, and says whether it existed.
    #[track_caller]
    pub fn delete_with(&self, plural: &str, name: &str, options: &Delete) -> bool {
        self.api(plural).delete_with(&self.cx, &self.key(name), options).unwrap()
    }

    /// Waits, in real time, until the status is about the present spec and has the fields of `wanted`.
    #[track_caller]
    pub fn wait_for_status(&self, plural: &str, name: &str, wanted: Value) {
        eventually(&format!("{plural} {} has the status {wanted}", self.key(name)), || {
            let object = self.get(plural, name);
            let observed = object["status"].get("observedGeneration");
            let is_current = observed.is_none_or(|it| *it == object["metadata"]["generation"]);
            (is_current && includes(&object["status"], &wanted)).then_some(())
        });
    }

    fn api(&self, plural: &str) -> Api<DynamicObject> {
        let kind = KINDS.iter().map(|kind| kind()).find(|kind| kind.plural() == plural);
        self.client.dynamic(&kind.expect("a plural in KINDS")).within(&self.namespace)
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(&self.namespace, name)
    }
}

/// Whether `whole` has every field of `part`, and for each item of a list one that includes it.
pub fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(fields)) => fields.iter().all(|(name, it)| includes(&whole[name], it)),
        (Value::Array(have), Value::Array(wanted)) => {
            wanted.iter().all(|wanted| have.iter().any(|item| includes(item, wanted)))
        }
        _ => whole == part,
    }
}

/// An object of any kind that has a selector and a template, whose spec also has `more`.
pub fn workload(name: &str, more: Value) -> Value {
    let mut spec = template("1");
    merge(&mut spec, json!({"selector": {"matchLabels": {"app": name}}}));
    merge(&mut spec, json!({"template": {"metadata": {"labels": {"app": name}}}}));
    merge(&mut spec, more);
    json!({"metadata": {"name": name}, "spec": spec})
}

/// A Job whose spec also has `more`, and whose pods have `annotations` for simulated nodes.
pub fn job(name: &str, more: Value, annotations: Value) -> Value {
    let mut spec = template("1");
    let pod = json!({"metadata": {"annotations": annotations}, "spec": {"restartPolicy": "Never"}});
    merge(&mut spec, json!({"template": pod}));
    merge(&mut spec, more);
    json!({"metadata": {"name": name}, "spec": spec})
}

/// The patch that moves a [`workload`] to another version of its image.
pub fn release(version: &str) -> Value {
    json!({"spec": template(version)})
}

fn template(version: &str) -> Value {
    // Go escapes the ampersands in JSON, and so in the revisions that it compares.
    let container = json!({"name": "main", "image": format!("app:{version}"), "args": ["a && b"]});
    json!({"template": {"spec": {"containers": [container]}}})
}

fn merge(base: &mut Value, more: Value) {
    match more {
        Value::Object(fields) if base.is_object() => {
            fields.into_iter().for_each(|(name, value)| merge(&mut base[name], value));
        }
        other => *base = other,
    }
}
