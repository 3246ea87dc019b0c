use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use steadyloop::Manager;
use steadyloop_kube::{Kind, Recorder, Subject};

use crate::script::{Script, key, reconciled, status, virtual_time};

fn pod(name: &str) -> Subject {
    Subject::new(&Kind::of::<Pod>(), &key(name), "uid")
}

fn accepting(writes: usize) -> (Script, Recorder) {
    let (script, client) = Script::with_client();
    (0..writes).for_each(|_| script.answer(200, json!({})));
    (script, Recorder::new(&client, "test"))
}

#[test]
fn a_flood_is_aggregated_and_bounded_and_a_warning_still_gets_through() {
    let ((script, recorder), (time, cx)) = (accepting(2000), virtual_time());
    for number in 0..5000 {
        recorder.normal(&cx, pod("busy"), "Step", format_args!("step {number}"));
        recorder.normal(&cx, pod(&format!("pod-{number}")), "Seen", "");
    }
    recorder.warning(&cx, pod("busy"), "Step", "stumbled");
    assert!(script.take_requests().is_empty());

    reconciled(&Manager::new().controller(&recorder).stepper(1, &time, 1).unwrap(), 0);
    let events = script.take_bodies();
    assert_eq!(events.len(), 1001);
    let steps: Vec<_> = events.iter().filter(|event| event["reason"] == "Step").collect();
    assert_eq!(steps.len(), 11);
    assert_eq!(steps[9]["message"], "(combined from similar events): step 4999");
    assert_eq!((&steps[9]["count"], &steps[10]["type"]), (&json!(4991), &json!("Warning")));
}

#[test]
fn spam_is_held_back_and_counted_in_the_next_write() {
    let ((script, recorder), (time, cx)) = (accepting(100), virtual_time());
    let manager = Manager::new().controller(&recorder);
    let stepper = manager.stepper(1, &time, 1).unwrap();
    for _ in 0..=30 {
        recorder.warning(&cx, pod("web"), "Failed", "again");
        reconciled(&stepper, 10);
    }
    let counts: Vec<_> = script.take_bodies().iter().map(|it| it["count"].clone()).collect();
    assert_eq!(counts, (1..=25).chain([31]).collect::<Vec<_>>());
}

#[test]
fn an_event_outlasts_a_short_outage_and_is_given_up_in_a_long_one() {
    let ((script, recorder), (time, cx)) = (accepting(0), virtual_time());
    let manager = Manager::new().controller(&recorder);
    let stepper = manager.stepper(1, &time, 1).unwrap();
    script.answer(500, status(500, "InternalError"));
    script.answer(404, status(404, "NotFound"));
    script.answer(201, json!({}));
    recorder.normal(&cx, pod("web"), "Started", "");
    reconciled(&stepper, 3600);
    let methods: Vec<_> = script.take_requests().iter().map(|it| it.method().to_string()).collect();
    assert_eq!(methods, ["POST", "PATCH", "POST"]);

    recorder.normal(&cx, pod("web"), "Stopped", "");
    assert_eq!(reconciled(&stepper, 24 * 3600).len(), 12);
}
