//! A histogram with no lock of its own, so that one lock covers all that a reconcile records.

use std::fmt;
use std::time::Duration;

use prometheus_client::encoding::{EncodeMetric, MetricEncoder, NoLabelSet};
use prometheus_client::metrics::MetricType;

#[derive(Clone, Debug)]
pub(crate) struct Histogram {
    sum: f64,
    /// Each upper bound, with the count of values between it and the one before.
    buckets: Vec<(f64, u64)>,
}

impl Histogram {
    pub(crate) fn new(bounds: &[f64]) -> Self {
        let buckets = bounds.iter().chain(&[f64::INFINITY]).map(|bound| (*bound, 0)).collect();
        Self { sum: 0.0, buckets }
    }

    pub(crate) fn observe(&mut self, duration: Duration) {
        self.record(duration.as_secs_f64());
    }

    pub(crate) fn record(&mut self, value: f64) {
        self.sum += value;
        if let Some((_, count)) = self.buckets.iter_mut().find(|(bound, _)| value <= *bound) {
            *count += 1;
        }
    }
}

impl EncodeMetric for Histogram {
    fn encode(&self, mut encoder: MetricEncoder<'_>) -> fmt::Result {
        let count = self.buckets.iter().map(|(_, count)| count).sum();
        encoder.encode_histogram::<NoLabelSet>(self.sum, count, &self.buckets, None)
    }

    fn metric_type(&self) -> MetricType {
        MetricType::Histogram
    }
}
