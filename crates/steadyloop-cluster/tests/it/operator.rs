//! A user's own Kubernetes controller under faults.

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use serde_json::json;
use steadyloop::{Action, Context, Controller, Sources};
use steadyloop_cluster::TestCluster;
use steadyloop_cluster::sim::{Fault, Simulation, ensure};
use steadyloop_kube::{Api, Client, Error, Informer, ObjectKey, Patch, Result, child_of};

/// Issues one Secret for each ConfigMap, and then marks the ConfigMap.
struct Issuer {
    requests: Informer<ConfigMap>,
    maps: Api<ConfigMap>,
    secrets: Api<Secret>,
    chooses_name: bool,
}

impl Controller for Issuer {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.requests.keys())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let Some(request) = self.requests.get(key)?.filter(|it| it.data.is_none()) else {
            return Ok(Action::Done);
        };
        let mut metadata = child_of(&*request, key.name());
        if !self.chooses_name {
            metadata.generate_name = metadata.name.take();
        }
        match self.secrets.create(cx, &Secret { metadata, ..Secret::default() }) {
            Err(error) if !error.is_already_exists() => return Err(error),
            _ => {}
        }
        let version = &request.metadata.resource_version;
        let issued =
            json!({ "metadata": { "resourceVersion": version }, "data": { "issued": "yes" } });
        self.maps.patch(cx, key, Patch::Merge(issued)).map(|_| Action::Done)
    }
}

fn simulation(chooses_name: bool) -> Simulation<'static> {
    Simulation::new(move |sim| {
        let cluster = TestCluster::builder().nodes(0).controllers([]).build_within(sim);
        cluster.controller("issuer", move |client: &Client| {
            let (requests, maps, secrets) = (client.informer(), client.api(), client.api());
            Issuer { requests, maps, secrets, chooses_name }
        });
        cluster.always("one Secret at most", |cluster| {
            ensure!(cluster.list::<Secret>().len() <= 1);
            Ok(())
        });
        cluster.apply("{apiVersion: v1, kind: ConfigMap, metadata: {name: ci}}");
        cluster.settle();
        assert!(cluster.get::<ConfigMap>("ci").unwrap().data.is_some());
    })
}

#[test]
fn each_way_in_which_a_write_goes_wrong_exposes_a_generated_name() {
    for fault in [Fault::FailedWrite, Fault::Conflict, Fault::LostAnswer, Fault::Crash] {
        let failure = simulation(false).only([fault]).seeds(0..1000).run().unwrap_err();
        assert_eq!(failure.faults(), [fault], "{failure}");
    }
    assert!(simulation(false).crash_after_each_write().run().is_err());
}

#[test]
fn a_chosen_name_holds() {
    simulation(true).check();
    assert_eq!(simulation(true).crash_after_each_write().check().runs, 3);
}
