//! Counts repeats, combines similar events and limits their rate, before any is sent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use steadyloop::{Context, Limiter, Rate};

use super::Subject;
use crate::conditions::now;
use crate::key::ObjectKey;

/// Aggregates remembered for counting repeats. The least recently used is forgotten.
const MAX_AGGREGATES: usize = 4096;
/// Events waiting to be sent, counted apart for normal ones and for warnings.
const MAX_WAITING: usize = 1000;
/// Different messages on one aggregate before the further ones are combined.
const MAX_MESSAGES: usize = 9;
/// An aggregate that was quiet this long is forgotten, and so starts afresh.
const FORGET_AFTER: Duration = Duration::from_secs(600);
/// The spam filter: a token bucket for each aggregate, with this burst and one token per `REFILL`.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(300);
const MAX_MESSAGE_BYTES: usize = 1024;

/// Events with the same key and different messages count as similar.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct AggregateKey {
    pub(super) about: Subject,
    pub(super) is_warning: bool,
    pub(super) component: Arc<str>,
    pub(super) reason: String,
}

#[derive(Default)]
pub(super) struct Correlator {
    aggregates: BTreeMap<Arc<AggregateKey>, History>,
    by_last_use: BTreeMap<u64, Arc<AggregateKey>>,
    uses: u64,
    waiting_normal: BTreeMap<ObjectKey, Waiting>,
    waiting_warnings: BTreeMap<ObjectKey, Waiting>,
}

struct History {
    series: Vec<Series>,
    writes: Limiter,
    last_use: u64,
    last_seen: Instant,
}

/// One Event object.
#[derive(Clone)]
struct Series {
    key: ObjectKey,
    message: String,
    count: i32,
    first: Time,
    last: Time,
    may_exist: bool,
}

struct Waiting {
    aggregate: Arc<AggregateKey>,
    series: Series,
}

pub(super) struct Unsent {
    pub(super) event: Event,
    pub(super) may_exist: bool,
}

impl Correlator {
    /// Returns the key of the Event, if this call queued it for sending.
    pub(super) fn record(
        &mut self,
        cx: &Context,
        aggregate: AggregateKey,
        text: String,
    ) -> Option<ObjectKey> {
        self.forget_quiet_aggregates(cx.now());
        let aggregate = Arc::new(aggregate);
        let mut history = self.take_history(cx, &aggregate);
        let index = history.count(cx, &aggregate.about, text);
        let due = self.enqueue(cx, &aggregate, &history.writes, &mut history.series[index]);
        self.by_last_use.insert(history.last_use, aggregate.clone());
        self.aggregates.insert(aggregate, history);
        if self.aggregates.len() > MAX_AGGREGATES
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.aggregates.remove(&oldest);
        }
        due
    }

    pub(super) fn begin_send(&mut self, key: &ObjectKey) -> Option<Unsent> {
        let waiting = self.waiting_normal.get_mut(key).or(self.waiting_warnings.get_mut(key))?;
        let may_exist = std::mem::replace(&mut waiting.series.may_exist, true);
        Some(Unsent { event: waiting.event(), may_exist })
    }

    /// Removes an event that was sent or given up, unless it recurred while it was being sent.
    /// Returns whether it recurred, and so must be sent again.
    pub(super) fn finish_send(&mut self, key: &ObjectKey, sent: &Unsent) -> bool {
        let waiting = self.waiting(sent.event.type_.as_deref() == Some("Warning"));
        let has_recurred =
            waiting.get(key).is_some_and(|queued| Some(queued.series.count) != sent.event.count);
        if !has_recurred {
            waiting.remove(key);
        }
        has_recurred
    }

    fn waiting(&mut self, warnings: bool) -> &mut BTreeMap<ObjectKey, Waiting> {
        if warnings { &mut self.waiting_warnings } else { &mut self.waiting_normal }
    }

    fn take_history(&mut self, cx: &Context, aggregate: &AggregateKey) -> History {
        self.uses += 1;
        let (last_use, last_seen) = (self.uses, cx.now());
        let Some(old) = self.aggregates.remove(aggregate) else {
            let writes = Limiter::new(Rate::per_second(REFILL.as_secs_f64().recip()).burst(BURST));
            return History { series: Vec::new(), writes, last_use, last_seen };
        };
        self.by_last_use.remove(&old.last_use);
        History { last_use, last_seen, ..old }
    }

    fn forget_quiet_aggregates(&mut self, now: Instant) {
        while let Some(oldest) = self.by_last_use.first_entry()
            && now.saturating_duration_since(self.aggregates[oldest.get()].last_seen) > FORGET_AFTER
        {
            self.aggregates.remove(&oldest.remove());
        }
    }

    /// An occurrence that a limit holds back is still counted, and goes out with the next write.
    fn enqueue(
        &mut self,
        cx: &Context,
        aggregate: &Arc<AggregateKey>,
        writes: &Limiter,
        series: &mut Series,
    ) -> Option<ObjectKey> {
        let waiting = self.waiting(aggregate.is_warning);
        if let Some(already) = waiting.get_mut(&series.key) {
            already.series = Series { may_exist: already.series.may_exist, ..series.clone() };
            return None;
        }
        if waiting.len() >= MAX_WAITING || writes.try_acquire(cx).is_err() {
            return None;
        }
        waiting.insert(
            series.key.clone(),
            Waiting { aggregate: aggregate.clone(), series: series.clone() },
        );
        series.may_exist = true;
        Some(series.key.clone())
    }
}

