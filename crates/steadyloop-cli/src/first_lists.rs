//! Says which first lists a command waits for, since it waits without end.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use steadyloop::observe::Snapshot;
use steadyloop::{Context, ManagerHandle};

const FIRST_REPORT: Duration = Duration::from_secs(5);
const REPORT_PERIOD: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_secs(1);

/// Returns when `manager` is ready, or `cx` stops.
pub(crate) fn report_until_ready(manager: &ManagerHandle, cx: &Context) {
    let mut next_report = cx.now() + FIRST_REPORT;
    let mut has_reported = false;
    while cx.sleep(POLL).is_ok() {
        let snapshot = manager.snapshot();
        if snapshot.ready {
            if has_reported {
                log::info!("every cache is synced");
            }
            return;
        }
        if cx.now() >= next_report {
            next_report = cx.now() + REPORT_PERIOD;
            has_reported |= report(&snapshot);
        }
    }
}

/// Logs a line for each cache that holds up a controller, and returns whether there is one.
fn report(snapshot: &Snapshot) -> bool {
    let mut waiting: BTreeMap<_, BTreeSet<&str>> = BTreeMap::new();
    for controller in snapshot.controllers.iter().filter(|controller| !controller.ready) {
        let caches = controller.sources.iter().filter(|source| source.objects.is_some());
        for cache in caches.filter(|cache| !cache.synced) {
            let why = cache.last_error.as_deref().unwrap_or("it has not finished");
            waiting.entry((&cache.name, why)).or_default().insert(&controller.name);
        }
    }
    for ((cache, why), controllers) in &waiting {
        let controllers = Vec::from_iter(controllers.iter().copied()).join(", ");
        log::warn!("waiting for the first list of {cache}, needed by {controllers}: {why}");
    }
    !waiting.is_empty()
}
