//! A mistake that would otherwise be silent is logged once, with its remedy.

use std::sync::Once;
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;
use steadyloop::Manager;
use steadyloop_kube::{ObjectKey, Recorder};

use crate::script::{Script, reconciled, virtual_time};

static WARNINGS: Warnings = Warnings(Mutex::new(Vec::new()));

struct Warnings(Mutex<Vec<String>>);

impl Log for Warnings {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        metadata.level() == Level::Warn
    }

    fn log(&self, record: &Record<'_>) {
        if self.enabled(record.metadata()) {
            self.0.lock().push(record.args().to_string());
        }
    }

    fn flush(&self) {}
}

/// What `act` warns of. Tests share the logger, so each looks for a word of its own.
fn warnings_about(word: &str, act: impl FnOnce()) -> Vec<String> {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        log::set_logger(&WARNINGS).unwrap();
        log::set_max_level(LevelFilter::Warn);
    });
    act();
    WARNINGS.0.lock().extract_if(.., |warning| warning.contains(word)).collect()
}

#[test]
fn a_read_outside_an_informers_namespaces_warns_once() {
    let (_, client) = Script::with_client();
    let pods = client.api::<Pod>().within_each(["a", "b"]).informer();
    let warnings = warnings_about("elsewhere", || {
        for _ in 0..3 {
            assert_eq!(pods.clone().get(&ObjectKey::new("elsewhere", "web")).unwrap(), None);
            assert_eq!(pods.list_in("elsewhere").unwrap(), []);
        }
    });
    assert!(matches!(&warnings[..], [only] if only.contains("within_each")), "{warnings:?}");
}

#[test]
fn a_recorder_in_no_manager_warns_once() {
    let ((_, client), (time, cx)) = (Script::with_client(), virtual_time());
    let recorder = Recorder::new(&client, "forgotten");
    let warnings = warnings_about("forgotten", || {
        for _ in 0..5 {
            recorder.normal(&cx, &Pod::default(), "Seen", "");
            time.advance(Duration::from_secs(10));
        }
    });
    assert!(matches!(&warnings[..], [only] if only.contains(".controller(")), "{warnings:?}");
    assert_eq!(warnings_about("forgotten", || drop(recorder)), [""; 0]);

    let record_once = || Recorder::new(&client, "brief").normal(&cx, &Pod::default(), "Seen", "");
    assert_eq!(warnings_about("brief", record_once).len(), 1);
}

#[test]
fn a_recorder_whose_manager_starts_after_its_first_event_does_not_warn() {
    let ((_, client), (time, cx)) = (Script::with_client(), virtual_time());
    let warnings = warnings_about("punctual", || {
        let recorder = Recorder::new(&client, "punctual");
        recorder.normal(&cx, &Pod::default(), "Early", "");
        let manager = Manager::new().controller(&recorder);
        let stepper = manager.stepper(1, &time, 1).unwrap();
        reconciled(&stepper, 60);
        recorder.normal(&cx, &Pod::default(), "Late", "");
    });
    assert_eq!(warnings, [""; 0]);
}
