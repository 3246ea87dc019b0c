//! Serving over HTTPS, with certificates that change.

use std::collections::BTreeSet;
use std::fs;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use k8s_openapi::ByteString;
use k8s_openapi::api::admissionregistration::v1::{
    MutatingWebhookConfiguration, ValidatingWebhookConfiguration,
};
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use serde_json::{Value, from_slice, from_value, json};
use steadyloop::{Action, Context, Controller, Manager, ManualClock, Sources, Stop};
use steadyloop_cluster::sim::{Simulation, ensure};
use steadyloop_cluster::{Cluster, Permissions, TestCluster};
use steadyloop_http::Proxy;
use steadyloop_http::http::Request;
use steadyloop_kube::{Api, Client, CustomResourceExt, Error, Informer, ObjectKey, Patch, Result};
use steadyloop_tests::{Authority, ControlPlane, Running, eventually, free_port};
use steadyloop_webhook::{Denial, Webhooks};

use super::{apply, backup, bare, key, on_both, v1, v2, webhooks};

const SECRET: &str = "backups-webhook-certificates";
const HOUR: Duration = Duration::from_secs(3600);

fn rotation(client: &Client, cx: &Context) -> Value {
    let secret = client.api::<Secret>().get(cx, &key(SECRET)).unwrap();
    let data = secret.and_then(|secret| secret.data?.remove("rotation.json"));
    data.and_then(|data| from_slice(&data.0).ok()).unwrap_or_default()
}

/// The `caBundle` of each configuration, and of the definition.
fn bundles(client: &Client, cx: &Context) -> [String; 3] {
    let [name, definition] = ["backups", "backups.example.com"].map(ObjectKey::cluster);
    [
        &json!(client.api::<MutatingWebhookConfiguration>().get(cx, &name).unwrap())["webhooks"][0],
        &json!(client.api::<ValidatingWebhookConfiguration>().get(cx, &name).unwrap())["webhooks"][0],
        &json!(client.api::<CustomResourceDefinition>().get(cx, &definition).unwrap())["spec"]["conversion"]["webhook"],
    ]
    .map(|hook| {
        let bundle: Option<ByteString> = from_value(hook["clientConfig"]["caBundle"].clone()).unwrap();
        String::from_utf8(bundle.unwrap_or_default().0).unwrap()
    })
}

/// The authority of the certificate that is served, if everything trusts it.
fn trusted_authority(cluster: &TestCluster) -> Option<String> {
    let (client, cx) = (cluster.client(), cluster.context());
    let authority = rotation(client, cx)["current"]["authority"].as_str()?.to_owned();
    bundles(client, cx).iter().all(|bundle| bundle.contains(&authority)).then_some(authority)
}

#[test]
fn three_replicas_under_faults_never_serve_what_is_not_trusted() {
    let simulation = Simulation::new(|sim| {
        let cluster = bare().build_within(sim);
        let webhooks = webhooks().certificate_lifetime(Duration::from_secs(600));
        cluster.webhooks(&webhooks);
        for name in ["second", "third"] {
            let webhooks = webhooks.clone();
            cluster.process(name, move |client| webhooks.simulated_manager(client).unwrap());
        }
        cluster.wait_until("it is trusted", |cluster| trusted_authority(cluster).is_some());
        let mut served = String::new();
        cluster.always("what is served, and what was just before, is trusted", move |cluster| {
            let current =
                trusted_authority(cluster).ok_or("the current authority is not trusted")?;
            if current != served {
                let previous = std::mem::replace(&mut served, current);
                let bundles = bundles(cluster.client(), cluster.context());
                ensure!(bundles.iter().all(|bundle| bundle.contains(&previous)));
            }
            Ok(())
        });
        let first = trusted_authority(&cluster);
        cluster.advance(Duration::from_secs(900));
        assert_ne!(trusted_authority(&cluster), first);
    });
    simulation.seeds(0..8).check();
}

#[test]
fn the_bundle_stays_small_and_the_certificate_valid_through_twenty_rotations() {
    let cluster = bare().build();
    cluster.webhooks(&webhooks().certificate_lifetime(2 * HOUR));
    let mut seen = BTreeSet::new();
    for _ in 0..40 {
        cluster.advance(HOUR / 2);
        let (client, cx) = (cluster.client(), cluster.context());
        let expires = rotation(client, cx)["current"]["expires"].as_u64().unwrap();
        assert!(std::time::UNIX_EPOCH + Duration::from_secs(expires) > cx.wall() + HOUR / 2);
        assert!(bundles(client, cx)[0].matches("BEGIN").count() <= 3);
        seen.insert(trusted_authority(&cluster).unwrap());
    }
    assert!((20..=22).contains(&seen.len()), "{}", seen.len());
}

