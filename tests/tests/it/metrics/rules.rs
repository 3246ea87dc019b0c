//! The shipped alert rules, and what promtool makes of them and of real scrapes.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::path::Path;
use std::process::Command;

use steadyloop_observe::Observe;

use super::{client, sources};
use crate::webhooks;

const RULES: &str = include_str!("../../../../examples/prometheus/alerts.yml");
const RULE_TESTS: &str = include_str!("../../../../examples/prometheus/alerts_test.yml");

/// A series' name and then its labels' names, without those that Prometheus adds.
fn shape(series: &str) -> Vec<&str> {
    let (name, labels) = series.split_once('{').unwrap_or((series, ""));
    let labels = labels.split(',').filter_map(|pair| Some(pair.split_once('=')?.0.trim()));
    [name].into_iter().chain(labels.filter(|label| !["job", "instance"].contains(label))).collect()
}

/// Each rule's expression is on one line, and its metrics are the words with an underscore, save functions.
fn metrics_in_rules() -> BTreeSet<&'static str> {
    let expressions = RULES.lines().filter_map(|line| line.trim().strip_prefix("expr:"));
    let metrics_in = |expression: &'static str| {
        let words =
            expression.split(|letter: char| !letter.is_alphanumeric() && !"_(".contains(letter));
        let operands = words.filter_map(|word| word.rsplit('(').next());
        let metrics: Vec<&str> = operands.filter(|word| word.contains('_')).collect();
        assert!(!metrics.is_empty(), "{expression} names no metric");
        metrics
    };
    expressions.flat_map(metrics_in).collect()
}

#[test]
fn every_series_that_a_rule_or_its_test_names_is_served_with_those_labels() {
    let scrape = sources::after_an_hour_of_faults();
    let served: BTreeSet<Vec<&str>> =
        scrape.all("").iter().map(|(series, _)| shape(series)).collect();
    let inputs =
        RULE_TESTS.lines().filter_map(|line| line.split_once("series: '")?.1.split('\'').next());
    let tested: BTreeSet<Vec<&str>> = inputs.map(shape).collect();
    assert_eq!(&tested - &served, BTreeSet::new(), "these are not served");
    assert_eq!(metrics_in_rules(), tested.iter().map(|shape| shape[0]).collect());
}

#[test]
fn every_alert_fires_in_a_test_and_is_in_the_manual() {
    let manual = include_str!("../../../../docs/metrics.md");
    let alerts: Vec<&str> =
        RULES.lines().filter_map(|line| Some(line.split_once("- alert: ")?.1)).collect();
    assert!(alerts.len() > 5);
    for alert in alerts {
        assert!(RULE_TESTS.contains(&format!("alertname=\"{alert}\"")), "{alert} has no test");
        assert!(manual.contains(&format!("`{alert}`")), "{alert} is not in the manual");
    }
}

#[track_caller]
fn assert_passes(promtool: &mut Command) {
    let output = promtool.output().expect("promtool is on the PATH");
    let said = [output.stdout, output.stderr].concat();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&said));
}

#[test]
#[ignore = "needs promtool"]
fn promtool_passes_the_rules_and_their_tests() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../examples/prometheus");
    for arguments in [["check", "rules", "alerts.yml"], ["test", "rules", "alerts_test.yml"]] {
        assert_passes(Command::new("promtool").args(arguments).current_dir(&folder));
    }
}

#[test]
#[ignore = "needs promtool"]
fn promtool_finds_no_fault_in_real_scrapes() {
    let own = || {
        "# HELP process_open_fds Ours.\n# TYPE process_open_fds gauge\nprocess_open_fds 1"
            .to_owned()
    };
    let file = tempfile::NamedTempFile::new().unwrap();
    for scrape in [
        sources::after_an_hour_of_faults(),
        client::after_retries(Observe::new().metrics(own)).1,
        webhooks::metrics::after_reviews(),
    ] {
        fs::write(&file, scrape.0).unwrap();
        let input = File::open(&file).unwrap();
        assert_passes(Command::new("promtool").args(["check", "metrics"]).stdin(input));
    }
}
