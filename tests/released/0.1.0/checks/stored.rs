//! Files that the release wrote, in the folder `samples`. The tests open copies of them.

use std::fs;
use std::path::Path;
use std::time::Duration;

use steadyloop::Context;
use steadyloop::election::{FileLock, Lock, Record};
use steadyloop_kube::Client;
use tempfile::TempDir;

use crate::program::{Server, exits, get, released, steadyloop};
use crate::recorded::{Facts, assert_kept, is_recording};

/// It has characters that a file's name must escape.
pub(crate) const LOCK_NAME: &str = "Billing/eu.1";

pub(crate) fn hold(lock: &impl Lock) {
    let mut record = Record::default();
    record.holder = Some("replica-0".to_owned());
    record.term = 41;
    record.duration = Duration::from_secs(15);
    lock.write(LOCK_NAME, &record, &Context::background()).unwrap().unwrap();
}

/// Finds what [`hold`] stored, with `holder` as its holder, and takes the lock over.
pub(crate) fn assert_opens(lock: &impl Lock, holder: Option<&str>) {
    let cx = Context::background();
    let mut record = lock.read(LOCK_NAME, &cx).unwrap().expect("the stored lock is found");
    assert_eq!((record.holder.as_deref(), record.term), (holder, 41));
    assert_eq!(record.duration, Duration::from_secs(15));
    assert_eq!(lock.list("Billing", &cx).unwrap(), [(LOCK_NAME.to_owned(), record.clone())]);
    record.holder = Some("replica-1".to_owned());
    record.term = 42;
    assert!(lock.write(LOCK_NAME, &record, &cx).unwrap().is_some());
}

fn copy_of(sample: &Path) -> TempDir {
    let copy = TempDir::new().unwrap();
    for entry in fs::read_dir(sample).unwrap().map(Result::unwrap) {
        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
    }
    copy
}

#[test]
fn a_file_lock_opens() {
    let sample = released("samples/file-lock");
    if is_recording() {
        hold(&FileLock::new(&sample));
    }
    let copy = copy_of(&sample);
    assert_opens(&FileLock::new(copy.path()), None);

    // A replica of the release shows that it is alive by keeping this file locked.
    let copy = copy_of(&sample);
    let mut files = fs::read_dir(copy.path()).unwrap().map(|entry| entry.unwrap().path());
    let alive = files.find(|path| path.extension().is_some_and(|extension| extension == "alive"));
    let alive = fs::File::open(alive.unwrap()).unwrap();
    alive.lock().unwrap();
    assert_opens(&FileLock::new(copy.path()), Some("replica-0"));
}

/// The sample's key and token were made for it, and protect nothing.
#[test]
fn a_data_folder_opens_whole_and_admits_its_old_kubeconfig() {
    let sample = released("samples/data-dir");
    let old_kubeconfig = released("samples/kubeconfig");
    if is_recording() {
        let mut up = steadyloop("up -f examples/manifests/shop --until-converged --timeout 100s");
        exits(up.arg("--data-dir").arg(&sample).arg("--write-kubeconfig").arg(&old_kubeconfig), 0);
    }
    let copy = copy_of(&sample);
    let server =
        Server::start(steadyloop("up --nodes 0 --controllers= --data-dir").arg(copy.path()));

    let old = fs::read_to_string(old_kubeconfig).unwrap();
    let new = fs::read_to_string(&server.kubeconfig).unwrap();
    let moved = copy.path().join("kubeconfig");
    fs::write(&moved, old.replace(url_in(&old), url_in(&new))).unwrap();
    let client = Client::from_kubeconfig(moved).unwrap();

    let mut facts = Facts::new();
    for path in [
        "/api/v1/configmaps",
        "/api/v1/endpoints",
        "/api/v1/namespaces",
        "/api/v1/persistentvolumeclaims",
        "/api/v1/pods",
        "/api/v1/services",
        "/apis/apps/v1/deployments",
        "/apis/apps/v1/statefulsets",
        "/apis/batch/v1/jobs",
    ] {
        let list = get(&client, path).expect("the old authority and token are accepted");
        for object in list["items"].as_array().unwrap() {
            add_values(
                &mut facts,
                &format!("{path}/{}", object["metadata"]["name"].as_str().unwrap()),
                object,
            );
        }
    }
    assert_kept("stored-objects.txt", &facts);
}

fn url_in(kubeconfig: &str) -> &str {
    let url = &kubeconfig[kubeconfig.find("https://127.0.0.1:").unwrap()..];
    url.split(['"', '\'', '\n']).next().unwrap()
}

fn add_values(facts: &mut Facts, path: &str, json: &serde_json::Value) {
    if let Some(fields) = json.as_object() {
        for (name, field) in fields {
            add_values(facts, &format!("{path}.{name}"), field);
        }
    } else if let Some(items) = json.as_array() {
        for (position, item) in items.iter().enumerate() {
            add_values(facts, &format!("{path}[{position}]"), item);
        }
    } else {
        facts.insert(format!("{path} = {json}"));
    }
}
