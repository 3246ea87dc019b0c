use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::{env, fs, thread};

use serde_json::{Value, json};
use steadyloop::{Random, Stop};
use steadyloop_store::{DiskError, Options, Store};
use tempfile::{TempDir, tempdir};

use crate::rest::{MAPS, Rest, config_map, drain, options};

const SERVICES: &str = "/api/v1/namespaces/default/services";
const WIDGETS: &str = "/apis/example.com/v1/widgets";

fn service(name: &str) -> Value {
    let spec = json!({ "clusterIP": "10.96.0.9", "ports": [{ "port": 80 }] });
    json!({ "metadata": { "name": name }, "spec": spec })
}

/// Writes what the stored sample holds.
fn fill(folder: &Path) {
    let store = Store::open(folder, options()).unwrap();
    let schema = json!({ "type": "object", "properties": { "color": { "type": "string" } } });
    let version = json!({
        "name": "v1", "served": true, "storage": true, "schema": { "openAPIV3Schema": schema },
        "selectableFields": [{ "jsonPath": ".color" }],
    });
    let spec = json!({
        "group": "example.com", "scope": "Cluster", "versions": [version],
        "names": { "plural": "widgets", "kind": "Widget" },
    });
    let definition = json!({ "metadata": { "name": "widgets.example.com" }, "spec": spec });
    store.ok("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", &definition);
    store.ok("POST", WIDGETS, &json!({ "metadata": { "name": "one" }, "color": "vermilion" }));
    store.ok("POST", SERVICES, &service("web"));
    store.ok("POST", MAPS, &config_map("kept"));
    store.ok("POST", MAPS, &config_map("deleted"));
    store.ok("DELETE", &format!("{MAPS}/deleted"), &Value::Null);
    store.set_credentials(b"not a real key").unwrap();
}

fn check_filled(folder: &Path) {
    let store = Store::open(folder, options()).unwrap();
    assert_eq!(store.version(), 10, "the deletion's version is kept too");
    assert_eq!(store.credentials().unwrap().unwrap(), b"not a real key");
    assert_eq!(drain(&mut store.watch(MAPS, "labelSelector=name")), ["ADDED kept"]);
    assert_eq!(drain(&mut store.watch(WIDGETS, "fieldSelector=color%3Dvermilion")), ["ADDED one"]);
    assert_eq!(drain(&mut store.watch(MAPS, "resourceVersion=9")), ["ERROR 410"]);
    assert_eq!(store.send("POST", SERVICES, &service("same-address")).0, 422);
    assert_eq!(store.ok("POST", MAPS, &config_map("new"))["metadata"]["resourceVersion"], "11");
}

fn folder_with(database: &[u8]) -> TempDir {
    let folder = tempdir().unwrap();
    fs::write(folder.path().join("cluster.db"), database).unwrap();
    folder
}

const SAMPLE: &[u8] = include_bytes!("../samples/format-1.db");

#[test]
fn everything_survives_a_restart() {
    let folder = tempdir().unwrap();
    fill(folder.path());
    check_filled(folder.path());
}

#[test]
fn a_file_of_format_1_keeps_opening() {
    check_filled(folder_with(SAMPLE).path());
}

#[test]
fn a_newer_or_damaged_file_is_refused_and_left_alone() {
    let edited =
        |at: usize, bytes: &[u8]| [&SAMPLE[..at], bytes, &SAMPLE[at + bytes.len()..]].concat();
    let color = SAMPLE.windows(9).position(|bytes| bytes == b"vermilion").unwrap();
    let cases = [
        (edited(63, &[2]), "has format 2"),
        (edited(68, b"othr"), "damaged"),
        (edited(color, b"V"), "widgets.example.com /one is not as it was written"),
        (edited(4096, &[0xff; 64]), "damaged"),
        (SAMPLE[..SAMPLE.len() / 2].to_vec(), "damaged"),
        (b"some text".to_vec(), "damaged"),
        (Vec::new(), "damaged"),
    ];
    for (bytes, expected) in cases {
        let folder = folder_with(&bytes);
        let error = Store::open(folder.path(), options()).unwrap_err().to_string();
        assert!(error.contains(expected) && error.contains("cluster.db"), "{error}");
        assert!(fs::read(folder.path().join("cluster.db")).unwrap() == bytes, "{error}");
    }
}

