//! Named checks, printed as Kubernetes' own components print theirs.

use std::fmt::Write;

use steadyloop::observe::{ControllerStatus, Snapshot};
use steadyloop::{BoxError, Panic, report};

use crate::troubles::{Trouble, troubles};

pub(crate) struct Check {
    name: String,
    run: Box<dyn Fn() -> Result<(), BoxError> + Send + Sync>,
}

pub(crate) struct Verdict<'a> {
    results: Vec<(String, Result<(), Reason>)>,
    /// These are named, and fail no check.
    troubles: Vec<Trouble<'a>>,
}

struct Reason {
    /// Safe to show to anyone.
    summary: String,
    error: Option<String>,
}

impl Check {
    pub(crate) fn new<E: Into<BoxError>>(
        name: &str,
        check: impl Fn() -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        Self { name: name.to_owned(), run: Box::new(move || check().map_err(Into::into)) }
    }

    fn run(&self) -> (String, Result<(), Reason>) {
        let result = Panic::catch(&self.run).unwrap_or_else(|panic| Err(panic.into()));
        let reason = |error: BoxError| Reason {
            summary: "the check did not pass".to_owned(),
            error: Some(report(&*error).to_string()),
        };
        (self.name.clone(), result.map_err(reason))
    }
}

/// Failing keys and broken parts do not count: a restart would seldom mend them.
pub(crate) fn liveness<'a>(snapshot: &'a Snapshot, checks: &[Check]) -> Verdict<'a> {
    let results = [manager(snapshot)].into_iter().chain(checks.iter().map(Check::run)).collect();
    Verdict { results, troubles: troubles(snapshot) }
}

pub(crate) fn readiness<'a>(snapshot: &'a Snapshot, checks: &[Check]) -> Verdict<'a> {
    let controllers = snapshot.controllers.iter().map(|status| {
        // The manager's readiness does not wait for controllers that were started later.
        let result = if status.ready || snapshot.ready { Ok(()) } else { Err(awaited(status)) };
        (format!("controller/{}", status.name), result)
    });
    let mut results: Vec<(String, Result<(), Reason>)> = vec![manager(snapshot)];
    if snapshot.running && !snapshot.ready {
        results[0].1 = Err(Reason { summary: "starting".to_owned(), error: None });
    }
    results.extend(controllers.chain(checks.iter().map(Check::run)));
    Verdict { results, troubles: troubles(snapshot) }
}

fn manager(snapshot: &Snapshot) -> (String, Result<(), Reason>) {
    let stopped = Reason { summary: "not running".to_owned(), error: None };
    ("manager".to_owned(), if snapshot.running { Ok(()) } else { Err(stopped) })
}

fn awaited(status: &ControllerStatus) -> Reason {
    match status.sources.iter().find(|source| !source.synced) {
        Some(source) => Reason {
            summary: format!("waiting for {}", source.name),
            error: source.last_error.clone(),
        },
        None => Reason { summary: "queueing its first keys".to_owned(), error: None },
    }
}

impl Verdict<'_> {
    pub(crate) fn passed(&self) -> bool {
        self.results.iter().all(|(_, result)| result.is_ok())
    }

    pub(crate) fn text(&self, show_errors: bool) -> String {
        let checks = self.results.iter().map(|(name, result)| match result {
            Ok(()) => format!("[+]{name} ok"),
            Err(Reason { summary, error: Some(error) }) if show_errors => {
                format!("[-]{name} failed: {summary}: {error}")
            }
            Err(Reason { summary, .. }) => format!("[-]{name} failed: {summary}"),
        });
        let troubles = self.troubles.iter().map(|trouble| match trouble.problem.reason() {
            Some(reason) if show_errors => format!("[!]{trouble}: {reason}"),
            _ => format!("[!]{trouble}"),
        });
        let mut text = String::new();
        for line in checks.chain(troubles) {
            // One line for each, whatever its name or its error holds.
            let _ = writeln!(text, "{}", line.replace(char::is_control, " "));
        }
        text + if self.passed() { "ok\n" } else { "failed\n" }
    }
}
