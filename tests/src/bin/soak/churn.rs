//! Workloads that keep changing, and what they must converge to.

use serde_json::{Value, json};
use steadyloop::Random;
use steadyloop_kube::Delete;
use steadyloop_tests::{Stage, eventually, job, release, workload};

use crate::replica::NODES;

const KINDS: [&str; 5] =
    ["deployments", "deployments", "replicasets", "statefulsets", "daemonsets"];

/// One namespace's workloads. No name is used twice, so whatever is kept by name would pile up.
pub(crate) struct Churn {
    stage: Stage,
    random: Random,
    apps: Vec<App>,
    changes: usize,
}

/// A workload, with a Service and a ConfigMap of the same name.
struct App {
    plural: &'static str,
    name: String,
    replicas: usize,
    version: usize,
}

impl Churn {
    pub(crate) fn begin(stage: Stage, random: Random) -> Self {
        let hard: Value = json!({ "hard": { "pods": "500", "services": "50" } });
        stage.create("resourcequotas", json!({ "metadata": { "name": "quota" }, "spec": hard }));
        // Until then the server refuses whatever the quota counts.
        stage.wait_for_status("resourcequotas", "quota", json!({ "used": { "services": "0" } }));
        let labels: Value = json!({ "soak": "1", "poison": "1" });
        stage.create("configmaps", json!({ "metadata": { "name": "poison", "labels": labels } }));
        let template: Value = json!({ "spec": brief_job("")["spec"] });
        let spec: Value = json!({ "schedule": "* * * * *", "jobTemplate": template });
        stage.create("cronjobs", json!({ "metadata": { "name": "minutely" }, "spec": spec }));
        let apps: Vec<App> = (KINDS.iter().enumerate())
            .map(|(index, plural)| App::create(&stage, plural, format!("first-{index}")))
            .collect();
        Self { stage, random, apps, changes: 0 }
    }

    pub(crate) fn changes(&self) -> usize {
        self.changes
    }

    /// Makes one change, and does not wait for its effects.
    pub(crate) fn change(&mut self) {
        self.changes += 1;
        let (stage, name) = (&self.stage, format!("later-{}", self.changes));
        let app: &mut App = &mut self.apps[self.random.below(KINDS.len())];
        match self.random.below(5) {
            0 => {
                for plural in [app.plural, "services", "configmaps"] {
                    stage.delete(plural, &app.name);
                }
                *app = App::create(stage, app.plural, name);
            }
            1 if app.plural != "daemonsets" => {
                app.replicas = 1 + self.random.below(4);
                stage.patch(app.plural, &app.name, json!({ "spec": { "replicas": app.replicas } }));
            }
            2 if app.plural != "replicasets" => {
                app.version += 1;
                let version: String = app.version.to_string();
                stage.patch(app.plural, &app.name, release(&version));
                let labels: Value = json!({ "metadata": { "labels": { "soak": version } } });
                stage.patch("configmaps", &app.name, labels);
            }
            3 => stage.create("jobs", brief_job(&name)),
            _ => {
                let pods: Vec<String> = stage.names("pods");
                if let Some(pod) =
                    pods.iter().find(|pod| pod.starts_with(&format!("{}-", app.name)))
                {
                    stage.delete_with("pods", pod, &Delete::new());
                }
            }
        }
    }

    /// Waits until every object is as the changes asked, and nothing else is left.
    pub(crate) fn wait_converged(&self) {
        let stage: &Stage = &self.stage;
        for app in &self.apps {
            let ready: &str =
                if app.plural == "daemonsets" { "numberReady" } else { "readyReplicas" };
            stage.wait_for_status(app.plural, &app.name, json!({ ready: app.replicas }));
            eventually(&format!("the Endpoints of {} list its pods", app.name), || {
                let endpoints: Value = stage.get("endpoints", &app.name);
                (endpoints["subsets"][0]["addresses"].as_array()?.len() == app.replicas)
                    .then_some(())
            });
        }
        let image = |pod: &Value| {
            let app: &str = pod["metadata"]["labels"]["app"].as_str()?;
            Some(format!("{app} {}", pod["spec"]["containers"][0]["image"].as_str()?))
        };
        self.wait_for_exactly("pods", image, |app| {
            vec![format!("{} app:{}", app.name, app.version); app.replicas]
        });
        let version = |secret: &Value| {
            let metadata: &Value = &secret["metadata"];
            Some(format!("{} {}", metadata["name"].as_str()?, metadata["labels"]["soak"].as_str()?))
        };
        self.wait_for_exactly("secrets", version, |app| {
            ["copy", "guest"].map(|suffix| format!("{}-{suffix} {}", app.name, app.version)).into()
        });
        let service = |slice: &Value| {
            Some(slice["metadata"]["labels"]["kubernetes.io/service-name"].as_str()?.to_owned())
        };
        self.wait_for_exactly("endpointslices", service, |app| vec![app.name.clone()]);
        eventually("the CronJob has run", || {
            stage.get("cronjobs", "minutely")["status"].get("lastScheduleTime").map(drop)
        });
        eventually("every Job has finished and expired", || {
            stage.names("jobs").is_empty().then_some(())
        });
        let pods: usize = self.apps.iter().map(|app| app.replicas).sum();
        stage.wait_for_status(
            "resourcequotas",
            "quota",
            json!({ "used": { "pods": pods.to_string() } }),
        );
    }

    /// Deletes the namespace, and waits until it is gone.
    pub(crate) fn end(self) {
        let namespace: &str = self.stage.namespace();
        self.stage.delete("namespaces", namespace);
        eventually("the namespace is gone", || {
            self.stage.get("namespaces", namespace).is_null().then_some(())
        });
    }

    fn wait_for_exactly(
        &self,
        plural: &str,
        describe: impl Fn(&Value) -> Option<String>,
        of_app: impl Fn(&App) -> Vec<String>,
    ) {
        let mut wanted: Vec<String> = self.apps.iter().flat_map(of_app).collect();
        wanted.sort();
        eventually(&format!("the {plural} are {wanted:?}"), || {
            let mut found: Vec<String> =
                self.stage.list(plural).iter().filter_map(&describe).collect();
            found.sort();
            (found == wanted).then_some(())
        });
    }
}

impl App {
    fn create(stage: &Stage, plural: &'static str, name: String) -> Self {
        let (replicas, spec): (usize, Value) =
            if plural == "daemonsets" { (NODES, json!({})) } else { (2, json!({ "replicas": 2 })) };
        stage.create(plural, workload(&name, spec));
        let spec: Value = json!({ "selector": { "app": name }, "ports": [{ "port": 80 }] });
        stage.create("services", json!({ "metadata": { "name": name }, "spec": spec }));
        stage.create(
            "configmaps",
            json!({ "metadata": { "name": name, "labels": { "soak": "1" } } }),
        );
        Self { plural, name, replicas, version: 1 }
    }
}

fn brief_job(name: &str) -> Value {
    job(name, json!({ "completions": 2, "ttlSecondsAfterFinished": 1 }), json!({}))
}