#[test]
fn a_folder_takes_one_store_at_a_time() {
    let folder = tempdir().unwrap();
    let first = Store::open(folder.path(), options()).unwrap();
    assert!(matches!(Store::open(folder.path(), options()), Err(DiskError::InUse(_))));
    drop(first);
    Store::open(folder.path(), options()).unwrap();
}

#[cfg(unix)]
#[test]
fn only_the_owner_can_read_the_files() {
    use std::os::unix::fs::PermissionsExt;
    let folder = tempdir().unwrap();
    let _store = Store::open(folder.path(), options()).unwrap();
    let modes = fs::read_dir(folder.path()).unwrap().map(|file| file.unwrap().metadata().unwrap());
    let modes: Vec<_> = modes.map(|file| file.permissions().mode() & 0o777).collect();
    assert_eq!(modes, [0o600; 3], "the lock, the database and its log");
}

#[test]
fn a_copy_in_memory_leaves_the_original_alone() {
    let folder = folder_with(SAMPLE);
    let store = Store::open(folder.path(), options()).unwrap();
    store.copy_in_memory().ok("DELETE", &format!("{WIDGETS}/one"), &Value::Null);
    drop(store);
    check_filled(folder.path());
}

const WRITER: &str = "STEADYLOOP_TEST_WRITE_TO";

/// The test runs itself as the process that gets killed.
#[test]
fn nothing_acknowledged_or_shown_is_lost_over_100_kills() {
    if let Some(folder) = env::var_os(WRITER) {
        return write_until_killed(Path::new(&folder));
    }
    let (folder, random) = (tempdir().unwrap(), Random::seeded(1));
    for _ in 0..100 {
        let mut writer = Command::new(env::current_exe().unwrap())
            .args(["--nocapture", "nothing_acknowledged_or_shown_is_lost"])
            .env(WRITER, folder.path())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let lines = BufReader::new(writer.stdout.take().unwrap()).lines().map(Result::unwrap);
        let mut reports =
            lines.filter_map(|line| serde_json::from_str::<(String, u64)>(&line).ok());
        let mut seen: Vec<_> = reports.by_ref().take(1 + random.below(20)).collect();
        writer.kill().unwrap();
        writer.wait().unwrap();
        seen.extend(reports);
        assert!(!seen.is_empty());

        let objects = Store::open(folder.path(), options()).unwrap().objects();
        let kept: BTreeMap<_, _> = objects.iter().map(|it| (it.name(), it.version())).collect();
        for (name, version) in seen {
            assert!(kept[&*name] >= version, "{name} went back from {version}");
        }
    }
}

/// Prints each name and version that a writer is answered with, or that a watcher is shown.
fn write_until_killed(folder: &Path) {
    let store = &Store::open(folder, Options::default()).unwrap();
    let report = |object: &Value| {
        let version: u64 = object["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap();
        println!("\n{}", json!([object["metadata"]["name"], version]));
    };
    let mut watch = store.watch(MAPS, &format!("resourceVersion={}", store.version()));
    thread::scope(|scope| {
        for name in ["a", "b", "c"] {
            scope.spawn(move || {
                store.send("POST", MAPS, &config_map(name));
                loop {
                    let patch = json!({ "data": { "after": store.version().to_string() } });
                    report(&store.ok("PATCH", &format!("{MAPS}/{name}"), &patch));
                }
            });
        }
        while let Ok(Some(line)) = watch.next(&Stop::never()) {
            report(&serde_json::from_slice::<Value>(&line).unwrap()["object"]);
        }
    });
}
