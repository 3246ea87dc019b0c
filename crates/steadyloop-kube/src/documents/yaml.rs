//! From a YAML parser's events to values.
//!
//! The serde front ends for YAML give other values than kubectl does for `08`, for a key such as
//! `on`, and for a late `<<`. Manifests would then pass here, and mean something else on a cluster.

use std::collections::{BTreeMap, BTreeSet};

use granit_parser::{ErrorKind, Event, Parser, ScanError, StrInput};
use serde_json::{Map, Value};

use super::text::NO_BREAK_SPACE;
use super::tree::{Pass, Tree, too_deep};
use super::{Document, Malformed, scalar};

/// The `anchor_id` of a node without an anchor.
const NO_ANCHOR: usize = 0;
const NOT_A_KEY: &str = "a key must be text, and not null, a list or a mapping";

struct Reader<'a> {
    events: Parser<'a, StrInput<'a>>,
    /// Where the latest event starts and ends.
    line: usize,
    last_line: usize,
    anchors: BTreeMap<usize, Value>,
    tree: Tree,
}

pub(super) fn parse(text: &str, pass: Pass) -> Result<Vec<Document>, Malformed> {
    let options = granit_parser::options! { emit_comments: false };
    let events = Parser::new_from_str_with_options(text, options);
    let (anchors, tree) = (BTreeMap::new(), Tree::new(pass));
    let mut reader = Reader { events, line: 1, last_line: 1, anchors, tree };
    let mut documents: Vec<Document> = Vec::new();
    loop {
        match reader.next() {
            Ok(Event::StreamEnd { .. }) => return Ok(documents),
            Ok(event) if event.is_node() => {
                let line: usize = reader.line;
                let value = reader.node(event).map_err(|why| Malformed::at(reader.line, why))?;
                let document = reader.tree.finish(line, value);
                documents.extend(document.map_err(|why| Malformed::at(line, why))?);
            }
            Ok(_) => reader.anchors.clear(),
            Err(why) => return Err(Malformed::at(reader.line, why)),
        }
    }
}

impl<'a> Reader<'a> {
    fn next(&mut self) -> Result<Event<'a>, String> {
        let (event, span) = self.events.next().ok_or("it ends too soon")?.map_err(|error| {
            self.line = error.marker().line();
            explain(&error)
        })?;
        (self.line, self.last_line) = (span.start.line(), span.end.line());
        Ok(event)
    }

    /// The whole node that starts with `event`.
    fn node(&mut self, event: Event<'a>) -> Result<Value, String> {
        let anchor: usize = match &event {
            Event::Scalar { anchor_id, .. }
            | Event::SequenceStart { anchor_id, .. }
            | Event::MappingStart { anchor_id, .. } => *anchor_id,
            _ => NO_ANCHOR,
        };
        if anchor == NO_ANCHOR {
            return self.content(event);
        }
        self.tree.enter_anchor();
        let value: Value = self.content(event)?;
        self.tree.leave_anchor();
        self.anchors.insert(anchor, self.tree.copy(&value)?);
        Ok(value)
    }

    fn content(&mut self, event: Event<'a>) -> Result<Value, String> {
        match event {
            Event::Scalar { value, style, tag, .. } => {
                self.tree.value()?;
                scalar::resolve(&value, style.is_plain(), tag.as_deref())
            }
            Event::SequenceStart { .. } => self.list(),
            Event::MappingStart { .. } => self.mapping(),
            Event::Alias { anchor_id, .. } => {
                let original = self.anchors.get(&anchor_id);
                self.tree.copy(original.ok_or("an alias is inside its own anchor")?)
            }
            _ => Err("expected a value".to_owned()),
        }
    }

    fn list(&mut self) -> Result<Value, String> {
        self.tree.list()?;
        let mut items: Vec<Value> = Vec::new();
        loop {
            let event = self.next()?;
            if matches!(event, Event::SequenceEnd { .. }) {
                return Ok(items.into());
            }
            self.tree.enter_item(items.len());
            let item: Value = self.node(event)?;
            items.extend(self.tree.keeps_values().then_some(item));
            self.tree.leave();
        }
    }

    fn mapping(&mut self) -> Result<Value, String> {
        self.tree.mapping()?;
        let mut fields: Map<String, Value> = Map::new();
        // Keys that came by `<<` are there to be replaced.
        let mut merged: BTreeSet<String> = BTreeSet::new();
        loop {
            match self.next()? {
                Event::MappingEnd { .. } => return Ok(fields.into()),
                key if is_merge(&key) => self.merge(&mut fields, &mut merged)?,
                key => {
                    let key: String = self.enter_field(key)?;
                    if merged.remove(&key) {
                        fields.remove(&key);
                    }
                    let value: Value = self.next().and_then(|event| self.node(event))?;
                    self.tree.leave_into(&mut fields, value);
                }
            }
        }
    }

    /// Reads the key that is `event`, and moves into its field.
    fn enter_field(&mut self, event: Event<'a>) -> Result<String, String> {
        let unquoted: Option<String> = match &event {
            Event::Scalar { value, style, .. } => style.is_plain().then(|| value.to_string()),
            Event::Alias { .. } => None,
            _ => return Err(NOT_A_KEY.to_owned()),
        };
        // A no-break space or a `//` comment before a key is valid YAML, and would join the key.
        if unquoted.as_ref().is_some_and(|key| {
            key.starts_with(NO_BREAK_SPACE) || key.starts_with('/') && self.line < self.last_line
        }) {
            return Err("a key has something in front of it".to_owned());
        }
        let key: String = match self.node(event)? {
            Value::String(text) => text,
            scalar @ (Value::Bool(_) | Value::Number(_)) => scalar.to_string(),
            _ => return Err(NOT_A_KEY.to_owned()),
        };
        self.tree.enter_field(key.clone());
        if let Some(written) = unquoted.filter(|written| *written != key) {
            self.tree.warn(format_args!("is what the key {written:.100} means; put it in quotes"));
        }
        Ok(key)
    }

    /// Reads the value of a `<<`. As with kubectl, it replaces even the keys that stand above it.
    fn merge(
        &mut self,
        fields: &mut Map<String, Value>,
        merged: &mut BTreeSet<String>,
    ) -> Result<(), String> {
        self.tree.enter_field("<<".to_owned());
        let sources: Vec<Value> = match self.next().and_then(|event| self.node(event))? {
            Value::Array(sources) => sources,
            source => vec![source],
        };
        for source in sources.into_iter().rev() {
            let Value::Object(source) = source else {
                return Err("<< needs a mapping, or a list of mappings".to_owned());
            };
            for (key, value) in source {
                if merged.insert(key.clone()) && fields.contains_key(&key) {
                    self.tree.warn(format_args!("replaces the {key:.100?} above it; put it first"));
                }
                fields.insert(key, value);
            }
        }
        self.tree.leave();
        Ok(())
    }
}

fn is_merge(key: &Event<'_>) -> bool {
    let Event::Scalar { value, style, tag, .. } = key else { return false };
    value == "<<" && tag.as_ref().map_or(style.is_plain(), |tag| scalar::is_tag(tag, "merge"))
}

fn explain(error: &ScanError) -> String {
    match error.kind() {
        ErrorKind::PlainScalarStartsWithDashFlowIndicator => {
            "a lone - between brackets needs quotes".to_owned()
        }
        ErrorKind::RecursionLimitExceeded => too_deep(),
        _ => error.info(),
    }
}
