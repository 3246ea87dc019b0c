use std::time::Duration;

use serde_json::{Value, json};
use steadyloop::election::{Lock, MemoryLock, Record};
use steadyloop::{Context, Election, Manager, ManualClock};
use steadyloop_observe::http::Request;
use steadyloop_observe::{Handlers, Observe};

use crate::troubled::{ERROR, FAILING, Troubled, get, in_trouble, served};

pub(crate) fn ask(handlers: &Handlers, path: &str) -> (u16, String) {
    let response = handlers.respond(&Request::get(path).body(()).unwrap());
    (response.status().as_u16(), String::from_utf8(response.into_body()).unwrap())
}

#[test]
fn the_state_says_which_keys_are_in_trouble_and_why() {
    served(|address| {
        let state =
            |path| serde_json::from_str::<Value>(&get(address, "localhost", path).1).unwrap();
        let all = state("/state.json");
        let controller = &all["controllers"][0];
        let failing = json!({
            "key": format!("{FAILING:?}"), "error": ERROR, "failures": 1, "for": 1.5, "nextTry": 28.5,
            "gaveUp": false,
        });
        assert_eq!(controller["failing"], json!([failing]));
        assert_eq!(
            controller["inHand"][0],
            json!({ "key": "\"stuck\"", "for": 1.5, "stuck": true, "note": null })
        );
        assert_eq!(controller["hot"], json!([{ "key": "\"hot\"" }]));
        assert_eq!(controller["perSecond"]["failures"][119], 1);
        assert_eq!(
            all["election"]["seats"],
            json!([{ "holder": "replica-1", "term": 1, "mine": true }])
        );

        let found = &state("/state.json?key=%22HOT")["controllers"][0];
        assert_eq!(found["failing"], json!([]));
        let recent = found["recent"].as_array().unwrap();
        assert!(recent.len() > 20 && recent.iter().all(|record| record["key"] == "\"hot\""));
        assert!(recent.iter().any(|record| record["cause"] == "its own write to rows"));
    });
}

#[test]
fn metrics_have_the_usual_names_and_no_keys() {
    served(|address| {
        let (_, text) = get(address, "any.example", "/metrics");
        let label = r#""odd \"name\\\n""#;
        for line in [
            format!("controller_runtime_reconcile_total{{controller={label},result=\"error\"}} 1"),
            format!("controller_runtime_max_concurrent_reconciles{{controller={label}}} 3"),
            format!("workqueue_retries_total{{controller={label},name={label}}} 1"),
            format!(
                "workqueue_longest_running_processor_seconds{{controller={label},name={label}}} 1.5"
            ),
            format!("steadyloop_hot_keys{{controller={label}}} 1"),
            "leader_election_master_status{name=\"billing\"} 1".to_owned(),
        ] {
            assert!(text.lines().any(|other| other == line), "{line} is not in\n{text}");
        }
        let value = |start: &str, end: &str| {
            let line = text.lines().find(|line| line.starts_with(start) && line.contains(end));
            line.unwrap().rsplit(' ').next().unwrap().parse::<u64>().unwrap()
        };
        let count = value("controller_runtime_reconcile_time_seconds_count", "");
        assert_eq!(value("controller_runtime_reconcile_time_seconds_bucket", "+Inf"), count);
        assert!(count > 25);
        assert!(!text.contains("img") && !text.contains("secret"));
    });
}

#[test]
fn on_loopback_the_page_refuses_a_foreign_host() {
    served(|address| {
        for path in ["/", "/state.json"] {
            let hosts =
                ["localhost:80", "127.0.0.1", "[::1]:9", "evil.example", "localhost.evil.example"];
            assert_eq!(hosts.map(|host| get(address, host, path).0), [200, 200, 200, 403, 403]);
            assert_eq!(get(address, "ops.example", path).0, 200, "it is the control host");
        }
        assert_eq!(
            get(address, "pod.example", "/healthz"),
            (200, "[+]manager ok\nok\n".to_owned())
        );
    });
}

#[test]
fn elsewhere_keys_and_errors_are_shown_only_on_request() {
    for show_keys in [false, true] {
        let observe = Observe::new().show_keys(show_keys).health_check("db", || Err(ERROR));
        in_trouble(
            |manager| observe.attach(manager),
            |handlers| {
                let text = ask(&handlers, "/state.json").1;
                assert_eq!([text.contains("img"), text.contains("secret")], [show_keys; 2]);
                let (status, health) = ask(&handlers, "/healthz");
                assert_eq!((status, health.contains("secret")), (503, show_keys));
                let searched: Value =
                    serde_json::from_str(&ask(&handlers, "/state.json?key=zzz").1).unwrap();
                assert_eq!(searched["controllers"][0]["failing"] == json!([]), show_keys);
            },
        );
    }
}

#[test]
fn readiness_names_what_is_missing_and_a_standby_is_ready() {
    let (lock, mut taken) = (MemoryLock::new(), Record::default());
    (taken.holder, taken.duration) = (Some("another".to_owned()), Duration::from_secs(3600));
    lock.write("work", &taken, &Context::background()).unwrap();
    let manager = Manager::new().controller(Troubled::new()).election(Election::new(lock, "work"));
    let observe = Observe::new().show_keys(true).metrics(|| "own_metric 7\n".to_owned());
    let (manager, handlers) = observe.ready_check("disk", || Ok::<_, String>(())).attach(manager);
    assert_eq!(
        ask(&handlers, "/healthz"),
        (503, "[-]manager failed: not running\nfailed\n".to_owned())
    );

    let stepper = manager.stepper(1, &ManualClock::new(), 1).unwrap();
    let (status, text) = ask(&handlers, "/readyz");
    assert_eq!(status, 503);
    assert!(
        text.contains("\n[-]controller/odd \"name\\  failed: waiting for rows\n[+]disk ok\n"),
        "{text}"
    );
    stepper.run_for(Duration::from_secs(10)).unwrap();
    assert_eq!([ask(&handlers, "/readyz").0, ask(&handlers, "/healthz").0], [200, 200]);
    let metrics = ask(&handlers, "/metrics").1;
    assert!(metrics.contains("leader_election_master_status{name=\"work\"} 0\n"));
    assert!(metrics.ends_with("\nown_metric 7\n"));
}

#[test]
fn a_check_that_panics_fails_and_nothing_can_be_written() {
    let observe = Observe::new().show_keys(true).health_check::<String>("bad", || panic!("oh"));
    let (_manager, handlers) = observe.attach(Manager::new());
    assert!(
        ask(&handlers, "/healthz")
            .1
            .contains("[-]bad failed: the check did not pass: panicked: oh")
    );
    assert_eq!(handlers.respond(&Request::post("/").body(()).unwrap()).status(), 405);
    assert_eq!(ask(&handlers, "/other").0, 404);
}