#[test]
fn a_lost_bundle_and_a_lost_damaged_or_expired_secret_are_mended() {
    let cluster = bare().build();
    let replica = cluster.webhooks(&webhooks().certificate_lifetime(HOUR));
    let store = |text: &str| {
        cluster.patch::<Secret>(SECRET, json!({ "stringData": { "rotation.json": text } }));
    };
    let harms: [&dyn Fn(); 4] = [
        &|| {
            cluster.delete::<ValidatingWebhookConfiguration>("backups");
            cluster.apply(webhooks().manifests());
        },
        &|| assert!(cluster.delete::<Secret>(SECRET)),
        &|| store("{\"format\": 1"),
        &|| {
            replica.crash();
            cluster.advance(10 * HOUR);
            replica.restart();
        },
    ];
    for harm in harms {
        cluster.advance(Duration::from_secs(60));
        harm();
        cluster.settle();
        assert!(trusted_authority(&cluster).is_some());
        let expires = rotation(cluster.client(), cluster.context())["current"]["expires"].as_u64();
        assert!(
            std::time::UNIX_EPOCH + Duration::from_secs(expires.unwrap())
                > cluster.context().wall()
        );
    }

    store("{\"format\": 2}");
    cluster.advance(Duration::from_secs(60));
    assert_eq!(rotation(cluster.client(), cluster.context()), json!({ "format": 2 }));
    let failing = format!("{:?}", replica.snapshot().unwrap().controllers[0].failing);
    assert!(failing.contains("from a newer steadyloop"), "{failing}");
}

#[test]
fn a_new_host_is_served_only_once_it_is_trusted_and_no_successor_drops_it() {
    let cluster = bare().build();
    let webhooks = webhooks().certificate_lifetime(HOUR);
    cluster.webhooks(&webhooks);
    cluster.advance(Duration::from_secs(60));
    let first = trusted_authority(&cluster).unwrap();
    let hosts = |cluster: &TestCluster| {
        let mut state: Value = rotation(cluster.client(), cluster.context());
        from_value::<BTreeSet<String>>(state["current"]["hosts"].take()).unwrap().len()
    };
    cluster.always("what is served is trusted", |cluster| {
        ensure!(trusted_authority(cluster).is_some());
        Ok(())
    });
    let others = ["a", "b"].map(|name| {
        let webhooks = webhooks.clone().url(&format!("https://{name}.invalid"));
        cluster.process(name, move |client| webhooks.simulated_manager(client).unwrap())
    });
    cluster.advance(Duration::from_secs(5));
    assert_eq!((trusted_authority(&cluster).unwrap(), hosts(&cluster)), (first, 1));
    cluster.advance(Duration::from_secs(10));
    assert_eq!(hosts(&cluster), 3);

    let second = trusted_authority(&cluster);
    others.iter().for_each(|replica| replica.crash());
    cluster.advance(HOUR);
    assert_ne!(trusted_authority(&cluster), second);
    assert_eq!(hosts(&cluster), 3);
}

/// Takes the `caBundle` out whenever it is there, and counts how often.
struct Rival {
    seen: Informer<ValidatingWebhookConfiguration>,
    api: Api<ValidatingWebhookConfiguration>,
    removals: Arc<AtomicUsize>,
}

impl Controller for Rival {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.seen.keys())
    }

    fn reconcile(&self, key: &ObjectKey, cx: &Context) -> Result<Action> {
        let mut hooks: Value = json!(self.api.get(cx, key)?)["webhooks"].take();
        if hooks[0]["clientConfig"]["caBundle"].take().is_string() {
            self.api.patch(cx, key, Patch::Merge(json!({ "webhooks": hooks })))?;
            self.removals.fetch_add(1, Ordering::Relaxed);
        }
        Ok(Action::Done)
    }
}

