//! `/metrics`, under the names and labels that client-go and controller-runtime use.

mod manager;
#[cfg(target_os = "linux")]
mod process;
mod recorded;

use std::collections::BTreeSet;
use std::fmt;

use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, prometheus_text};
use prometheus_client::metrics::MetricType;
use prometheus_client::registry::Registry;
use steadyloop::Panic;
use steadyloop::observe::Snapshot;

use crate::history::History;
use crate::{MetricsText, Observe};
pub(crate) use recorded::Recorded;

type Labels<'a> = Vec<(&'static str, &'a str)>;

pub(crate) fn render(snapshot: &Snapshot, history: &History, observe: &Observe) -> String {
    let users_text = users_text(&observe.metrics);
    let users_names = Names::in_text(&users_text);
    let mut registry = Registry::default();
    registry.register_collector(Box::new(manager::Scrape::new(snapshot, history)));
    registry.register_collector(Box::new(observe.recorded.except(&users_names)));
    #[cfg(target_os = "linux")]
    registry.register_collector(Box::new(process::Figures::except(&users_names)));
    let mut text = String::new();
    prometheus_text::encode(&mut text, &registry).expect("writing to a string cannot fail");
    text + &users_text
}

fn users_text(sources: &[MetricsText]) -> String {
    let mut text = String::new();
    for source in sources {
        match Panic::catch(source) {
            Ok(more) => text.extend([more.trim_end(), "\n"]),
            Err(panic) => log::error!("a source of metrics {panic}"),
        }
    }
    text
}

/// The metric names in the user's own text. A family may be served only once, and theirs is kept.
struct Names<'a>(BTreeSet<&'a str>);

impl<'a> Names<'a> {
    fn in_text(text: &'a str) -> Self {
        let name_in = |line: &'a str| {
            let mut words = line.split([' ', '\t', '{']).filter(|word| !word.is_empty());
            match words.next()? {
                "#" => {
                    words.next().filter(|word| matches!(*word, "TYPE" | "HELP")).and(words.next())
                }
                name => Some(name),
            }
        };
        Self(text.lines().filter_map(name_in).collect())
    }

    fn has_family(&self, family: &str) -> bool {
        let suffixes = ["", "_total", "_bucket", "_sum", "_count"];
        suffixes.iter().any(|suffix| self.0.contains(&*format!("{family}{suffix}")))
    }
}

fn family<'a, M: EncodeMetric>(
    out: &mut DescriptorEncoder<'_>,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (Labels<'a>, M)>,
) -> fmt::Result {
    let mut samples = samples.into_iter().peekable();
    let Some(kind): Option<MetricType> = samples.peek().map(|(_, metric)| metric.metric_type())
    else {
        return Ok(());
    };
    let mut family = out.encode_descriptor(name, help, None, kind)?;
    samples.try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
}
