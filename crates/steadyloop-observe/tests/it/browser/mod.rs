//! The page in Chromium. The tests are the scripts beside this file, and this is the program that they watch.

use std::net::SocketAddr;
use std::process::Command;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use steadyloop::election::MemoryLock;
use steadyloop::{
    Action, Backoff, BoxError, Config, Context, Controller, Election, Loop, Manager, Retry,
    Sources, Stop, source,
};
use steadyloop_observe::Observe;

use crate::broken_parts::with_broken_parts;
use crate::troubled::{ERROR, FAILING, NAME};

const HOUR: Duration = Duration::from_secs(3600);

/// A key's name says what its reconcile does.
struct Acting {
    name: String,
    keys: source::Handle<String>,
    is_mended: AtomicBool,
}

impl Controller for Acting {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(self.keys.source().named(&format!("orders of {}", self.name)))
    }

    fn reconcile(&self, key: &String, cx: &Context) -> Result<Action, BoxError> {
        match key.as_str() {
            FAILING => Err(ERROR.into()),
            "default/web" => {
                Err(format!("cannot reach the registry\n{}", "caused by: a timeout\n".repeat(30))
                    .into())
            }
            "mends itself" if !self.is_mended.swap(true, Ordering::SeqCst) => Err("gave up".into()),
            "rolling out" => {
                cx.note("waiting for 2 of 3 replicas");
                Ok(Action::RequeueAfter(HOUR))
            }
            stuck if stuck.starts_with("stuck") => {
                cx.note("calling the bank");
                cx.stop().wait();
                Ok(Action::Done)
            }
            _ => Ok(Action::Done),
        }
    }

    fn retry(&self, key: &String, _: &BoxError) -> Retry {
        if key == "default/web" { Retry::Backoff } else { Retry::OnChange }
    }

    fn config(&self) -> Config {
        let pace = Duration::from_millis(300);
        Config::new().name(&*self.name).stuck_after(pace).backoff(Backoff::new(pace, pace))
    }
}

fn run_script(script: &str, address: SocketAddr) {
    let path = format!("{}/tests/it/browser/{script}", env!("CARGO_MANIFEST_DIR"));
    let mut node = Command::new("node");
    node.args(["--test-reporter=spec", &path]).env("PAGE", format!("http://{address}/"));
    let output =
        node.env("SCREENSHOTS", env!("CARGO_TARGET_TMPDIR")).output().expect("node is on the PATH");
    let report = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&report));
}

/// Runs a script against 24 controllers, of which one is backed up, and one is busy and has keys in trouble.
fn against_a_busy_service(script: &str) {
    let names = ["deployment", "payments", NAME]
        .map(str::to_owned)
        .into_iter()
        .chain((4..=24).map(|number| format!("quiet-{number}")));
    let controllers = Vec::from_iter(names.map(|name| Acting {
        name,
        keys: source::Handle::new(),
        is_mended: AtomicBool::new(false),
    }));
    let [busy, backed_up, odd] = [0, 1, 2].map(|number| controllers[number].keys.clone());
    ["default/web", "mends itself", "rolling out"]
        .into_iter()
        .for_each(|key| busy.add(key.to_owned()));
    (0..5002).for_each(|number| backed_up.add(format!("stuck-{number}")));
    odd.add(FAILING.to_owned());
    let manager = controllers.into_iter().fold(Manager::new(), Manager::controller);
    let manager = manager
        .election(Election::new(MemoryLock::new(), "shop").identity("shop-0"))
        .task("traffic", move |cx| {
            Loop::every(Duration::from_millis(100)).run(cx, || {
                (0..60).for_each(|_| busy.add(format!("default/web-{}", cx.random().below(1000))));
            });
            Ok::<_, BoxError>(())
        });
    let observe = Observe::new().controls(true).listen("127.0.0.1:0").unwrap();
    let address = observe.address().unwrap();
    let (manager, (trigger, stop)) = (observe.attach(manager).0, Stop::new());
    std::thread::scope(|scope| {
        let _stop_even_on_panic = trigger;
        let handle = manager.handle();
        scope.spawn(move || manager.run_until(2, &stop).unwrap());
        handle.wait_ready(Duration::from_secs(120)).unwrap();
        run_script(script, address);
    });
}

#[test]
#[ignore = "needs chromium, node and playwright-core"]
fn the_page_shows_trouble_first_and_leads_to_its_cause() {
    against_a_busy_service("views.js");
}

#[test]
#[ignore = "needs chromium, node and playwright-core"]
fn a_refresh_disturbs_nothing_that_the_reader_does() {
    against_a_busy_service("refreshes.js");
}

#[test]
#[ignore = "needs chromium, node and playwright-core"]
fn the_page_names_broken_parts() {
    let observe = Observe::new().listen("127.0.0.1:0").unwrap();
    let address = observe.address().unwrap();
    with_broken_parts(observe, |_| run_script("broken-parts.js", address));
}
