//! A real etcd cluster on loopback, for the length of one test.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use serde_json::Value;
use steadyloop_etcd::{Client, ClientBuilder};
use tempfile::TempDir;

use crate::authority::Authority;
use crate::program::{Program, eventually, free_port};

/// Dropping it ends its members and deletes their files. Tests that use it are `#[ignore]`d, and run
/// by `cargo xtask e2e`.
#[derive(Debug)]
pub struct EtcdCluster {
    members: Vec<Member>,
    flags: Vec<String>,
    is_tls: bool,
    folder: TempDir,
}

#[derive(Debug)]
struct Member {
    url: String,
    peer_url: String,
    program: Option<Program>,
}

impl EtcdCluster {
    /// Starts `size` members, and waits until they have a leader.
    pub fn start(size: usize) -> Self {
        Self::start_with(size, None, &[])
    }

    /// With more flags for etcd. With an `authority`, it serves TLS and demands client certificates.
    pub fn start_with(size: usize, authority: Option<&Authority>, flags: &[&str]) -> Self {
        let mut taken = BTreeSet::new();
        let mut url = |scheme: &str| {
            let port = std::iter::repeat_with(free_port).find(|port| taken.insert(*port)).unwrap();
            format!("{scheme}://127.0.0.1:{port}")
        };
        let scheme = if authority.is_some() { "https" } else { "http" };
        let member = |_| Member { url: url(scheme), peer_url: url("http"), program: None };
        let mut cluster = Self {
            members: (0..size).map(member).collect(),
            flags: flags.iter().map(|flag| (*flag).to_owned()).collect(),
            is_tls: authority.is_some(),
            folder: tempfile::Builder::new().prefix("etcd-").tempdir().unwrap(),
        };
        if let Some(authority) = authority {
            let own = authority.issue("etcd");
            for (name, text) in [("ca.crt", authority.pem()), ("crt", own.pem), ("key", own.key)] {
                fs::write(cluster.folder().join(name), text).unwrap();
            }
        }
        (0..size).for_each(|member| cluster.restart(member));
        eventually("etcd is healthy", || cluster.try_etcdctl(&["endpoint", "health"]).ok());
        cluster
    }

    /// The members' client addresses, in the order of their numbers.
    pub fn endpoints(&self) -> Vec<String> {
        self.members.iter().map(|member| member.url.clone()).collect()
    }

    /// The settings of a client that knows every member, and tries `first` first.
    pub fn client_of(&self, first: usize) -> ClientBuilder {
        let mut endpoints = self.endpoints();
        endpoints.rotate_left(first);
        Client::builder(endpoints)
    }

    /// The number of the member that leads, once one does.
    pub fn leader(&self) -> usize {
        eventually("etcd has a leader", || {
            let listed = self.try_etcdctl(&["endpoint", "status", "--write-out=json"]).ok()?;
            let listed: Vec<Value> = serde_json::from_str(&listed).unwrap();
            let leads = |it: &&Value| it["Status"]["leader"] == it["Status"]["header"]["member_id"];
            let leader = listed.iter().find(leads)?;
            self.members.iter().position(|member| leader["Endpoint"] == *member.url)
        })
    }

    /// A running member, to freeze.
    pub fn member(&mut self, member: usize) -> &mut Program {
        self.members[member].program.as_mut().expect("the member is running")
    }

    /// Ends a member with SIGKILL. Its data stays.
    pub fn kill(&mut self, member: usize) {
        self.members[member].program = None;
    }

    /// Kills a member if it runs, and starts it again. It does not wait for it.
    pub fn restart(&mut self, member: usize) {
        self.kill(member);
        let peers = self.members.iter().enumerate().map(|(n, it)| format!("m{n}={}", it.peer_url));
        let Member { url, peer_url, .. } = &self.members[member];
        let mut etcd = Program::command("etcd");
        etcd.current_dir(self.folder()).args(&self.flags).args([
            format!("--name=m{member}"),
            format!("--listen-client-urls={url}"),
            format!("--advertise-client-urls={url}"),
            format!("--listen-peer-urls={peer_url}"),
            format!("--initial-advertise-peer-urls={peer_url}"),
            format!("--initial-cluster={}", peers.collect::<Vec<_>>().join(",")),
        ]);
        if self.is_tls {
            etcd.args(["--cert-file=crt", "--key-file=key"]);
            etcd.args(["--trusted-ca-file=ca.crt", "--client-cert-auth"]);
        }
        let log = self.folder().join(format!("m{member}.log"));
        self.members[member].program = Some(Program::spawn(&mut etcd, &log));
    }

    /// Runs etcdctl against the running members and returns what it printed. Panics if it fails.
    #[track_caller]
    pub fn etcdctl(&self, args: &[&str]) -> String {
        self.try_etcdctl(args).unwrap_or_else(|error| panic!("etcdctl {args:?}: {error}"))
    }

    fn try_etcdctl(&self, args: &[&str]) -> Result<String, String> {
        let running = self.members.iter().filter(|member| member.program.is_some());
        let mut etcdctl = Program::command("etcdctl");
        etcdctl.current_dir(self.folder()).arg("--command-timeout=30s");
        etcdctl.args(running.map(|member| format!("--endpoints={}", member.url)));
        if self.is_tls {
            etcdctl.args(["--cacert=ca.crt", "--cert=crt", "--key=key"]);
        }
        let output = etcdctl.args(args).output().unwrap();
        let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
        if output.status.success() { Ok(text(&output.stdout)) } else { Err(text(&output.stderr)) }
    }

    fn folder(&self) -> &Path {
        self.folder.path()
    }
}
