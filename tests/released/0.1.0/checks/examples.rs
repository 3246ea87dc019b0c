//! The release's examples, as programs. Each one that needs no cluster checks its own result.

use tempfile::TempDir;

use crate::program::{Program, Server, eventually, example, exits, steadyloop};
use crate::scenarios;

macro_rules! self_checking {
    ($($name:ident),*) => {$(
        #[test]
        fn $name() {
            exits(&mut example(stringify!($name)), 0);
        }
    )*};
}

self_checking!(folder_sync, offers, sharded, sqlite_outbox, troubled, tunnels, web_servers);

#[test]
fn readme() {
    let folder = TempDir::new().unwrap();
    // It gives its controller only a moment, which a busy machine may miss.
    let has_worked = (0..20).any(|_| {
        exits(example("readme").env("TMPDIR", folder.path()), 0);
        folder.path().join("homes/ada").is_dir()
    });
    assert!(has_worked, "it did not make homes/ada");
}

fn until(what: &str, holds: &dyn Fn() -> bool) {
    eventually(what, || holds().then_some(()));
}

#[test]
fn budgets() {
    let server = Server::start(&mut steadyloop("up --nodes 0 --controllers="));
    let _running = Program::spawn(example("budgets").env("KUBECONFIG", &server.kubeconfig));
    scenarios::a_budget_is_made_and_restored(&server.client, &until);
}

#[test]
fn operator() {
    let server = Server::start(&mut steadyloop("up --nodes 0 --controllers="));
    let mut running = Program::spawn(example("operator").env("KUBECONFIG", &server.kubeconfig));
    let websites = || crate::program::get(&server.client, "/apis/example.com/v1/websites");
    running.until("it has installed its definition", websites);
    scenarios::a_website_is_served_and_cleaned_up(&server.client, "default", &until);
    running.stops_cleanly();
}
