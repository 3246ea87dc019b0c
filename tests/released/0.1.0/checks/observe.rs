//! The routes, metric names and labels of `steadyloop-observe`.

use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::thread;
use std::time::Duration;

use steadyloop::election::MemoryLock;
use steadyloop::{Action, BoxError, Context, Controller, Election, Manager, Sources, Stop, source};
use steadyloop_observe::Observe;

use crate::program::eventually;
use crate::recorded::{Facts, add_shape, assert_kept};

struct Doors;

impl Controller for Doors {
    type Key = &'static str;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, Self::Key> {
        let keys = |_: &Context| Ok::<_, BoxError>(["open", "jammed"]);
        Sources::new().with(source::poll(Duration::from_secs(3600), keys))
    }

    fn reconcile(&self, door: &Self::Key, _: &Context) -> Result<Action, BoxError> {
        if *door == "open" { Ok(Action::Done) } else { Err("it is jammed".into()) }
    }
}

#[test]
fn every_route_and_metric_is_served() {
    let observe = Observe::new().listen("127.0.0.1:0").unwrap();
    let address = observe.address().unwrap();
    let manager =
        Manager::new().controller(Doors).election(Election::new(MemoryLock::new(), "doors"));
    let (manager, _) = observe.attach(manager);
    let handle = manager.handle();
    thread::scope(|scope| {
        let (_stops_on_drop, stop) = Stop::new();
        scope.spawn(move || manager.run_until(1, &stop).unwrap());
        eventually("one key has succeeded and one has failed", || {
            let doors = handle.snapshot().controllers.pop()?;
            (doors.totals.errors > 0 && doors.totals.reconciles > doors.totals.errors).then_some(())
        });
        assert_kept("observe-routes.txt", &routes(address));
        assert_kept("metrics.txt", &metrics(&get(address, "/metrics").1));
    });
}

fn routes(address: SocketAddr) -> Facts {
    let mut facts = Facts::new();
    for path in ["/", "/state.json", "/state.json?key=jammed", "/metrics", "/healthz", "/readyz"] {
        let (head, _) = get(address, path);
        let status = head.split(' ').nth(1).unwrap();
        let content_type =
            head.lines().find_map(|line| line.strip_prefix("content-type: ")).unwrap_or_default();
        facts.insert(format!("GET {path}: {status} {}", content_type.split(';').next().unwrap()));
    }
    let state = serde_json::from_str(&get(address, "/state.json").1).unwrap();
    let mut shape = Facts::new();
    add_shape(&mut shape, "/state.json ", &state);
    // What the inner arrays hold depends on the moment.
    facts.extend(shape.into_iter().filter(|fact| fact.matches("[]").count() < 2));
    facts
}

/// Each family's type, and each series' labels. The buckets' bounds are free to change.
fn metrics(text: &str) -> Facts {
    let mut facts = Facts::new();
    for line in text.lines() {
        if line.starts_with("# TYPE") {
            facts.insert(line.to_owned());
        } else if let Some((name, rest)) = line.split_once('{').filter(|_| !line.starts_with('#')) {
            for label in rest.split('}').next().unwrap().split(',') {
                facts.insert(format!(
                    "{name} {}",
                    if label.starts_with("le=") { "le" } else { label }
                ));
            }
        }
    }
    facts
}

/// The answer's head, in lower case, and its body.
fn get(address: SocketAddr, path: &str) -> (String, String) {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(120))).unwrap();
    write!(stream, "GET {path} HTTP/1.1\r\nHost: {address}\r\nConnection: close\r\n\r\n").unwrap();
    let mut answer = String::new();
    stream.read_to_string(&mut answer).unwrap();
    let (head, body) = answer.split_once("\r\n\r\n").unwrap();
    (head.to_lowercase(), body.to_owned())
}
