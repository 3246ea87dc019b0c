//! What happened in one run, and how it is printed.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt::{self, Write};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use crate::fault::Fault;

/// Older entries are dropped, so that a long run has a bound on its memory.
const MAX_ENTRIES: usize = 100_000;
/// A short timeline has these many entries from its end, and these many around each fault.
const TAIL_ENTRIES: usize = 16;
/// And these many of the last ones about an object that the failure names.
const FOCUS_ENTRIES: usize = 12;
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
    /// A step of a generated scenario, which a short timeline always has.
    Step,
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
    /// The processes that are not under test.
    pub(crate) background: Vec<Arc<str>>,
    /// While this is set, only a full timeline shows the new entries.
    pub(crate) is_paused: bool,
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

impl Entry {
    /// The kind and the object in a text such as `patch pods/status default/web`.
    fn target(&self) -> Option<(&str, &str)> {
        let mut words = self.text.split(' ').skip(1);
        Some((words.next()?.split('/').next()?, words.next()?))
    }

    /// Whether `problem` names its object, or the key that was reconciled.
    fn is_named_in(&self, problem: &BTreeSet<&str>) -> bool {
        let key: Option<&str> = self.actor.reconcile.get().map(|(_, key)| key.trim_matches('"'));
        let object: Option<&str> = self.target().map(|(_, object)| object);
        [key, object].into_iter().flatten().any(|name| problem.contains(name))
    }
}

impl Timeline {
    pub(crate) fn push(&mut self, at: Duration, actor: Arc<Actor>, kind: EntryKind, text: String) {
        if self.entries.len() == MAX_ENTRIES {
            self.entries.pop_front();
        }
        let kind: EntryKind = if self.is_paused { EntryKind::Detail } else { kind };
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

    /// The faults, what surrounds them, what concerns `problem`, and the end. Of the background
    /// it has only what concerns `problem`, or an object that a process under test wrote.
    pub(crate) fn short(&self, problem: &str) -> String {
        let words = problem.split_whitespace().map(|word| word.trim_matches(['"', ':', ',', ';']));
        let problem: BTreeSet<&str> = words.collect();
        let is_background = |entry: &Entry| self.background.contains(&entry.actor.process);
        let is_tested_write =
            |entry: &&Entry| entry.kind == EntryKind::Write && !is_background(entry);
        let written: BTreeSet<(&str, &str)> =
            self.entries.iter().filter(is_tested_write).filter_map(Entry::target).collect();
        let matters = |entry: &&Entry| match entry.kind {
            EntryKind::Detail => false,
            EntryKind::Fault(_) => true,
            _ if !is_background(entry) || entry.is_named_in(&problem) => true,
            _ => entry.target().is_some_and(|target| written.contains(&target)),
        };
        let entries: Vec<&Entry> = self.entries.iter().filter(matters).collect();
        let count: usize = entries.len();
        let named = (0..count).rev().filter(|position| entries[*position].is_named_in(&problem));
        let mut shown: BTreeSet<usize> = named.take(FOCUS_ENTRIES).collect();
        let tail: usize = match count {
            _ if count <= 2 * TAIL_ENTRIES => count,
            _ => TAIL_ENTRIES - shown.len(),
        };
        shown.extend(count - tail..count);
        for (position, entry) in entries.iter().enumerate() {
            if let EntryKind::Fault(_) = entry.kind {
                shown.extend(position.saturating_sub(BEFORE_FAULT)..=position + AFTER_FAULT);
            } else if entry.kind == EntryKind::Step {
                shown.insert(position);
            }
        }
        render(
            (0..count)
                .map(|position| shown.contains(&position).then(|| entries[position]))
                .collect(),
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
