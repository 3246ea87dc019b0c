//! Keeps what informers, clients and webhooks record on the manager's contexts.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use parking_lot::Mutex;
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, MetricEncoder};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use steadyloop::observe::meter::{Family, Kind, Label, Meter};

use super::{Names, family};
use crate::histogram::Histogram;

/// Stands for every value of a label that came after its limit was reached.
const OTHER: &str = "<other>";

/// Requests take its one lock, so nothing under it calls out or waits.
#[derive(Default)]
pub(crate) struct Recorded(Mutex<Tables>);

#[derive(Default)]
struct Tables {
    families: BTreeMap<&'static str, FamilySeries>,
    label_values: BTreeMap<&'static str, BTreeSet<String>>,
}

#[derive(Clone, Debug)]
struct FamilySeries {
    family: &'static Family,
    by_labels: BTreeMap<Vec<String>, Value>,
}

#[derive(Clone, Debug)]
enum Value {
    Counter(u64),
    Gauge(i64),
    Histogram(Histogram),
}

/// The families at one moment.
#[derive(Debug)]
pub(super) struct Families(Vec<FamilySeries>);

impl Recorded {
    pub(super) fn except(&self, taken: &Names<'_>) -> Families {
        let tables = self.0.lock();
        let free = tables.families.values().filter(|series| !taken.has_family(series.family.name));
        Families(free.cloned().collect())
    }
}

impl Meter for Recorded {
    fn record(&self, family: &'static Family, labels: &[&str], value: f64) {
        let mut tables = self.0.lock();
        let labels = family.labels.iter().zip(labels);
        let labels = labels.map(|(label, text)| tables.admit(label, text).to_owned()).collect();
        let new = || FamilySeries { family, by_labels: BTreeMap::new() };
        let series = tables.families.entry(family.name).or_insert_with(new);
        match series.by_labels.entry(labels).or_insert_with(|| Value::zero(&family.kind)) {
            Value::Counter(count) => *count += value as u64,
            Value::Gauge(level) => *level += value as i64,
            Value::Histogram(histogram) => histogram.record(value),
        }
    }
}

impl Tables {
    /// A value is never forgotten, so a gauge falls under the labels under which it rose.
    fn admit<'a>(&mut self, label: &Label, text: &'a str) -> &'a str {
        let known = self.label_values.entry(label.name).or_default();
        if !known.contains(text) {
            if known.len() >= label.most_values {
                return OTHER;
            }
            known.insert(text.to_owned());
        }
        text
    }
}

impl Value {
    fn zero(kind: &Kind) -> Self {
        match kind {
            Kind::Counter => Self::Counter(0),
            Kind::Gauge => Self::Gauge(0),
            Kind::Histogram(bounds) => Self::Histogram(Histogram::new(bounds)),
        }
    }
}

impl EncodeMetric for &Value {
    fn encode(&self, encoder: MetricEncoder<'_>) -> fmt::Result {
        match self {
            Value::Counter(count) => ConstCounter::new(*count).encode(encoder),
            Value::Gauge(level) => ConstGauge::new(*level).encode(encoder),
            Value::Histogram(histogram) => histogram.encode(encoder),
        }
    }

    fn metric_type(&self) -> MetricType {
        match self {
            Value::Counter(_) => MetricType::Counter,
            Value::Gauge(_) => MetricType::Gauge,
            Value::Histogram(_) => MetricType::Histogram,
        }
    }
}

impl Collector for Families {
    fn encode(&self, mut out: DescriptorEncoder<'_>) -> fmt::Result {
        self.0.iter().try_for_each(|series| {
            let Family { name, help, labels, .. } = series.family;
            let samples = series.by_labels.iter().map(|(texts, value)| {
                let names = labels.iter().map(|label| label.name);
                (names.zip(texts.iter().map(String::as_str)).collect(), value)
            });
            family(&mut out, name, help, samples)
        })
    }
}
