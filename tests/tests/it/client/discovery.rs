//! A real server's aggregated discovery, beside its documents for each group version.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use serde_json::{from_value, json};
use steadyloop::Context;
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_kube::transport::{Lines, Transport};
use steadyloop_kube::{Client, Discovery, DynamicObject, ErrorKind, Kind};
use steadyloop_tests::{ControlPlane, eventually};

/// Counts requests, and can hide that the client accepts the aggregated form.
struct Counting {
    client: Client,
    allows_aggregated: bool,
    requests: AtomicUsize,
}

impl Transport for Counting {
    fn send(&self, cx: &Context, mut request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        if !self.allows_aggregated {
            request.headers_mut().remove("accept");
        }
        self.client.transport().send(cx, request)
    }

    fn stream(&self, _: &Context, _: Request<Vec<u8>>) -> io::Result<Response<Box<dyn Lines>>> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

fn discover(plane: &ControlPlane, allows_aggregated: bool) -> (Discovery, usize) {
    let requests = AtomicUsize::new(0);
    let counting = Arc::new(Counting { client: plane.client(), allows_aggregated, requests });
    let discovery = Client::new(counting.clone()).discover(&Context::background()).unwrap();
    (discovery, counting.requests.load(Ordering::Relaxed))
}

fn failures(discovery: &Discovery) -> Vec<(&str, ErrorKind)> {
    discovery.failures().map(|(api_version, error)| (api_version, error.kind())).collect()
}

#[test]
#[ignore = "needs a real control plane"]
fn two_requests_discover_the_same_kinds_and_failures_as_one_for_each_group_version() {
    let (plane, cx) = (ControlPlane::start(), Context::background());
    let services = Kind::cluster("apiregistration.k8s.io/v1", "APIService", "apiservices");
    let without_a_backend = json!({
        "apiVersion": services.api_version(),
        "kind": services.name(),
        "metadata": { "name": "v1.broken.example.com" },
        "spec": {
            "group": "broken.example.com",
            "version": "v1",
            "service": { "namespace": "default", "name": "absent" },
            "groupPriorityMinimum": 100,
            "versionPriority": 100,
        },
    });
    let services = plane.client().dynamic::<DynamicObject>(&services);
    services.create(&cx, &from_value(without_a_backend).unwrap()).unwrap();

    let [(aggregated, few), (unaggregated, many)] = [true, false].map(|allows_aggregated| {
        eventually("the broken group is listed", || {
            Some(discover(&plane, allows_aggregated))
                .filter(|(found, _)| !failures(found).is_empty())
        })
    });
    assert_eq!(few, 2);
    assert!(many > 20, "{many}");
    assert_eq!(failures(&aggregated), [("broken.example.com/v1", ErrorKind::Server)]);
    assert_eq!(failures(&aggregated), failures(&unaggregated));
    for verbs in [&[][..], &["list", "watch", "delete"], &["deletecollection"]] {
        let [left, right] = [&aggregated, &unaggregated].map(|discovery| {
            let mut kinds: Vec<&Kind> = discovery.supporting(verbs).collect();
            kinds.sort();
            kinds
        });
        assert!(left.len() > 40);
        assert_eq!(left, right, "{verbs:?}");
    }
}
