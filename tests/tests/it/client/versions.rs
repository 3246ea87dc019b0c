//! A real server whose resource versions go back or expire.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use k8s_openapi::api::core::v1::ConfigMap;
use serde_json::json;
use steadyloop::Context;
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_kube::transport::{Lines, Transport};
use steadyloop_kube::{Client, Informer, Object};
use steadyloop_tests::{ControlPlane, eventually};

use super::config_map;

/// Shows the query of each request other than a watch to a function, before it is sent.
struct Intercepted<F>(Client, F);

impl<F: Fn(&str) + Send + Sync> Transport for Intercepted<F> {
    fn send(&self, cx: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        self.1(request.uri().query().unwrap_or_default());
        self.0.transport().send(cx, request)
    }

    fn stream(
        &self,
        cx: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        self.0.transport().stream(cx, request)
    }
}

fn create(client: &Client, name: &str) {
    client.api().create(&Context::background(), &config_map(name, json!({}))).unwrap();
}

#[track_caller]
fn wait_cached(cache: &Informer<ConfigMap>, expected: &[&str]) {
    eventually("the cache has caught up", || {
        let keys: Vec<_> = cache.list().unwrap().iter().map(|map| map.key()).collect();
        keys.iter().map(|key| key.name()).eq(expected.iter().copied()).then_some(())
    });
}

/// Takes the server's version well past what a restart adds to it.
fn churn(client: &Client) {
    for _ in 0..100 {
        create(client, "passing");
        client.api::<ConfigMap>().delete(&Context::background(), &super::key("passing")).unwrap();
    }
}

#[test]
#[ignore = "needs a real control plane"]
fn a_cache_follows_the_server_back_to_a_snapshot() {
    let mut plane = ControlPlane::start();
    let client = plane.client();
    let cache = client.api::<ConfigMap>().within("default").informer();
    let _running = cache.start(&Context::background()).unwrap();
    create(&client, "saved");
    plane.back_up();
    churn(&client);
    create(&client, "lost");
    wait_cached(&cache, &["lost", "saved"]);

    plane.restore();
    wait_cached(&cache, &["saved"]);
    create(&client, "new");
    wait_cached(&cache, &["new", "saved"]);
}

/// With its watch cache, a restarted server itself demands a list, by a 410.
#[test]
#[ignore = "needs a real control plane"]
fn a_restart_is_not_taken_for_a_restore() {
    let mut plane = ControlPlane::start_with(&["--watch-cache=false"]);
    let lists = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&lists);
    let client = Client::new(Intercepted(plane.client(), move |query: &str| {
        counted.fetch_add(usize::from(query.contains("limit=500")), Ordering::SeqCst);
    }));
    let cache = client.api::<ConfigMap>().within("default").informer();
    let _running = cache.start(&Context::background()).unwrap();
    create(&client, "before");
    wait_cached(&cache, &["before"]);
    plane.restart_api_server();
    create(&client, "later");
    wait_cached(&cache, &["before", "later"]);
    assert_eq!(lists.load(Ordering::SeqCst), 1);
}

#[test]
#[ignore = "needs a real control plane"]
fn lists_finish_though_every_continue_token_expires() {
    let plane = ControlPlane::start_with(&["--watch-cache=false"]);
    let (direct, cx) = (plane.client(), Context::background());
    (0..501).for_each(|number| create(&direct, &format!("map-{number}")));
    let expiries = Arc::new(AtomicUsize::new(0));
    let counted = Arc::clone(&expiries);
    let client = Client::new(Intercepted(direct, move |query: &str| {
        if query.contains("continue=") {
            counted.fetch_add(1, Ordering::SeqCst);
            plane.compact();
        }
    }));
    let maps = client.api::<ConfigMap>().within("default");
    assert_eq!(maps.list(&cx).unwrap().len(), 501);
    let cache = maps.informer();
    let _running = cache.start(&cx.with_timeout(std::time::Duration::from_secs(180))).unwrap();
    assert_eq!(cache.list().unwrap().len(), 501);
    assert_eq!(expiries.load(Ordering::SeqCst), 2);
}
