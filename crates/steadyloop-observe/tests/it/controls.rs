//! Retry, pause and resume over HTTP, and the parts of the state that go with them.

use std::time::Duration;

use serde_json::{Value, json};
use steadyloop::election::MemoryLock;
use steadyloop::{
    Action, Context, Controller, Election, Manager, ManualClock, Retry, Sources, source,
};
use steadyloop_observe::http::{Request, StatusCode};
use steadyloop_observe::{Handlers, Observe};

use crate::routes::ask;

const SECOND: Duration = Duration::from_secs(1);
const FROM_THE_PAGE: [(&str, &str); 4] = [
    ("host", "localhost:9090"),
    ("origin", "http://localhost:9090"),
    ("sec-fetch-site", "same-origin"),
    ("steadyloop-control", "1"),
];

/// Every key leaves a note and gives up.
struct Hopeless(source::Handle<String>);

impl Controller for Hopeless {
    type Key = String;
    type Error = &'static str;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(self.0.source())
    }

    fn reconcile(&self, _: &String, cx: &Context) -> Result<Action, &'static str> {
        cx.note("a secret note");
        Err("no")
    }

    fn retry(&self, _: &String, _: &&'static str) -> Retry {
        Retry::OnChange
    }
}

fn observed(observe: Observe, keys: &[&str]) -> (Manager<'static>, Handlers) {
    let handle = source::Handle::new();
    keys.iter().for_each(|key| handle.add((*key).to_owned()));
    observe.attach(Manager::new().controller(Hopeless(handle)))
}

/// Sends what the page would, with `changes` to its headers. An empty value removes one.
fn post(handlers: &Handlers, path: &str, changes: &[(&str, &str)]) -> StatusCode {
    let unchanged =
        FROM_THE_PAGE.iter().filter(|(name, _)| changes.iter().all(|(other, _)| other != name));
    let headers = unchanged.chain(changes).filter(|(_, value)| !value.is_empty());
    let request =
        headers.fold(Request::post(path), |request, (name, value)| request.header(*name, *value));
    handlers.respond(&request.body(()).unwrap()).status()
}

fn state(handlers: &Handlers, query: &str) -> Value {
    serde_json::from_str(&ask(handlers, &format!("/state.json?{query}")).1).unwrap()
}

#[test]
fn controls_are_off_unless_the_program_turns_them_on() {
    let (manager, handlers) = observed(Observe::new().show_keys(true), &["a"]);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    for path in ["/pause?controller=Hopeless", "/retry?controller=Hopeless&key=a"] {
        assert_eq!(post(&handlers, path, &[]), 405);
        assert_eq!(stepper.run_for(SECOND).unwrap().len(), usize::from(path.contains("pause")));
    }
    assert_eq!(state(&handlers, "")["controls"], false);
}

#[test]
fn only_the_page_itself_or_a_program_can_use_the_controls() {
    let (manager, handlers) =
        observed(Observe::new().controls(true).control_host("ops.example"), &[]);
    let _running = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let pauses = |changes: &[(&str, &str)]| {
        let status = post(&handlers, "/pause?controller=Hopeless", changes);
        let is_paused = manager.handle().snapshot().controllers[0].paused;
        assert_eq!(status, if is_paused { 200 } else { 403 });
        manager.handle().resume("Hopeless").unwrap();
        is_paused
    };
    let allowed: [&[_]; 6] = [
        &[],
        &[("origin", ""), ("sec-fetch-site", "")],
        &[("host", "10.1.2.3:9090"), ("origin", "http://10.1.2.3:9090")],
        &[("host", "[::1]"), ("origin", "http://[::1]")],
        &[("host", "OPS.example"), ("origin", "https://ops.example")],
        &[("origin", "https://ops.example")],
    ];
    assert_eq!(allowed.map(pauses), [true; 6]);
    let refused: [&[_]; 8] = [
        &[("steadyloop-control", "")],
        &[("sec-fetch-site", "same-site")],
        &[("origin", "http://localhost:8080")],
        &[("origin", "null")],
        &[("origin", "https://ops.example.other.example")],
        &[("host", "rebound.example"), ("origin", "http://rebound.example")],
        &[("host", "localhost.other.example"), ("origin", "")],
        &[("host", "")],
    ];
    assert_eq!(refused.map(pauses), [false; 8]);
    assert_eq!(ask(&handlers, "/pause?controller=Hopeless").0, 405);
    assert!(!manager.handle().snapshot().controllers[0].paused);
}

#[test]
fn a_retry_runs_that_key_alone_and_a_mistake_gets_its_own_status() {
    let (manager, handlers) =
        observed(Observe::new().controls(true).show_keys(true), &["a b&c", "a"]);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    stepper.run_for(SECOND).unwrap();
    let queries = [
        "controller=Hopeless&key=a+b%26c",
        "controller=Hopeless&key=b",
        "controller=x&key=a",
        "key=a",
        "controller=Hopeless",
    ];
    assert_eq!(
        queries.map(|query| post(&handlers, &format!("/retry?{query}"), &[])),
        [200, 404, 404, 400, 400]
    );
    let ran = Vec::from_iter(stepper.run_for(SECOND).unwrap().into_iter().map(|run| run.key));
    assert_eq!(ran, ["\"a b&c\""]);
}

