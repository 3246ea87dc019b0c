//! `/state.json`: a snapshot as the page reads it. Times are in seconds.

use serde_json::{Value, json};
use steadyloop::observe::{
    Cause, ControllerStatus, ElectionStatus, FailingKey, HeldKey, Outcome, PastReconcile, Snapshot,
};

use crate::history::{History, Second};
use crate::troubles::{Trouble, troubles};

const KEYS_SHOWN: usize = 100;
const RECENT_SHOWN: usize = 10;
const RECENT_FOUND: usize = 200;
const HIDDEN: &str = "(hidden)";

struct View<'a> {
    search: &'a str,
    show_keys: bool,
}

pub(crate) fn describe(
    snapshot: &Snapshot,
    history: &History,
    search: &str,
    show_keys: bool,
) -> Value {
    // A search among hidden keys would reveal them, a letter at a time.
    let search = if show_keys { search.to_lowercase() } else { String::new() };
    let view = View { search: &search, show_keys };
    let controllers = (snapshot.controllers.iter())
        .map(|status| view.controller(status, &history.seconds(&status.name, snapshot.taken)));
    json!({
        "running": snapshot.running,
        "ready": snapshot.ready,
        "showsKeys": show_keys,
        "election": snapshot.election.as_ref().map(|election| view.election(election)),
        "controllers": controllers.collect::<Value>(),
        "troubles": troubles(snapshot).iter().map(|trouble| view.trouble(trouble)).collect::<Value>(),
    })
}

impl View<'_> {
    fn controller(&self, status: &ControllerStatus, seconds: &[Second]) -> Value {
        let sources = status.sources.iter().map(|source| {
            let error = source.last_error.as_deref().map(|error| self.private(error));
            json!({ "name": &*source.name, "synced": source.synced, "objects": source.objects, "error": error })
        });
        let series = |value: fn(&Second) -> Value| seconds.iter().map(value).collect::<Value>();
        let recent = if self.search.is_empty() { RECENT_SHOWN } else { RECENT_FOUND };
        json!({
            "name": &*status.name,
            "ready": status.ready,
            "workers": status.workers,
            "busy": status.in_hand.len(),
            "depth": status.depth,
            "delayed": status.delayed,
            "reconciles": status.totals.reconciles,
            "failures": status.totals.errors + status.totals.panics,
            "failingKeys": status.failing_count,
            "stuckKeys": status.in_hand.iter().filter(|key| key.stuck).count(),
            "hotKeys": status.hot.len(),
            "sources": sources.collect::<Value>(),
            "inHand": self.found(&status.in_hand, |it| &it.key, KEYS_SHOWN, Self::held),
            "parked": self.found(&status.parked, |it| &it.key, KEYS_SHOWN, Self::held),
            "failing": self.found(&status.failing, |it| &it.key, KEYS_SHOWN, Self::failing),
            "hot": self.found(&status.hot, |key| key, KEYS_SHOWN, |view, key| json!({ "key": view.private(key) })),
            "recent": self.found(&status.recent, |it| &it.key, recent, Self::record),
            "perSecond": {
                "reconciles": series(|second| second.reconciles.into()),
                "failures": series(|second| second.failures.into()),
                "depth": series(|second| second.greatest_depth.into()),
                "meanTime": series(|second| {
                    second.total_time.checked_div(second.reconciles).unwrap_or_default().as_secs_f64().into()
                }),
            },
        })
    }

    fn found<T>(
        &self,
        items: &[T],
        key_of: impl Fn(&T) -> &String,
        limit: usize,
        describe: impl Fn(&Self, &T) -> Value,
    ) -> Value {
        let is_found = |item: &&T| key_of(item).to_lowercase().contains(self.search);
        items.iter().filter(is_found).take(limit).map(|item| describe(self, item)).collect()
    }

    fn held(&self, held: &HeldKey) -> Value {
        json!({ "key": self.private(&held.key), "for": held.held_for.as_secs_f64(), "stuck": held.stuck })
    }

    fn failing(&self, failing: &FailingKey) -> Value {
        json!({
            "key": self.private(&failing.key),
            "error": self.private(&failing.error),
            "failures": failing.failures,
            "for": failing.failing_for.as_secs_f64(),
            "nextTry": failing.next_try.map(|delay| delay.as_secs_f64()),
            "gaveUp": failing.gave_up,
        })
    }

    fn trouble(&self, trouble: &Trouble<'_>) -> Value {
        json!({
            "part": trouble.part,
            "controller": trouble.controller,
            "name": trouble.name,
            "state": trouble.problem.state(),
            "reason": trouble.problem.reason().map(|reason| self.private(reason)),
            "for": trouble.problem.stuck_for().map(|busy_for| busy_for.as_secs_f64()),
            "dropped": trouble.problem.dropped(),
        })
    }

    fn record(&self, record: &PastReconcile) -> Value {
        let (outcome, again) = match record.outcome {
            Outcome::Requeued(delay) => ("requeued", Some(delay.as_secs_f64())),
            Outcome::Failed(_) => ("failed", None),
            Outcome::Panicked(_) => ("panicked", None),
            _ => ("done", None),
        };
        json!({
            "key": self.private(&record.key),
            "cause": record.cause.to_string(),
            "ownWrite": matches!(record.cause, Cause::OwnWrite(_)),
            "attempt": record.attempt,
            "age": record.age.as_secs_f64(),
            "waited": record.waited.as_secs_f64(),
            "took": record.took.as_secs_f64(),
            "outcome": outcome,
            "againIn": again,
            "error": record.outcome.error().map(|error| self.private(error)),
        })
    }

    fn election(&self, election: &ElectionStatus) -> Value {
        let seats = (election.seats.iter())
            .map(|seat| json!({ "holder": seat.holder, "term": seat.term, "mine": seat.mine }));
        json!({
            "name": &*election.name,
            "identity": election.identity,
            "seats": seats.collect::<Value>(),
            "error": election.last_error.as_deref().map(|error| self.private(error)),
        })
    }

    fn private<'t>(&self, text: &'t str) -> &'t str {
        if self.show_keys { text } else { HIDDEN }
    }
}
