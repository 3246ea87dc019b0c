use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::json;
use steadyloop::election::{Lock, MemoryLock, Record};
use steadyloop::{Context, Election, Manager, Rate, source};
use steadyloop_kube::{ErrorKind, LeaseLock};

use crate::script::{Closures, Script, key, object, status, virtual_time};

#[test]
fn a_leader_that_freezes_and_wakes_up_is_refused_its_writes() {
    let ((script, client), (time, _)) = (Script::with_client(), virtual_time());
    let outcome = Mutex::new(None);
    let hourly = || source::every(Duration::from_secs(3600), key("web"));
    let sleeper = Closures(hourly, |cx: &Context| {
        time.advance(Duration::from_secs(60));
        *outcome.lock() = client.api::<Pod>().delete(cx, &key("web")).err().map(|it| it.kind());
        Ok(())
    });
    let manager =
        Manager::new().controller(sleeper).election(Election::new(MemoryLock::new(), "x"));
    assert!(manager.stepper(1, &time, 1).unwrap().run_for(Duration::from_secs(5)).is_err());
    assert_eq!((*outcome.lock(), script.take_calls().len()), (Some(ErrorKind::Deposed), 0));
}

#[test]
fn a_renewal_bypasses_the_throttle_and_changes_only_what_it_must() {
    let ((script, client), (time, cx)) = (Script::with_client(), virtual_time());
    let lock = LeaseLock::new(&client.with_rate(Rate::per_second(0.001)));
    let mut lease = object("x", 7, json!({ "labels": { "team": "shop" } }));
    lease["spec"] = json!({
        "holderIdentity": "me",
        "leaseDurationSeconds": 15,
        "leaseTransitions": 3,
        "acquireTime": "2025-01-01T00:00:00.000000Z",
        "renewTime": "2026-01-01T00:00:00.000000Z",
    });
    script.answer(200, lease.clone());
    let mut record = lock.read("x", &cx).unwrap().unwrap();
    assert_eq!(
        (record.holder.as_deref(), record.term, record.duration.as_secs()),
        (Some("me"), 3, 15)
    );
    script.take_requests();

    record.duration = Duration::from_millis(14_200);
    script.answer(409, status(409, "Conflict"));
    assert_eq!(lock.write("x", &record, &cx).unwrap(), None);
    // The clock has not moved, and yet others must see a change.
    lease["spec"]["renewTime"] = "2026-01-01T00:00:00.000001Z".into();
    let sent = script.take_bodies().remove(0);
    assert_eq!((&sent["metadata"], &sent["spec"]), (&lease["metadata"], &lease["spec"]));

    script.answer(409, status(409, "AlreadyExists"));
    assert_eq!(lock.write("x", &Record::default(), &cx).unwrap(), None);
    assert_eq!(time.elapsed(), Duration::ZERO);
}
