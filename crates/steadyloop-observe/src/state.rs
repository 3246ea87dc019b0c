//! `/state.json`: a snapshot as the page reads it. Times are in seconds.

use std::borrow::Cow;

use serde_json::{Value, json};
use steadyloop::ManagerHandle;
use steadyloop::observe::{
    Cause, ControllerStatus, ElectionStatus, FailingKey, HeldKey, KeyStatus, Outcome,
    PastReconcile, ScheduledKey, Snapshot, SourceStatus,
};

use crate::history::{History, Second};
use crate::search::Search;
use crate::troubles::{Trouble, troubles};

const KEYS_SHOWN: usize = 100;
const RECENT_SHOWN: usize = 10;
const RECENT_FOUND: usize = 200;
/// Looking a key up may read every key of a controller. A larger one must be asked for by name.
const MOST_KEYS_UNASKED: usize = 20_000;
const HIDDEN: &str = "(hidden)";

pub(crate) struct View<'a> {
    pub(crate) manager: &'a ManagerHandle,
    pub(crate) history: &'a History,
    pub(crate) search: Option<Search>,
    /// The controller that is wanted in full.
    pub(crate) controller: Option<Cow<'a, str>>,
    /// How many keys each list of the others has at most.
    pub(crate) limit: Option<usize>,
    pub(crate) show_keys: bool,
    pub(crate) has_controls: bool,
}

impl View<'_> {
    pub(crate) fn describe(&self, snapshot: &Snapshot) -> Value {
        let controllers = (snapshot.controllers.iter()).map(|status| {
            self.controller(status, &self.history.seconds(&status.name, snapshot.taken))
        });
        json!({
            "running": snapshot.running,
            "ready": snapshot.ready,
            "showsKeys": self.show_keys,
            "controls": self.has_controls,
            "election": snapshot.election.as_ref().map(|election| self.election(election)),
            "controllers": controllers.collect::<Value>(),
            "troubles": troubles(snapshot).iter().map(|trouble| self.trouble(trouble)).collect::<Value>(),
        })
    }

    fn controller(&self, status: &ControllerStatus, seconds: &[Second]) -> Value {
        let is_named = self.controller.as_deref() == Some(&status.name);
        let limit = self.limit.filter(|_| !is_named).unwrap_or(usize::MAX);
        let most = KEYS_SHOWN.min(limit);
        let keys = status.depth + status.deferred + status.delayed + status.failing_count;
        let search = self.search.as_ref().filter(|_| is_named || keys <= MOST_KEYS_UNASKED);
        let asked_for =
            search.and_then(|search| self.manager.key_status(&status.name, &search.text));
        let failing = |gave_up: bool| {
            let keys = status.failing.iter().filter(move |key| key.gave_up == gave_up);
            self.found(keys, |failing| &failing.key, most, Self::failing)
        };
        let series = |value: fn(&Second) -> Value| seconds.iter().map(value).collect::<Value>();
        let recent = if self.search.is_none() { RECENT_SHOWN } else { RECENT_FOUND };
        json!({
            "name": &*status.name,
            "ready": status.ready,
            "paused": status.paused,
            "workers": status.workers,
            "busy": status.in_hand.len(),
            "depth": status.depth,
            "oldestWait": status.oldest_wait.map(|wait| wait.as_secs_f64()),
            "delayed": status.delayed,
            "reconciles": status.totals.reconciles,
            "failures": status.totals.errors + status.totals.panics,
            "failingKeys": status.failing_count,
            "stuckKeys": status.in_hand.iter().filter(|key| key.stuck).count(),
            "hotKeys": status.hot.len(),
            "sources": status.sources.iter().map(|source| self.source(source)).collect::<Value>(),
            "inHand": self.found(&status.in_hand, |held| &held.key, most, Self::held),
            "parked": self.found(&status.parked, |held| &held.key, most, Self::held),
            "failing": self.found(&status.failing, |failing| &failing.key, most, Self::failing),
            "gaveUp": failing(true),
            "retrying": failing(false),
            "hot": self.found(&status.hot, |key| key, most, |view, key| json!({ "key": view.private(key) })),
            "scheduled": self.found(&status.scheduled, |scheduled| &scheduled.key, most, Self::scheduled),
            "noted": self.found(&status.noted, |run| &run.key, most, Self::record),
            "recent": self.found(&status.recent, |run| &run.key, recent.min(limit), Self::record),
            "lookedUp": search.is_some(),
            "found": asked_for.map(|key| self.key(&key)),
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

    fn found<'t, T: 't>(
        &self,
        items: impl IntoIterator<Item = &'t T>,
        key_of: impl Fn(&T) -> &String,
        limit: usize,
        describe: impl Fn(&Self, &T) -> Value,
    ) -> Value {
        let is_found =
            |item: &&T| self.search.as_ref().is_none_or(|search| search.finds(key_of(item)));
        items.into_iter().filter(is_found).take(limit).map(|item| describe(self, item)).collect()
    }

    fn source(&self, source: &SourceStatus) -> Value {
        json!({
            "name": &*source.name,
            "synced": source.synced,
            "stuck": source.stuck,
            "objects": source.objects,
            "lists": source.lists,
            "watchRestarts": source.watch_restarts,
            "error": source.last_error.as_deref().map(|error| self.private(error)),
        })
    }

    fn key(&self, status: &KeyStatus) -> Value {
        json!({
            "key": status.key,
            "waitingFor": status.waiting_for.map(|wait| wait.as_secs_f64()),
            "nextRun": status.next_run.map(|delay| delay.as_secs_f64()),
            "failures": status.failures,
            "timeline": status.timeline.iter().map(|run| self.record(run)).collect::<Value>(),
        })
    }

    fn scheduled(&self, scheduled: &ScheduledKey) -> Value {
        json!({
            "key": self.private(&scheduled.key),
            "dueIn": scheduled.due_in.as_secs_f64(),
            "cause": scheduled.cause.to_string(),
        })
    }

    fn held(&self, held: &HeldKey) -> Value {
        json!({
            "key": self.private(&held.key),
            "for": held.held_for.as_secs_f64(),
            "stuck": held.stuck,
            "note": held.note.as_deref().map(|note| self.private(note)),
        })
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
            "for": trouble.problem.age().map(|age| age.as_secs_f64()),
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
            "id": record.id,
            "key": self.private(&record.key),
            "cause": record.cause.to_string(),
            "ownWrite": matches!(record.cause, Cause::OwnWrite(_)),
            "attempt": record.attempt,
            "age": record.age.as_secs_f64(),
            "waited": record.waited.as_secs_f64(),
            "took": record.took.as_secs_f64(),
            "outcome": outcome,
            "againIn": again,
            "note": record.note.as_deref().map(|note| self.private(note)),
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
