//! Stock controllers whose server fails some of their requests.

use std::io;
use std::sync::{Arc, Mutex};

use serde_json::json;
use steadyloop::{Context, Manager};
use steadyloop_cluster::sim::Process;
use steadyloop_cluster::{StockControllers, TestCluster};
use steadyloop_kube::Client;
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_kube::transport::{Lines, Transport, lines_of};

/// In place of a code: no answer comes, and the client gives up after a minute.
pub(super) const SILENCE: u16 = 599;

/// Which requests fail, and how. Clones share it.
#[derive(Clone, Default)]
pub(super) struct Outage(Arc<Mutex<Option<Rule>>>);

struct Rule {
    path_end: &'static str,
    code: u16,
    refusals: usize,
}

struct Failing {
    server: Arc<dyn Transport>,
    outage: Outage,
}

impl Outage {
    /// Answers `code` to each request whose path ends in `path_end`. A 404 also goes to requests
    /// for one object there, as for a kind that is not served.
    pub(super) fn begin(&self, path_end: &'static str, code: u16) {
        *self.0.lock().unwrap() = Some(Rule { path_end, code, refusals: 0 });
    }

    pub(super) fn end(&self) {
        *self.0.lock().unwrap() = None;
    }

    pub(super) fn refusals(&self) -> usize {
        self.0.lock().unwrap().as_ref().map_or(0, |rule| rule.refusals)
    }

    /// Runs a manager that is subject to this outage.
    pub(super) fn process(
        &self,
        cluster: &TestCluster,
        name: &str,
        manager: impl Fn(&Client) -> Manager<'static> + Send + Sync + 'static,
    ) -> Process {
        let outage = self.clone();
        cluster.process(name, move |client| {
            let server = Arc::clone(client.transport());
            manager(&Client::new(Failing { server, outage: outage.clone() }))
        })
    }

    /// Runs the stock controllers in the list `names`, subject to this outage.
    pub(super) fn controllers(&self, cluster: &TestCluster, names: &str) -> Process {
        let stock = StockControllers::new().select(names).unwrap();
        self.process(cluster, "controllers", move |client| stock.add_to(Manager::new(), client))
    }

    fn refusal(&self, request: &mut Request<Vec<u8>>) -> Option<Response<Vec<u8>>> {
        if matches!(request.uri().path(), "/api" | "/apis") {
            // Each group version is then discovered by a request of its own, which can fail.
            request.headers_mut().insert("accept", "application/json".parse().unwrap());
        }
        let mut rule = self.0.lock().unwrap();
        let rule = rule.as_mut()?;
        let path = request.uri().path();
        let is_on_object = rule.code == 404 && path.rsplit_once('/')?.0.ends_with(rule.path_end);
        if !path.ends_with(rule.path_end) && !is_on_object {
            return None;
        }
        rule.refusals += 1;
        // As with a real network error, which names a port, no two messages are the same.
        let message = format!("refusal number {}", rule.refusals);
        let status = json!({ "kind": "Status", "status": "Failure", "message": message });
        Some(Response::builder().status(rule.code).body(status.to_string().into()).unwrap())
    }
}

impl Transport for Failing {
    fn send(&self, cx: &Context, mut request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        match self.outage.refusal(&mut request) {
            Some(refusal) if refusal.status() == SILENCE => {
                let _ = cx.sleep(super::seconds(60));
                Err(io::ErrorKind::TimedOut.into())
            }
            Some(refusal) => Ok(refusal),
            None => self.server.send(cx, request),
        }
    }

    fn stream(
        &self,
        cx: &Context,
        mut request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        match self.outage.refusal(&mut request) {
            Some(refusal) => Ok(refusal.map(lines_of)),
            None => self.server.stream(cx, request),
        }
    }
}

/// The errors of all failing keys, one to a line.
pub(super) fn errors(process: &Process) -> String {
    let controllers = process.snapshot().expect("the process runs").controllers;
    let failing = controllers.iter().flat_map(|controller| &controller.failing);
    failing.map(|key| format!("{}\n", key.error)).collect()
}