#[test]
fn hidden_keys_stay_hidden_from_notes_lookups_and_retries() {
    let (manager, handlers) = observed(Observe::new().controls(true), &["secret"]);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    stepper.run_for(SECOND).unwrap();
    let guessed = |key: &str| {
        let status = post(&handlers, &format!("/retry?controller=Hopeless&key={key}"), &[]);
        (status, state(&handlers, &format!("key={key}&exact=true")).to_string())
    };
    assert_eq!(guessed("secret"), guessed("wrong"));
    assert!(!guessed("secret").1.contains("secret") && guessed("secret").0 == 403);
}

#[test]
fn a_key_is_found_alone_when_exact_and_however_it_was_pasted() {
    let keys = ["default/web", "default/web-1", "My \"own\" C:\\key"];
    let (manager, handlers) = observed(Observe::new().show_keys(true), &keys);
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    stepper.run_for(SECOND).unwrap();
    let found = |query: &str| {
        let controller = &state(&handlers, query)["controllers"][0];
        (
            controller["gaveUp"].as_array().unwrap().len(),
            controller["found"]["timeline"][0]["note"].is_string(),
        )
    };
    assert_eq!(found("key=default/web"), (2, true));
    assert_eq!(found("limit=1"), (1, false));
    assert_eq!(found("limit=1&controller=Hopeless"), (3, false));
    assert_eq!(found("key=default/web&exact=true"), (1, true));
    assert_eq!(found("key=%22default/web%22&exact=true"), (1, true));
    assert_eq!(found("key=+default/web-1%0D%0A"), (1, true));
    assert_eq!(found("key=My+%22own%22+C:%5Ckey"), (1, true));
    assert_eq!(found("key=default/&exact=true"), (0, false));
}

#[test]
fn a_backlog_a_pause_and_a_lost_lease_are_named_and_fail_no_check() {
    let (time, handle) = (ManualClock::new(), source::Handle::new());
    let election = Election::new(MemoryLock::new(), "work").stand_again();
    let (manager, handlers) = Observe::new()
        .attach(Manager::new().controller(Hopeless(handle.clone())).election(election));
    let stepper = manager.stepper(1, &time, 1).unwrap();
    let named = || {
        let (status, text) = ask(&handlers, "/readyz");
        assert_eq!(status, 200);
        json!(Vec::from_iter(text.lines().filter_map(|line| line.strip_prefix("[!]"))))
    };
    stepper.run_for(SECOND).unwrap();
    (1..1000).for_each(|number| handle.add(number.to_string()));
    assert_eq!(named(), json!([]));
    handle.add("one more".to_owned());
    assert_eq!(named(), json!(["controller/Hopeless backlogged by 1000"]));
    stepper.run_for(SECOND).unwrap();

    manager.handle().pause("Hopeless").unwrap();
    handle.add("late".to_owned());
    stepper.run_for(10 * SECOND).unwrap();
    assert_eq!(named(), json!(["controller/Hopeless paused"]));
    stepper.run_for(SECOND).unwrap();
    // No reconcile ran, so that request took the sample.
    assert_eq!(state(&handlers, "")["controllers"][0]["perSecond"]["depth"][119], 1);
    manager.handle().resume("Hopeless").unwrap();
    assert_eq!(named(), json!(["controller/Hopeless backlogged by 1"]));

    stepper.run_for(Duration::ZERO).unwrap();
    time.advance(30 * SECOND);
    stepper.run_for(500 * SECOND).unwrap();
    assert!(named()[0].as_str().unwrap().starts_with("lock/work lost 5"), "{}", named());
    stepper.run_for(100 * SECOND).unwrap();
    assert_eq!(named(), json!([]));
}

#[test]
fn a_large_queue_is_searched_only_when_its_controller_is_named() {
    let handle = source::Handle::new();
    let manager = Manager::new().controller(Hopeless(handle.clone()));
    let (manager, handlers) = Observe::new().show_keys(true).attach(manager);
    manager.handle().pause("Hopeless").unwrap();
    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    (0..=20_000).for_each(|number| handle.add(number.to_string()));
    stepper.run_for(Duration::ZERO).unwrap();
    let looked_up = |query: &str| {
        let controller = &state(&handlers, query)["controllers"][0];
        json!([controller["lookedUp"], controller["found"]["waitingFor"]])
    };
    assert_eq!(looked_up("key=20000"), json!([false, null]));
    assert_eq!(looked_up("key=20000&controller=Hopeless"), json!([true, 0.0]));
}