#[test]
fn a_bundle_that_keeps_being_rewritten_is_set_slowly_and_shows_as_failing() {
    let (cluster, removals) = (bare().build(), Arc::<AtomicUsize>::default());
    let (replica, count) = (cluster.webhooks(&webhooks()), Arc::clone(&removals));
    let rival = cluster.controller("rival", move |client| Rival {
        seen: client.informer(),
        api: client.api(),
        removals: Arc::clone(&count),
    });
    cluster.advance(HOUR / 6);
    let removals: usize = removals.load(Ordering::Relaxed);
    assert!((15..=30).contains(&removals), "{removals}");
    let failing = || format!("{:?}", replica.snapshot().unwrap().controllers[0].failing);
    assert!(failing().contains("keeps rewriting the caBundle"), "{}", failing());

    rival.crash();
    cluster.advance(Duration::from_secs(120));
    assert!(trusted_authority(&cluster).is_some());
    assert_eq!(failing(), "[]");
}

#[test]
fn roles_that_are_recorded_from_a_short_test_allow_a_rotation() {
    let (webhooks, permissions) =
        (webhooks().certificate_lifetime(HOUR), Permissions::new("backups", "default"));
    let short = bare().build();
    short.record(&permissions);
    short.webhooks(&webhooks);
    short.settle();

    let cluster = bare().build();
    cluster.apply(permissions.manifests());
    cluster.webhooks(&webhooks.clone().certificate_files("unused", "unused"));
    cluster.process_as("backups", "replica", move |client| {
        webhooks.simulated_manager(client).unwrap()
    });
    cluster.settle();
    let first = trusted_authority(&cluster).unwrap();
    cluster.advance(HOUR);
    assert_ne!(trusted_authority(&cluster).unwrap(), first);
}

#[test]
fn a_secret_of_format_1_is_used_as_it_is() {
    let cluster = bare().build();
    let sample: &str = include_str!("rotation-format-1.json");
    let data = json!({ "rotation.json": sample });
    cluster.apply(json!({ "apiVersion": "v1", "kind": "Secret", "metadata": { "name": SECRET }, "stringData": data }));
    cluster.webhooks(&webhooks());
    let sample: Value = serde_json::from_str(sample).unwrap();
    let authorities = [&sample["retired"][0], &sample["current"], &sample["next"]]
        .map(|each| each["authority"].as_str().unwrap());
    assert_eq!(bundles(cluster.client(), cluster.context())[0], authorities.concat());
}

/// Asks for readiness on a new connection, as a kubelet does, but trusting only `bundle`.
fn probe(port: u16, bundle: &str) -> Result<u16, steadyloop::BoxError> {
    let client = steadyloop_http::Client::builder().proxy(Proxy::none()).roots(bundle).build()?;
    let request = Request::get(format!("https://127.0.0.1:{port}/readyz")).body("")?;
    Ok(client.send(request, Duration::from_secs(20), &Stop::never())?.status().as_u16())
}

struct Reader(Informer<v2::Backup>);

impl Controller for Reader {
    type Key = ObjectKey;
    type Error = Error;

    fn sources(&self) -> Sources<'_, ObjectKey> {
        Sources::new().with(self.0.keys())
    }

    fn reconcile(&self, _: &ObjectKey, _: &Context) -> Result<Action> {
        Ok(Action::Done)
    }
}

/// Installs webhooks that the cluster calls at `port`.
fn install(client: &Client, port: u16) -> Webhooks {
    install_these(webhooks(), client, port)
}

fn install_these(webhooks: Webhooks, client: &Client, port: u16) -> Webhooks {
    let webhooks = webhooks.url(&format!("https://127.0.0.1:{port}"));
    client.install_definition(&Context::background(), &webhooks.definitions()[0]).unwrap();
    webhooks.manifests().iter().for_each(|object| apply(client, object).unwrap());
    webhooks
}

fn replica(webhooks: &Webhooks, client: &Client, port: u16) -> Manager<'static> {
    let manager =
        Manager::new().controller(Reader(client.informer())).election(client.election("backups"));
    webhooks.serve(manager, client, ("127.0.0.1", port)).unwrap()
}

fn wait_until_ready(client: &Client, port: u16) {
    let is_ready =
        || probe(port, &bundles(client, &Context::background())[0]).is_ok_and(|code| code == 200);
    eventually("the replica is ready", || is_ready().then_some(()));
}

on_both!(readiness_does_not_wait_for_a_list_that_needs_this_replica);

