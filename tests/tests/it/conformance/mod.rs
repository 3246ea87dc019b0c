//! The rules of the API, one case for each, for every back end.
//!
//! A case states what it expects. Beyond that, the real server and the store must give the same
//! answer to each of its requests, but for what [`transcript`] leaves out. The real server is right.

mod admission;
mod apply;
mod custom;
mod defaults;
mod definitions;
mod deletion;
mod differential;
mod disruption;
mod identity;
mod objects;
mod patches;
mod reads;
mod rules;
mod schemas;
mod session;
mod transcript;
mod validation;
mod wire;

use std::net::Ipv4Addr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use steadyloop::{Rate, Stop};
use steadyloop_cluster::{Cluster, InProcess, StockControllers};
use steadyloop_kube::Client;
use steadyloop_store::{Options, Store};
use steadyloop_tests::ControlPlane;

use session::Session;

type Case = (&'static str, fn(&Session));

/// Lists a module's cases as `CASES`, and makes each a test of the embedded store.
macro_rules! cases {
    ($($name:ident,)*) => {
        pub(super) const CASES: &[super::Case] = &[$((stringify!($name), $name)),*];

        mod embedded {
            $(#[test]
            fn $name() {
                super::$name(&super::Session::new(&crate::conformance::embedded(), 0));
            })*
        }
    };
}
use cases;

const MODULES: &[&[Case]] = &[
    objects::CASES,
    reads::CASES,
    patches::CASES,
    apply::CASES,
    deletion::CASES,
    defaults::CASES,
    validation::CASES,
    wire::CASES,
    admission::CASES,
    custom::CASES,
    identity::CASES,
    definitions::CASES,
    rules::CASES,
    disruption::CASES,
];

fn embedded() -> Client {
    let options = Options::default().service_range(Ipv4Addr::new(198, 51, 100, 0), 24);
    let store = Store::new(options);
    store.add_startup_objects(6443, "");
    Client::new(InProcess(store))
}

/// Runs every case on `client`, whose cluster must be new and run no controllers, and compares
/// each answer with that of the store in process.
pub(crate) fn run_all(client: &Client) {
    let store = embedded();
    let mut failures = Vec::new();
    for (number, (name, case)) in MODULES.concat().into_iter().enumerate() {
        let [theirs, ours] = [client, &store].map(|client| {
            let session = Session::new(client, number);
            catch_unwind(AssertUnwindSafe(|| case(&session))).map(|()| session.into_transcript())
        });
        match (theirs, ours) {
            (Ok(theirs), Ok(ours)) => {
                let differences = transcript::differences(&theirs, &ours);
                failures.extend(differences.iter().map(|each| format!("{name}: {each}")));
            }
            (Err(_), _) => failures.push(format!("{name}: failed on the server")),
            (_, Err(_)) => failures.push(format!("{name}: failed in process")),
        }
    }
    assert!(failures.is_empty(), "\n{}", failures.join("\n"));
}

#[test]
#[ignore = "needs a real API server"]
fn the_real_server_passes_every_case_and_answers_as_the_store_does() {
    run_all(&ControlPlane::start().client());
}

#[test]
fn the_embedded_server_passes_every_case_and_answers_as_the_store_does() {
    let none = StockControllers::new().select("").unwrap();
    let cluster =
        Cluster::builder().nodes(0).stock_controllers(none).listen((Ipv4Addr::LOCALHOST, 0));
    let cluster = cluster.service_range(Ipv4Addr::new(198, 51, 100, 0), 24).build().unwrap();
    let kubeconfig = tempfile::NamedTempFile::new().unwrap();
    cluster.write_kubeconfig(&kubeconfig).unwrap();
    let manager = cluster.manager();
    std::thread::scope(|scope| {
        let (_stops_on_drop, stop) = Stop::new();
        scope.spawn(move || manager.run_until(1, &stop).unwrap());
        run_all(&Client::from_kubeconfig(&kubeconfig).unwrap().with_rate(Rate::UNLIMITED));
    });
}
