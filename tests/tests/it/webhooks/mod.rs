//! Webhooks: the handlers, their certificates, and the embedded store's calls.

mod calls;
mod certificates;
mod handlers;
pub(crate) mod metrics;
mod versions;

use serde_json::{Value, from_value, json};
use steadyloop::Context;
use steadyloop_cluster::{Cluster, TestCluster, TestClusterBuilder};
use steadyloop_kube::{Client, DynamicObject, ObjectKey, Patch, Result};
use steadyloop_tests::ControlPlane;
use steadyloop_webhook::{Denial, Webhooks};

macro_rules! backup_version {
    ($module:ident, $version:literal, $size:ident) => {
        mod $module {
            use serde::{Deserialize, Serialize};

            #[derive(
                Clone,
                Debug,
                Deserialize,
                Serialize,
                schemars::JsonSchema,
                steadyloop_kube::CustomResource,
            )]
            #[kube(crates(kube_core = "steadyloop_kube::kube_core"))]
            #[kube(group = "example.com", version = $version, kind = "Backup", namespaced)]
            pub(super) struct BackupSpec {
                pub(super) $size: i64,
                pub(super) class: Option<String>,
            }
        }
    };
}

backup_version!(v1, "v1", gigabytes);
backup_version!(v2, "v2", megabytes);
backup_version!(v3, "v3", kilobytes);

/// Defaults and validates version 1, which is stored, and converts between all three.
fn webhooks() -> Webhooks {
    conversions()
        .defaulting(|backup: &mut v1::Backup, _| {
            backup.spec.class.get_or_insert_with(|| "cold".into());
            Ok(())
        })
        .validating(|backup: &v1::Backup, admission| match admission.old() {
            Some(old) if backup.spec.gigabytes < old.spec.gigabytes => {
                Err(Denial::invalid("spec.gigabytes", "may not shrink"))
            }
            _ => Ok(()),
        })
}

fn conversions() -> Webhooks {
    Webhooks::new("backups", "default")
        .converting(
            |v1::Backup { metadata, spec }| {
                let megabytes = spec.gigabytes.checked_mul(1000).ok_or("it is too large")?;
                Ok(v2::Backup { metadata, spec: v2::BackupSpec { megabytes, class: spec.class } })
            },
            |v2::Backup { metadata, spec }| {
                let spec = v1::BackupSpec { gigabytes: spec.megabytes / 1000, class: spec.class };
                Ok(v1::Backup { metadata, spec })
            },
        )
        .converting(
            |v2::Backup { spec, .. }| {
                let kilobytes = spec.megabytes * 1000;
                Ok(v3::Backup::new("", v3::BackupSpec { kilobytes, class: spec.class }))
            },
            |v3::Backup { spec, .. }| {
                let megabytes = spec.kilobytes / 1000;
                Ok(v2::Backup::new("", v2::BackupSpec { megabytes, class: spec.class }))
            },
        )
}

fn backup(name: &str, megabytes: i64) -> v2::Backup {
    v2::Backup::new(name, v2::BackupSpec { megabytes, class: None })
}

fn bare() -> TestClusterBuilder {
    TestCluster::builder().nodes(0).controllers([])
}

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

fn apply(client: &Client, object: &Value) -> Result<()> {
    let cx = &Context::background();
    let [api_version, kind] = ["apiVersion", "kind"].map(|field| object[field].as_str().unwrap());
    let api = client.dynamic::<DynamicObject>(&client.discover_kind(cx, api_version, kind)?);
    let key = ObjectKey::of(&from_value::<DynamicObject>(object.clone())?);
    api.patch(cx, &key, Patch::Apply(object.clone())).map(drop)
}

fn config_map(name: &str, labels: Value) -> Value {
    json!({ "apiVersion": "v1", "kind": "ConfigMap", "metadata": { "name": name, "labels": labels } })
}

/// Runs a scenario on the embedded cluster and on a real server. It is given a way to make clients.
macro_rules! on_both {
    ($scenario:ident) => {
        mod $scenario {
            #[test]
            fn embedded() {
                super::super::on_embedded(super::$scenario);
            }

            #[test]
            #[ignore = "needs etcd and kube-apiserver"]
            fn real() {
                super::super::on_real(super::$scenario);
            }
        }
    };
}
use on_both;

fn on_embedded(scenario: fn(&dyn Fn() -> Client)) {
    let cluster = Cluster::builder().call_webhooks(true).build().unwrap();
    scenario(&|| Client::new(cluster.client().transport().clone()));
}

fn on_real(scenario: fn(&dyn Fn() -> Client)) {
    let plane = ControlPlane::start();
    scenario(&|| plane.client());
}