/// As behind a Service, the cluster reaches the replica only once that is ready.
fn readiness_does_not_wait_for_a_list_that_needs_this_replica(connect: &dyn Fn() -> Client) {
    let (client, cx) = (connect(), &Context::background());
    client.install_crd::<v1::Backup>(cx).unwrap();
    let stored = v1::Backup::new("db", v1::BackupSpec { gigabytes: 1, class: None });
    eventually("it is created", || client.api().create(cx, &stored).ok());
    let (nowhere, port) = (free_port(), free_port());
    let manager = replica(&install(&client, nowhere), &connect(), port);
    eventually("the list fails", || client.api::<v2::Backup>().list(cx).err());
    let (handle, _running) = (manager.handle(), Running::start(manager));
    wait_until_ready(&client, port);
    assert!(!handle.snapshot().ready);

    let _ = install(&client, port);
    handle.wait_ready(Duration::from_secs(100)).unwrap();
    assert_eq!(client.api::<v2::Backup>().list(cx).unwrap()[0].spec.megabytes, 1000);
}

on_both!(hooks_on_secrets_and_definitions_spare_only_what_holds_the_certificates);

fn hooks_on_secrets_and_definitions_spare_only_what_holds_the_certificates(
    connect: &dyn Fn() -> Client,
) {
    let (client, cx, port) = (connect(), &Context::background(), free_port());
    let strict = webhooks()
        .defaulting(|_: &mut Secret, _| Ok(()))
        .validating(|_: &Secret, _| Err(Denial::forbidden("none is allowed")))
        .validating(|_: &CustomResourceDefinition, _| Err(Denial::forbidden("none is allowed")));
    let _running = Running::start(replica(&install_these(strict, &client, port), &connect(), port));
    wait_until_ready(&client, port);

    let is_denied = |error: Error| error.message().ends_with("none is allowed").then_some(());
    for metadata in [
        json!({ "namespace": "default", "generateName": SECRET }),
        json!({ "namespace": "default", "name": "other" }),
        json!({ "namespace": "kube-system", "name": SECRET }),
    ] {
        let secret: Secret = from_value(json!({ "metadata": metadata })).unwrap();
        eventually("it is denied", || is_denied(client.api().create(cx, &secret).err()?));
    }
    let other = json!(v1::Backup::crd()).to_string().replace("example.com", "example.org");
    let other: CustomResourceDefinition = serde_json::from_str(&other).unwrap();
    assert!(is_denied(client.api().create(cx, &other).unwrap_err()).is_some());
    let touch = Patch::Merge(json!({ "metadata": { "labels": { "a": "b" } } }));
    client.api::<Secret>().patch(cx, &key(SECRET), touch).unwrap();
}

#[test]
fn each_path_refuses_a_body_past_its_own_limit() {
    let (cluster, port) = (Cluster::builder().build().unwrap(), free_port());
    let (client, cx) = (cluster.client(), &Context::background());
    let _running = Running::start(replica(&install(client, port), client, port));
    wait_until_ready(client, port);
    let https = steadyloop_http::Client::builder().proxy(Proxy::none());
    let https = https.roots(&*bundles(client, cx)[0]).build().unwrap();
    let answer = |path: &str, length: usize| {
        let request = Request::post(format!("https://127.0.0.1:{port}{path}"));
        let request = request.body(vec![b'x'; length]).unwrap();
        let response = https.send(request, Duration::from_secs(20), &Stop::never()).unwrap();
        String::from_utf8(response.into_body().bytes(1000).unwrap()).unwrap()
    };
    let past_admission: usize = (7 << 20) + 1;
    for (path, length, expected) in [
        ("/other", 100, "no webhook is served"),
        ("/other", 100_000, "over the limit of 65536 bytes"),
        ("/default.v1.backups.example.com", 100_000, "expected the AdmissionReview"),
        ("/default.v1.backups.example.com", past_admission, "over the limit of 7340032 bytes"),
        ("/convert.backups.example.com", past_admission, "expected the ConversionReview"),
    ] {
        let got: String = answer(path, length);
        assert!(got.contains(expected), "{path}: {got}");
    }
}

on_both!(an_apply_can_move_an_object_to_another_version);

