//! The control loop.

use std::collections::BTreeMap;

use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::{Value, json};
use steadyloop::{Action, Manager};
use steadyloop_kube::{Client, Object, ObjectContext, Reconciler, Recorder, Result, Selector};

use crate::{App, NAME};

/// The controllers. Of several replicas, the one that holds the Lease does the work.
pub fn manager(client: &Client) -> Manager<'static> {
    let client = client.with_field_manager(NAME);
    let events = Recorder::new(&client, NAME);
    let manager = Manager::new().controller(events.clone());
    let managed_by = [("app.kubernetes.io/managed-by".into(), NAME.into())];
    let ours = Selector::from(&BTreeMap::from(managed_by));
    let apps = Reconciler::new(client.api(), move |app, cx| reconcile(app, cx, &events))
        .owns(client.api::<Deployment>().labels(ours))
        .refers_to(client.api::<ConfigMap>(), |app| app.spec.config_map.clone());
    // Children go with their owner. For anything outside the cluster, add a `finalizer`.
    manager.controller(apps).election(client.election(NAME))
}

fn reconcile(app: &App, cx: &ObjectContext, events: &Recorder) -> Result<Action> {
    let (is_ready, reason, message) = run(app, cx)?;
    let mut status = app.status.clone().unwrap_or_default();
    let conditions = &mut status.conditions;
    conditions.set(cx, app, "Ready", is_ready, reason, &message);
    if cx.set_status(&status)? {
        events.normal(cx, app, reason, message);
    }
    Ok(Action::Done)
}

/// Applies the Deployment, and says whether it is ready and why.
fn run(app: &App, cx: &ObjectContext) -> Result<(bool, &'static str, String)> {
    let mut variables = BTreeMap::new();
    if let Some(name) = &app.spec.config_map {
        let Some(config) = cx.get::<ConfigMap>(name)? else {
            return Ok((false, "NoConfigMap", format!("{name} does not exist")));
        };
        variables = config.data.clone().unwrap_or_default();
    }
    let child = cx.apply_child::<Deployment>(cx.key().name(), deployment(app, &variables))?;
    let status = child.status.clone().unwrap_or_default();
    let wanted = i32::from(app.spec.replicas.unwrap_or(1));
    let counts = [
        status.replicas,
        status.updated_replicas,
        status.ready_replicas,
    ];
    let is_rolled_out = status.observed_generation == child.metadata.generation
        && counts.iter().all(|count| count.unwrap_or(0) == wanted);
    Ok(match is_rolled_out {
        true => (true, "Running", "every pod is ready".into()),
        false => (false, "RollingOut", "waiting for its pods".into()),
    })
}

/// Only the fields that matter are set; the rest are left to the server and to other managers.
fn deployment(app: &App, variables: &BTreeMap<String, String>) -> Value {
    let labels = json!({ "example.com/app": app.key().name() });
    let variable = |(name, value)| json!({ "name": name, "value": value });
    let env = Value::from_iter(variables.iter().map(variable));
    let container = json!({ "name": "app", "image": app.spec.image, "env": env });
    json!({
        "spec": {
            "replicas": app.spec.replicas.unwrap_or(1),
            "selector": { "matchLabels": labels },
            "template": { "metadata": { "labels": labels }, "spec": { "containers": [container] } },
        },
    })
}
