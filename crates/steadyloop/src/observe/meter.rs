//! How steadyloop's other crates report measurements to the manager whose work they do.
//!
//! Whoever measures defines a [`Family`] and calls `Context::record`. `steadyloop-observe` is the
//! [`Meter`]. So neither depends on the other, and nothing is global. It is no part of the API.

use std::sync::Arc;

/// A metric, in Prometheus's terms.
#[derive(Debug)]
pub struct Family {
    /// Without `_total`, which a counter is given when it is served.
    pub name: &'static str,
    /// One sentence.
    pub help: &'static str,
    /// What a recorded value means.
    pub kind: Kind,
    /// In the order in which their values are given.
    pub labels: &'static [Label],
}

/// What a recorded value means.
#[derive(Debug)]
pub enum Kind {
    /// A whole number to add. Zero only makes the series exist.
    Counter,
    /// A whole number to add, which may be negative.
    Gauge,
    /// One observation, for buckets with these upper bounds.
    Histogram(&'static [f64]),
}

/// A label, which has a limit so that nothing can make series without end.
#[derive(Debug)]
pub struct Label {
    /// Families that use one name share the limit.
    pub name: &'static str,
    /// Values that come after so many different ones are counted together.
    pub most_values: usize,
}

/// Keeps measurements.
pub trait Meter: Send + Sync {
    /// Called on the thread that measured, so it must be quick.
    fn record(&self, family: &'static Family, labels: &[&str], value: f64);
}

/// A manager's meters. With none, a clone touches no shared memory.
#[derive(Clone, Default)]
pub(crate) struct Meters(Option<Arc<Vec<Arc<dyn Meter>>>>);

impl Meters {
    pub(crate) fn push(&mut self, meter: Arc<dyn Meter>) {
        Arc::make_mut(self.0.get_or_insert_default()).push(meter);
    }

    pub(crate) fn as_slice(&self) -> &[Arc<dyn Meter>] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }
}
