//! What the YAML and JSON readers share while they build values: the limits, and the warnings.

use std::fmt::{Display, Write};
use std::mem;

use serde_json::{Map, Value};

use super::Document;

/// Room for the deepest object that the embedded store takes, with its `managedFields`, in a list.
const MAX_NESTING: usize = 120;
const MAX_VALUES: usize = 4_000_000;
/// Counted apart, because the smallest mapping takes the memory of twenty values.
const MAX_MAPPINGS: usize = 1_000_000;
const MAX_COPIED_VALUES: usize = 500_000;
const COPIED_VALUES: &str = "values in anchors and aliases";
const MAX_COPIED_BYTES: usize = 16 << 20;
const MAX_WARNINGS: usize = 100;

/// What one reading of a file is for.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Pass {
    /// Finding faults. It keeps only the values that an alias may copy, and gives no documents.
    DryRun,
    #[default]
    Build,
}

/// One file's totals, and the reader's place in the present document.
#[derive(Default)]
pub(super) struct Tree {
    pass: Pass,
    path: Vec<Step>,
    open_anchors: usize,
    /// The values inside anchors, keys included.
    anchored_values: usize,
    values: usize,
    mappings: usize,
    copied_values: usize,
    copied_bytes: usize,
    warnings_given: usize,
    warnings: Vec<String>,
    has_second_kind: bool,
    has_second_metadata: bool,
}

enum Step {
    Key(String),
    Index(usize),
}

impl Tree {
    pub(super) fn new(pass: Pass) -> Self {
        Self { pass, ..Self::default() }
    }

    /// Whether the list or mapping that is being read keeps what is in it.
    pub(super) fn keeps_values(&self) -> bool {
        self.pass == Pass::Build || self.open_anchors > 0
    }

    /// Moves into a value that has an anchor, until [`leave_anchor`](Self::leave_anchor).
    pub(super) fn enter_anchor(&mut self) {
        self.open_anchors += 1;
    }

    pub(super) fn leave_anchor(&mut self) {
        self.open_anchors -= 1;
    }

    /// Counts one more value.
    pub(super) fn value(&mut self) -> Result<(), String> {
        self.values += 1;
        self.anchored_values += usize::from(self.open_anchors > 0);
        // Without waiting for the anchor's end. At most half are keys, which a copy does not count.
        at_most(self.anchored_values / 2, MAX_COPIED_VALUES, COPIED_VALUES)?;
        at_most(self.values, MAX_VALUES, "values in one file")
    }

    /// Counts one more value that is a list.
    pub(super) fn list(&mut self) -> Result<(), String> {
        has_room_at(self.path.len())?;
        self.value()
    }

    /// Counts one more value that is a mapping.
    pub(super) fn mapping(&mut self) -> Result<(), String> {
        self.mappings += 1;
        at_most(self.mappings, MAX_MAPPINGS, "mappings in one file")?;
        self.list()
    }

    /// A copy of `original` for this place, which is counted before it is made.
    pub(super) fn copy(&mut self, original: &Value) -> Result<Value, String> {
        self.count_copy(original, self.path.len())?;
        Ok(original.clone())
    }

    fn count_copy(&mut self, value: &Value, level: usize) -> Result<(), String> {
        self.copied_values += 1;
        match value {
            Value::String(text) => self.copied_bytes += text.len(),
            Value::Array(items) => {
                has_room_at(level)?;
                items.iter().try_for_each(|item| self.count_copy(item, level + 1))?;
            }
            Value::Object(fields) => {
                has_room_at(level)?;
                self.copied_bytes += fields.keys().map(String::len).sum::<usize>();
                fields.values().try_for_each(|field| self.count_copy(field, level + 1))?;
            }
            _ => {}
        }
        at_most(self.copied_values, MAX_COPIED_VALUES, COPIED_VALUES)?;
        at_most(self.copied_bytes, MAX_COPIED_BYTES, "bytes in anchors and aliases")
    }

    /// Moves into a list's item, until [`leave`](Self::leave).
    pub(super) fn enter_item(&mut self, index: usize) {
        self.path.push(Step::Index(index));
    }

    /// Moves into a mapping's field, until [`leave`](Self::leave) or [`leave_into`](Self::leave_into).
    pub(super) fn enter_field(&mut self, key: String) {
        self.path.push(Step::Key(key));
    }

    pub(super) fn leave(&mut self) {
        self.path.pop();
    }

    /// Leaves a field, and gives it its `value` in `fields`. As with kubectl, the last one wins.
    pub(super) fn leave_into(&mut self, fields: &mut Map<String, Value>, value: Value) {
        if matches!(self.path.last(), Some(Step::Key(key)) if fields.contains_key(key)) {
            self.warn("is given twice, and only the last counts");
            if let [Step::Key(key)] = &self.path[..] {
                self.has_second_kind |= key == "kind";
                self.has_second_metadata |= key == "metadata";
            }
        }
        if let Some(Step::Key(key)) = self.path.pop()
            && self.keeps_values()
        {
            fields.insert(key, value);
        }
    }

    /// Warns about the present field.
    pub(super) fn warn(&mut self, about: impl Display) {
        if self.warnings_given == MAX_WARNINGS {
            return;
        }
        self.warnings_given += 1;
        let mut field = String::new();
        for step in &self.path {
            let _ = match step {
                Step::Key(key) if field.is_empty() => write!(field, "{key:.100}"),
                Step::Key(key) => write!(field, ".{key:.100}"),
                Step::Index(index) => write!(field, "[{index}]"),
            };
        }
        self.warnings.push(format!("{field:?} {about}"));
    }

    /// Ends the document that began on `line`. An empty one gives `None`.
    pub(super) fn finish(&mut self, line: usize, value: Value) -> Result<Option<Document>, String> {
        // kubectl would silently drop the first object.
        if mem::take(&mut self.has_second_kind) & mem::take(&mut self.has_second_metadata) {
            return Err("two objects are in one document; put a line of --- between them".into());
        }
        let warnings: Vec<String> = mem::take(&mut self.warnings);
        let is_kept: bool = self.keeps_values() && !value.is_null();
        Ok(is_kept.then_some(Document { line, value, warnings }))
    }
}

fn at_most(count: usize, limit: usize, what: &str) -> Result<(), String> {
    if count <= limit { Ok(()) } else { Err(format!("more than {limit} {what}")) }
}

/// Whether a list or a mapping may stand inside `level` others.
fn has_room_at(level: usize) -> Result<(), String> {
    if level < MAX_NESTING { Ok(()) } else { Err(too_deep()) }
}

pub(super) fn too_deep() -> String {
    format!("more than {MAX_NESTING} levels of nesting")
}