/// A real server then asks for the conversion of an object without the fields that were applied.
fn an_apply_can_move_an_object_to_another_version(connect: &dyn Fn() -> Client) {
    let (client, cx, port) = (connect(), &Context::background(), free_port());
    let _running = Running::start(replica(&install(&client, port), &connect(), port));
    wait_until_ready(&client, port);
    eventually("it is created", || client.api().apply(cx, &backup("db", 1000)).ok());
    let larger = v1::Backup::new("db", v1::BackupSpec { gigabytes: 2, class: Some("hot".into()) });
    client.api().apply(cx, &larger).unwrap();
    client.api().apply(cx, &backup("db", 3000)).unwrap();
    let stored = client.api::<v1::Backup>().get(cx, &key("db")).unwrap().unwrap().spec;
    assert_eq!((stored.gigabytes, stored.class.as_deref()), (3, Some("cold")));
    assert_eq!(
        client.api::<v1::Backup>().get(cx, &key("db")).unwrap().unwrap().metadata.annotations,
        None
    );

    // What lets such an object be converted must not let it be stored, once it has been defaulted.
    let blank = steadyloop_kube::json!({ "spec": { "megabytes": null, "class": null } });
    let patched =
        client.api::<v2::Backup>().patch(cx, &key("db"), steadyloop_kube::Patch::Merge(blank));
    assert!(patched.unwrap_err().message().contains("spec.megabytes: Required value"));
}

#[test]
#[ignore = "needs etcd and kube-apiserver"]
fn no_write_fails_on_a_real_server_through_two_rotations() {
    let plane = ControlPlane::start();
    let (client, cx) = (plane.client(), &Context::background());
    let ports = [free_port(), free_port()];
    let webhooks = install(&client, ports[0]).certificate_lifetime(Duration::from_secs(20));
    let _replicas = ports.map(|port| Running::start(replica(&webhooks, &plane.client(), port)));
    ports.iter().for_each(|port| wait_until_ready(&client, *port));
    let api = client.api::<v2::Backup>();
    let is_defaulted = || api.apply(cx, &backup("db", 1000)).ok()?.object().ok()?.spec.class;
    eventually("the server has heard of the webhooks", is_defaulted);

    let (mut served, mut writes) = (BTreeSet::new(), 0);
    eventually("three certificates were served", || {
        writes += 1;
        let created =
            api.create(cx, &backup(&format!("b{writes}"), 2000)).unwrap().object().unwrap();
        assert_eq!((created.spec.megabytes, created.spec.class.as_deref()), (2000, Some("cold")));
        for port in ports {
            assert_eq!(probe(port, &bundles(&client, cx)[writes % 3]).unwrap(), 200);
        }
        served.insert(rotation(&client, cx)["current"]["authority"].to_string());
        (served.len() == 3).then_some(())
    });
    let newest = rotation(&client, cx)["current"]["authority"].as_str().unwrap().to_owned();
    for port in ports {
        eventually("the replica has moved on", || probe(port, &newest).ok());
    }
    let shrunk = api.apply(cx, &backup("b1", 1000)).unwrap_err();
    assert!(shrunk.message().ends_with("spec.gigabytes: may not shrink"), "{shrunk}");
    println!("{writes} writes");
}

#[test]
fn files_are_reloaded_and_half_a_change_keeps_the_old_certificate() {
    let (folder, port, clock) = (tempfile::tempdir().unwrap(), free_port(), ManualClock::new());
    let [chain, key] = ["tls.crt", "tls.key"].map(|name| folder.path().join(name));
    let (webhooks, cluster) = (webhooks().certificate_files(&chain, &key), bare().build());
    let manager = || Manager::new().context(&Context::background().with_clock(clock.clock()));
    let serve = || webhooks.serve(manager(), cluster.client(), ("127.0.0.1", port));
    assert!(serve().unwrap_err().to_string().contains("tls.crt"));

    let authorities = [Authority::generate(), Authority::generate()];
    let [old, new] = authorities.each_ref().map(|authority| authority.issue("webhooks"));
    fs::write(&chain, format!("\u{feff}{}", old.pem.replace('\n', "\r\n"))).unwrap();
    fs::write(&key, old.key).unwrap();
    let manager = serve().unwrap();
    let (handle, _running) = (manager.handle(), Running::start(manager));
    fs::write(&chain, new.pem).unwrap();
    eventually("the mismatch is seen", || {
        clock.advance(Duration::from_secs(10));
        (handle.snapshot().controllers.first()?.failing_count == 1).then_some(())
    });
    assert_eq!(probe(port, &authorities[0].pem()).unwrap(), 200);

    fs::write(&key, new.key).unwrap();
    eventually("the new certificate is served", || {
        clock.advance(Duration::from_secs(10));
        probe(port, &authorities[1].pem()).ok()
    });
}
