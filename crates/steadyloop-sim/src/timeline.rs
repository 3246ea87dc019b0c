//! What happened in one run, and how it is printed.

use std::collections::{BTreeMap, VecDeque};
use std::fmt::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::fault::Fault;

/// Older entries are dropped, so that a long run has a bound on its memory.
const MAX_ENTRIES: usize = 100_000;
/// A short timeline has these many entries from its end, and these many around each fault.
const TAIL_ENTRIES: usize = 16;
const BEFORE_FAULT: usize = 2;
const AFTER_FAULT: usize = 4;
const MAX_ACTOR_WIDTH: usize = 48;

/// Who does something: the test, a process, or one reconcile in it.
pub(crate) struct Actor {
    pub(crate) process: Arc<str>,
    /// The controller and the key. The stepper reports them only when the reconcile has ended.
    pub(crate) reconcile: OnceLock<(String, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum EntryKind {
    /// A write by a process that changed something.
    Write,
    /// One that was refused, or changed nothing.
    NoOpWrite,
    Fault(Fault),
    Note,
    /// Shown only in a full timeline.
    Detail,
}

struct Entry {
    at: Duration,
    actor: Arc<Actor>,
    kind: EntryKind,
    text: String,
    remark: Option<LazyRemark>,
}

/// Formatted only when it is printed, because most entries never are.
pub(crate) type LazyRemark = Arc<dyn fmt::Display + Send + Sync>;

#[derive(Default)]
pub(crate) struct Timeline {
    entries: VecDeque<Entry>,
}

impl Actor {
    pub(crate) fn new(process: &Arc<str>) -> Arc<Self> {
        Arc::new(Self { process: Arc::clone(process), reconcile: OnceLock::new() })
    }
}

impl fmt::Display for Actor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((controller, key)) = self.reconcile.get() else {
            return f.write_str(&self.process);
        };
        f.write_str(&self.process)?;
        if !controller.eq_ignore_ascii_case(&self.process) {
            write!(f, "/{controller}")?;
        }
        if key == "()" { Ok(()) } else { write!(f, " {key}") }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)?;
        if let Some(remark) = &self.remark {
            write!(f, ": {remark}")?;
        }
        Ok(())
    }
}

impl Timeline {
    pub(crate) fn push(&mut self, at: Duration, actor: Arc<Actor>, kind: EntryKind, text: String) {
        if self.entries.len() == MAX_ENTRIES {
            self.entries.pop_front();
        }
        self.entries.push_back(Entry { at, actor, kind, text, remark: None });
    }

    pub(crate) fn remark_on_last(&mut self, remark: Option<LazyRemark>) {
        if let Some(last) = self.entries.back_mut() {
            last.remark = remark;
        }
    }

    pub(crate) fn position(&self) -> usize {
        self.entries.len()
    }

    /// A custom fault is described only after it has run. This moves its entry ahead of its effects.
    pub(crate) fn move_last_to(&mut self, position: usize) {
        if let Some(last) = self.entries.pop_back() {
            self.entries.insert(position.min(self.entries.len()), last);
        }
    }

    pub(crate) fn writes(&self) -> Vec<String> {
        let text_of = |entry: &Entry| match entry.kind {
            EntryKind::Write => Some(entry.text.clone()),
            EntryKind::NoOpWrite => Some(entry.to_string()),
            _ => None,
        };
        self.entries.iter().filter_map(text_of).collect()
    }

    /// Who made the latest writes, each with the last of them.
    pub(crate) fn latest_writers(&self) -> Vec<String> {
        let mut last: BTreeMap<String, &Entry> = BTreeMap::new();
        for entry in self
            .entries
            .iter()
            .rev()
            .filter(|entry| entry.kind == EntryKind::Write)
            .take(TAIL_ENTRIES)
        {
            last.entry(entry.actor.to_string()).or_insert(entry);
        }
        last.iter().map(|(actor, write)| format!("{actor}: {write}")).collect()
    }

    /// Every entry, one a line.
    pub(crate) fn full(&self) -> String {
        render(self.entries.iter().map(Some).collect())
    }

    /// The faults, what surrounds them, and the end.
    pub(crate) fn short(&self) -> String {
        let entries: Vec<&Entry> =
            self.entries.iter().filter(|entry| entry.kind != EntryKind::Detail).collect();
        let is_near_fault = |position: usize| {
            let near = entries.iter().take(position + BEFORE_FAULT + 1);
            near.skip(position.saturating_sub(AFTER_FAULT))
                .any(|entry| matches!(entry.kind, EntryKind::Fault(_)))
        };
        let is_shown = |position: usize| {
            entries.len() <= 2 * TAIL_ENTRIES
                || position + TAIL_ENTRIES >= entries.len()
                || is_near_fault(position)
        };
        render(
            entries.iter().enumerate().map(|(at, entry)| is_shown(at).then_some(*entry)).collect(),
        )
    }

    /// Describes the first entry in which two runs differ, if any.
    pub(crate) fn difference(&self, other: &Self) -> Option<String> {
        let line = |timeline: &Self, position: usize| match timeline.entries.get(position) {
            Some(entry) => format!("{}  {}  {entry}", timestamp(entry.at), entry.actor),
            None => "(it ended)".to_owned(),
        };
        (0..self.entries.len().max(other.entries.len()))
            .map(|position| (line(self, position), line(other, position)))
            .find(|(first, second)| first != second)
            .map(|(first, second)| format!("  first run:   {first}\n  second run:  {second}"))
    }
}

/// `None` stands for an entry that is left out.
fn render(entries: Vec<Option<&Entry>>) -> String {
    let widths = entries.iter().flatten().map(|entry| entry.actor.to_string().chars().count());
    let width = widths.max().unwrap_or(0).min(MAX_ACTOR_WIDTH);
    let mut text = String::new();
    for run in entries.chunk_by(|first, second| first.is_none() && second.is_none()) {
        let Some(what @ Entry { at, actor, kind, .. }) = run[0] else {
            let _ = writeln!(text, "  {:>10}  ({} more)", "...", run.len());
            continue;
        };
        let (at, actor) = (timestamp(*at), actor.to_string());
        let _ = match kind {
            EntryKind::Fault(fault) => {
                writeln!(text, "! {at:>10}  {actor:width$}  [{fault}] {what}")
            }
            _ => writeln!(text, "  {at:>10}  {actor:width$}  {what}"),
        };
    }
    text
}

fn timestamp(at: Duration) -> String {
    format!("{}.{:03}s", at.as_secs(), at.subsec_millis())
}
