//! The keys of a lock that the release wrote to etcd, put back into a real etcd.

use std::fs;
use std::net::TcpListener;
use std::process::Command;

use steadyloop::Context;
use steadyloop_etcd::{Client, LeaseLock};
use tempfile::TempDir;

use crate::program::{Program, released};
use crate::recorded::is_recording;
use crate::stored::{LOCK_NAME, assert_opens, hold};

#[test]
fn an_etcd_lock_opens() {
    let folder = TempDir::new().unwrap();
    let listeners = [(); 2].map(|()| TcpListener::bind("127.0.0.1:0").unwrap());
    let [url, peer_url] =
        listeners.map(|listener| format!("http://{}", listener.local_addr().unwrap()));
    let mut etcd = Program::spawn(Command::new("etcd").current_dir(&folder).args([
        format!("--listen-client-urls={url}"),
        format!("--advertise-client-urls={url}"),
        format!("--listen-peer-urls={peer_url}"),
        format!("--initial-advertise-peer-urls={peer_url}"),
        format!("--initial-cluster=default={peer_url}"),
    ]));
    let client = Client::builder([url]).build().unwrap();
    let keys = client.prefix("/");
    let cx = Context::background();
    etcd.until("etcd takes writes", || keys.put(&cx, "ready", "").ok());

    if is_recording() {
        hold(&LeaseLock::new(&client, "/recorded/"));
    }
    for part in ["term", "holder"] {
        let sample = released(&format!("samples/etcd-lock-{part}"));
        if is_recording() {
            let stored = keys.get(&cx, &format!("recorded/{part}/{LOCK_NAME}")).unwrap();
            fs::write(&sample, stored.unwrap().value).unwrap();
        }
        keys.put(&cx, &format!("locks/{part}/{LOCK_NAME}"), fs::read(sample).unwrap()).unwrap();
    }
    assert_opens(&LeaseLock::new(&client, "/locks/"), Some("replica-0"));
}