impl History {
    /// Counts one occurrence, and returns the index of its series.
    fn count(&mut self, cx: &Context, about: &Subject, mut message: String) -> usize {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        let known = self.series.iter().position(|series| series.message == message);
        let index = known.unwrap_or(self.series.len().min(MAX_MESSAGES));
        if index == MAX_MESSAGES {
            message.insert_str(0, "(combined from similar events): ");
        }
        let last = now(cx);
        match self.series.get_mut(index) {
            Some(series) => {
                series.count = series.count.saturating_add(1);
                (series.message, series.last) = (message, last);
            }
            None => {
                let (key, first) = (event_key(&about.key, cx.random().next_u64()), last.clone());
                self.series.push(Series { key, message, count: 1, first, last, may_exist: false });
            }
        }
        index
    }
}

/// An event's name must be a DNS subdomain even when its object's is not, as with `system:node`.
/// The events of objects that have no namespace go to `default`.
fn event_key(about: &ObjectKey, unique: u64) -> ObjectKey {
    let safe = |c: char| if c.is_ascii_alphanumeric() { c.to_ascii_lowercase() } else { '-' };
    let stem: String = about.name().chars().take(200).map(safe).collect();
    let stem = Some(stem.trim_matches('-')).filter(|stem| !stem.is_empty()).unwrap_or("event");
    let namespace = Some(about.namespace()).filter(|name| !name.is_empty()).unwrap_or("default");
    ObjectKey::new(namespace, &format!("{stem}.{unique:016x}"))
}

impl Waiting {
    fn event(&self) -> Event {
        let Self { aggregate, series } = self;
        let component = Some(aggregate.component.to_string());
        Event {
            metadata: ObjectMeta {
                name: Some(series.key.name().to_owned()),
                namespace: Some(series.key.namespace().to_owned()),
                ..ObjectMeta::default()
            },
            involved_object: aggregate.about.reference(),
            type_: Some(if aggregate.is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(aggregate.reason.clone()),
            message: Some(series.message.clone()),
            count: Some(series.count),
            first_timestamp: Some(series.first.clone()),
            last_timestamp: Some(series.last.clone()),
            source: Some(EventSource { component: component.clone(), host: None }),
            reporting_component: component,
            ..Event::default()
        }
    }
}
