//! Decides which recorded events are worth a write.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use k8s_openapi::api::core::v1::{Event, EventSource};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, Time};
use steadyloop::{Context, Limiter, Rate};

use super::Subject;
use crate::conditions::now;
use crate::key::ObjectKey;

/// Topics remembered for counting repeats. The least recently used is forgotten.
const MOST_TOPICS: usize = 4096;
/// Events waiting to be sent, counted apart for normal ones and for warnings.
const MOST_WAITING: usize = 1000;
/// Different messages on one topic before the further ones are combined.
const MOST_MESSAGES: usize = 9;
/// A topic that was quiet this long is forgotten, and so starts afresh.
const MEMORY: Duration = Duration::from_secs(600);
/// Writes on one topic: this many at once, and then one in each `REFILL`.
const BURST: u32 = 25;
const REFILL: Duration = Duration::from_secs(300);
const LONGEST_MESSAGE: usize = 1024;

/// What similar events have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Topic {
    pub(super) about: Subject,
    pub(super) is_warning: bool,
    pub(super) component: Arc<str>,
    pub(super) reason: String,
}

#[derive(Default)]
pub(super) struct Ledger {
    topics: BTreeMap<Arc<Topic>, History>,
    by_last_use: BTreeMap<u64, Arc<Topic>>,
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
    topic: Arc<Topic>,
    series: Series,
}

pub(super) struct Unsent {
    pub(super) event: Event,
    pub(super) may_exist: bool,
}

impl Ledger {
    /// Returns the key of an event that has now begun to wait.
    pub(super) fn record(&mut self, cx: &Context, topic: Topic, text: String) -> Option<ObjectKey> {
        self.forget_quiet_topics(cx.now());
        let topic = Arc::new(topic);
        let mut history = self.take_history(cx, &topic);
        let index = history.count(cx, &topic.about, text);
        let due = self.offer(cx, &topic, &history.writes, &mut history.series[index]);
        self.by_last_use.insert(history.last_use, topic.clone());
        self.topics.insert(topic, history);
        if self.topics.len() > MOST_TOPICS
            && let Some((_, oldest)) = self.by_last_use.pop_first()
        {
            self.topics.remove(&oldest);
        }
        due
    }

    pub(super) fn check_out(&mut self, key: &ObjectKey) -> Option<Unsent> {
        let waiting = self.waiting_normal.get_mut(key).or(self.waiting_warnings.get_mut(key))?;
        let may_exist = std::mem::replace(&mut waiting.series.may_exist, true);
        Some(Unsent { event: waiting.event(), may_exist })
    }

    /// Ends the wait of what was sent or given up. Returns whether the event has happened again
    /// since it was checked out, and so still waits.
    pub(super) fn settle(&mut self, key: &ObjectKey, sent: &Unsent) -> bool {
        let waiting = self.waiting(sent.event.type_.as_deref() == Some("Warning"));
        let has_news = waiting.get(key).is_some_and(|it| Some(it.series.count) != sent.event.count);
        if !has_news {
            waiting.remove(key);
        }
        has_news
    }

    fn waiting(&mut self, warnings: bool) -> &mut BTreeMap<ObjectKey, Waiting> {
        if warnings { &mut self.waiting_warnings } else { &mut self.waiting_normal }
    }

    fn take_history(&mut self, cx: &Context, topic: &Topic) -> History {
        self.uses += 1;
        let (last_use, last_seen) = (self.uses, cx.now());
        let Some(old) = self.topics.remove(topic) else {
            let writes = Limiter::new(Rate::per_second(REFILL.as_secs_f64().recip()).burst(BURST));
            return History { series: Vec::new(), writes, last_use, last_seen };
        };
        self.by_last_use.remove(&old.last_use);
        History { last_use, last_seen, ..old }
    }

    fn forget_quiet_topics(&mut self, now: Instant) {
        while let Some(oldest) = self.by_last_use.first_entry()
            && now.saturating_duration_since(self.topics[oldest.get()].last_seen) > MEMORY
        {
            self.topics.remove(&oldest.remove());
        }
    }

    /// What is not admitted stays in the series' count, and so is part of its next write.
    fn offer(
        &mut self,
        cx: &Context,
        topic: &Arc<Topic>,
        writes: &Limiter,
        series: &mut Series,
    ) -> Option<ObjectKey> {
        let waiting = self.waiting(topic.is_warning);
        if let Some(already) = waiting.get_mut(&series.key) {
            already.series = Series { may_exist: already.series.may_exist, ..series.clone() };
            return None;
        }
        if waiting.len() >= MOST_WAITING || writes.try_acquire(cx).is_err() {
            return None;
        }
        waiting
            .insert(series.key.clone(), Waiting { topic: topic.clone(), series: series.clone() });
        series.may_exist = true;
        Some(series.key.clone())
    }
}

impl History {
    /// Counts one occurrence, and returns the index of its series.
    fn count(&mut self, cx: &Context, about: &Subject, mut message: String) -> usize {
        message.truncate(message.floor_char_boundary(LONGEST_MESSAGE));
        let known = self.series.iter().position(|series| series.message == message);
        let index = known.unwrap_or(self.series.len().min(MOST_MESSAGES));
        if index == MOST_MESSAGES {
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
    let namespace = Some(about.namespace()).filter(|it| !it.is_empty()).unwrap_or("default");
    ObjectKey::new(namespace, &format!("{stem}.{unique:016x}"))
}

impl Waiting {
    fn event(&self) -> Event {
        let Self { topic, series } = self;
        let component = Some(topic.component.to_string());
        Event {
            metadata: ObjectMeta {
                name: Some(series.key.name().to_owned()),
                namespace: Some(series.key.namespace().to_owned()),
                ..ObjectMeta::default()
            },
            involved_object: topic.about.reference(),
            type_: Some(if topic.is_warning { "Warning" } else { "Normal" }.to_owned()),
            reason: Some(topic.reason.clone()),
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
