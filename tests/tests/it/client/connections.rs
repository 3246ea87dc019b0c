//! Leadership and trust on a real server, while connections, plugins and certificates misbehave.

use std::fs;
use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use k8s_openapi::api::coordination::v1::Lease;
use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use steadyloop::{Action, Context, Controller, Manager, Sources, source};
use steadyloop_http::{Identity, Server};
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_kube::{Client, ClientConfig, Error};
use steadyloop_tests::{Authority, ControlPlane, Running, eventually};

use super::key;
use super::real_server::{client_as, who_is};

struct Idle;

impl Controller for Idle {
    type Key = ();
    type Error = Error;

    fn sources(&self) -> Sources<'_, ()> {
        Sources::new().with(source::every(Duration::from_secs(3600), ()))
    }

    fn reconcile(&self, _: &(), _: &Context) -> Result<Action, Error> {
        Ok(Action::Done)
    }
}

/// Leads through `client`, causes `fault`, and checks that the same term outlasts the 10 s in which
/// it must be renewed.
fn keeps_leading(plane: &ControlPlane, client: &Client, fault: impl FnOnce()) {
    let leases = plane.client().api::<Lease>();
    let lease = || leases.get(&Context::background(), &key("kept")).unwrap()?.spec;
    let _running =
        Running::start(Manager::new().controller(Idle).election(client.election("kept")));
    let before = eventually("it leads", lease);
    fault();
    let start = before.renew_time.unwrap().0;
    let after = eventually("it has renewed after the deadline", || {
        lease()
            .filter(|spec| spec.renew_time.as_ref().unwrap().0.duration_since(start).as_secs() > 13)
    });
    assert_eq!(after.lease_transitions, before.lease_transitions);
}

/// Passes TCP on to `target`. A connection swallows its bytes once `generation` has changed, as
/// after a NAT gateway has lost its table.
fn relay(target: String, generation: Arc<AtomicUsize>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("https://{}", listener.local_addr().unwrap());
    let accepting = thread::Builder::new().spawn(move || {
        for client in listener.incoming().take(100) {
            let (client, server) = (client.unwrap(), TcpStream::connect(&target).unwrap());
            let born = generation.load(Ordering::Relaxed);
            for (from, to) in [(&client, &server), (&server, &client)] {
                let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                let generation = generation.clone();
                let copying = thread::Builder::new().spawn(move || {
                    let mut buffer = [0; 4096];
                    while let Ok(length @ 1..) = from.read(&mut buffer) {
                        if generation.load(Ordering::Relaxed) == born {
                            let _ = to.write_all(&buffer[..length]);
                        }
                    }
                });
                copying.unwrap();
            }
        }
    });
    accepting.unwrap();
    url
}

#[test]
#[ignore = "needs a real control plane"]
fn a_lease_is_kept_when_every_pooled_connection_goes_silent() {
    let (plane, cx) = (ControlPlane::start(), Context::background());
    let generation = Arc::new(AtomicUsize::new(0));
    let url = relay(plane.server().replace("https://", ""), generation.clone());
    let config = ClientConfig::new(&url).roots(plane.authority().pem()).token(plane.token());
    let client = Client::from_config(config).unwrap();
    let open = || client.transport().stream(&cx, Request::get("/livez").body(Vec::new()).unwrap());
    for mut response in [(); 8].map(|()| open().unwrap()) {
        while response.body_mut().next(&cx).unwrap().is_some() {}
    }
    keeps_leading(&plane, &client, || generation.store(1, Ordering::Relaxed));
}

#[test]
#[ignore = "needs a real control plane"]
fn a_lease_is_kept_when_a_plugin_needs_six_seconds_during_a_renewal() {
    let plane = ControlPlane::start();
    let script = plane.folder().join("plugin.sh");
    let install = |seconds: u32, expiry: Value| {
        let status = json!({ "token": plane.token(), "expirationTimestamp": expiry });
        let draft = script.with_extension("draft");
        fs::write(&draft, format!("sleep {seconds}; echo '{}'", json!({ "status": status })))
            .unwrap();
        fs::rename(draft, &script).unwrap();
    };
    install(0, "2001-01-01T00:00:00Z".into());
    let exec = json!({ "apiVersion": "client.authentication.k8s.io/v1", "command": "sh", "args": [script] });
    let client = client_as(&plane, json!({ "exec": exec }));
    keeps_leading(&plane, &client, || install(6, Value::Null));
}

#[test]
#[ignore = "needs a real control plane"]
fn the_authority_file_may_hold_only_the_servers_certificate_and_may_rotate() {
    let (mut plane, cx) = (ControlPlane::start(), Context::background());
    let folder = plane.folder().to_owned();
    fs::copy(folder.join("server.crt"), folder.join("ca.crt")).unwrap();
    plane.kubectl(&["get", "pods"]);
    let pods = plane.client().api::<Pod>();
    pods.list(&cx).unwrap();

    let successor = Authority::generate();
    let serving = successor.issue("server");
    for (name, text) in
        [("ca.crt", successor.pem()), ("server.crt", serving.pem), ("server.key", serving.key)]
    {
        fs::write(folder.join(name), text).unwrap();
    }
    plane.restart_api_server();
    pods.list(&cx).unwrap();
}

#[test]
#[ignore = "needs a real control plane"]
fn a_client_certificate_does_not_follow_a_redirect_to_another_host() {
    let (plane, cx) = (ControlPlane::start(), Context::background());
    let client_of = |server: &str| {
        let user = plane.authority().issue("carrier");
        let config = ClientConfig::new(server).roots(plane.authority().pem());
        Client::from_config(config.certificate(user.pem, user.key)).unwrap()
    };
    let real = plane.server();
    assert_eq!(who_is(&client_of(&real), &cx), "carrier");

    let serving = plane.authority().issue("front");
    let identity = Identity::from_pem(serving.pem.as_bytes(), serving.key.as_bytes()).unwrap();
    let front = Server::bind("127.0.0.1:0").unwrap().tls(identity);
    let redirected = client_of(&format!("https://{}", front.local_addr()));
    let outcome = thread::scope(|scope| {
        let (_trigger, stop) = steadyloop::Stop::new();
        scope.spawn(move || {
            front.serve(&stop, |request, _| {
                let location = format!("{real}{}", request.uri());
                Response::builder()
                    .status(307)
                    .header("location", location)
                    .body("".into())
                    .unwrap()
            })
        });
        redirected.api::<Pod>().list(&cx)
    });
    let error = outcome.unwrap_err();
    assert!(error.message().contains("system:anonymous"), "{error}");
}
