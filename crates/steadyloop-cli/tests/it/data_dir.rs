//! What `--data-dir` keeps.

use std::collections::BTreeMap;
use std::path::Path;
use std::process::Command;
use std::thread;

use serde_json::{Value, json};
use steadyloop::Random;
use steadyloop::crossbeam_channel::{Sender, unbounded};
use steadyloop_kube::Client;
use steadyloop_tests::{eventually, free_port};
use tempfile::TempDir;

use crate::command::{Served, run, send, steadyloop, web};

const CONFIG_MAPS: &str = "/api/v1/namespaces/default/configmaps";
const ONCE: &str = "--until-converged --timeout 3m -o json";

fn up(folder: &Path, args: &str) -> Command {
    let mut up = steadyloop(&format!("up {args} --data-dir"));
    up.arg(folder);
    up
}

#[test]
fn a_restart_keeps_the_pods_and_bad_input_changes_nothing() {
    let folder = TempDir::new().unwrap();
    let apply = |text: &str| run(up(folder.path(), ONCE).args(["-f", "-"]), text);
    let uids =
        |pods: Vec<Value>| Vec::from_iter(pods.iter().map(|it| it["metadata"]["uid"].clone()));
    let before = uids(apply(&web(2, "")).exits(0).objects("Pod"));
    // Only the stored Service makes this invalid, and the ReplicaSet comes before it.
    let headless = web(5, "").replace("ports:", "clusterIP: None, ports:");
    apply(&headless).exits(2).says("spec.clusterIP");
    let after = uids(run(&mut up(folder.path(), ONCE), "").exits(0).objects("Pod"));
    assert_eq!((before.len(), &before), (2, &after));
}

#[test]
fn a_second_process_on_the_folder_is_refused() {
    let folder = TempDir::new().unwrap();
    let _first = Served::start(&mut up(folder.path(), "--nodes 0 --controllers="));
    run(&mut up(folder.path(), ONCE), "").exits(2).says(folder.path().to_str().unwrap());
}

#[test]
fn kill_9_loses_no_acknowledged_write() {
    kill_while_writing(3);
}

#[test]
#[ignore = "takes long"]
fn kill_9_loses_no_acknowledged_write_in_100_rounds() {
    kill_while_writing(100);
}

/// Every round uses the first round's kubeconfig.
fn kill_while_writing(rounds: usize) {
    let (folder, random) = (TempDir::new().unwrap(), Random::seeded(9));
    let mut acknowledged: BTreeMap<String, u64> = BTreeMap::new();
    let (mut first_client, listen) = (None, format!("127.0.0.1:{}", free_port()));
    for round in 0..=rounds {
        let served = Served::start_at(&mut up(folder.path(), "--nodes 0 --controllers="), &listen);
        let client = &*first_client.get_or_insert(served.client.clone());
        let list =
            eventually("it answers", || send(client, &format!("GET {CONFIG_MAPS}"), "", "")).1;
        let kept: BTreeMap<_, _> = list["items"].as_array().unwrap().iter().map(identity).collect();
        assert!(acknowledged.iter().all(|(name, version)| kept.get(name) == Some(version)));
        let newest = acknowledged.values().copied().max().unwrap_or_default();

        let (acknowledge, acknowledgements) = unbounded();
        let mut written = Vec::new();
        thread::scope(|scope| {
            for writer in 0..4 {
                let acknowledge = acknowledge.clone();
                scope.spawn(move || write(client, &format!("r{round}-w{writer}"), &acknowledge));
            }
            drop(acknowledge);
            written.extend(acknowledgements.iter().take(1 + random.below(20)));
            drop(served);
        });
        written.extend(acknowledgements);
        assert!(!written.is_empty() && written.iter().all(|(_, version)| *version > newest));
        acknowledged.extend(written);
    }
}

/// Creates objects until the server is gone.
fn write(client: &Client, prefix: &str, acknowledge: &Sender<(String, u64)>) {
    for number in 0..10_000 {
        let body = json!({ "metadata": { "name": format!("{prefix}-{number}") } }).to_string();
        let request = format!("POST {CONFIG_MAPS}");
        let Some((status, object)) = send(client, &request, "application/json", body) else {
            return;
        };
        assert_eq!(status, 201, "{object}");
        acknowledge.send(identity(&object)).unwrap();
    }
}

fn identity(object: &Value) -> (String, u64) {
    let text = |field| object["metadata"][field].as_str().unwrap();
    (text("name").to_owned(), text("resourceVersion").parse().unwrap())
}
