//! Tables of rules for the built-in types. Defaults and validation each have one.
//!
//! A heading names one or more types of the API, and each indented line below it is a rule that
//! holds wherever such a type occurs. A name such as `v1/Pod` stands for a whole object alone.
//!
//! ```text
//! SeccompProfile AppArmorProfile
//!   localhostProfile: required, length 4095 if type is Localhost | an optional message
//! ```
//!
//! Before the colon stand [paths](path), and after it what is done with their values. Conditions
//! follow `if`, joined by `and`. Each is a path and a [test](test), perhaps after `not`.

mod formats;
mod path;
mod test;

use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use smol_str::SmolStr;

use crate::model::{Resource, Value, builtin_definition, builtins};
pub(super) use formats::network_of;
pub(super) use path::{FieldPath, Scope};
pub(super) use test::{Seen, Test};

/// What stands after a rule's colon.
pub(super) trait Action: Sized {
    /// A table is part of the program, so a mistake in it panics. A test compiles them all.
    fn parse(text: &'static str) -> Self;

    /// The other values that it reads.
    fn operands(&self) -> &[FieldPath];

    /// Whether it does anything where there is no value.
    fn acts_on_absence(&self) -> bool;

    /// What a field's enumeration in the schema asks for.
    fn of_enumeration(_choices: &Value) -> Option<Self> {
        None
    }
}

pub(super) struct Rule<A> {
    pub(super) subjects: Vec<FieldPath>,
    pub(super) actions: Vec<A>,
    conditions: Vec<Condition>,
    /// The conditions as they are written.
    pub(super) when: &'static str,
    pub(super) message: &'static str,
    /// The fields of the type that the rule reads, or `None` if it reads the whole.
    inputs: Option<Vec<SmolStr>>,
    acts_on_absence: bool,
}

struct Condition {
    negated: bool,
    path: FieldPath,
    test: Test,
}

/// The rules of one type, and its fields that lead to more. A list has those of its items.
pub(super) struct TypeRules<A> {
    pub(super) rules: Vec<Rule<A>>,
    pub(super) fields: Vec<(SmolStr, Arc<Self>)>,
}

pub(super) struct Table<A> {
    /// Each line, by each name in its heading.
    lines: BTreeMap<&'static str, Vec<&'static str>>,
    /// For each of the [`builtins`], compiled on first use.
    kinds: Vec<OnceLock<Arc<TypeRules<A>>>>,
}

impl<A: Action> Table<A> {
    pub(super) fn new(texts: &[&'static str]) -> Self {
        let (mut lines, mut heading) = (BTreeMap::<_, Vec<_>>::new(), "");
        for line in texts.iter().flat_map(|text| text.lines()) {
            match line.strip_prefix("  ") {
                _ if line.is_empty() || line.trim_start().starts_with('#') => {}
                Some(rule) => {
                    heading.split(' ').for_each(|name| lines.entry(name).or_default().push(rule));
                }
                None => heading = line,
            }
        }
        Self { lines, kinds: builtins().iter().map(|_| OnceLock::new()).collect() }
    }

    /// `None` for a custom kind.
    pub(super) fn of(&self, resource: &Resource) -> Option<&TypeRules<A>> {
        let index = builtins().iter().position(|each| std::ptr::eq(&**each, resource))?;
        Some(self.kinds[index].get_or_init(|| {
            let kind = format!("{}/{}", resource.api_version, resource.kind);
            let alias = builtin_definition(&kind).unwrap_or_default();
            self.compile(alias["$ref"].text(), &kind, &mut BTreeMap::new())
        }))
    }

    fn compile(
        &self,
        name: &str,
        kind: &str,
        compiled: &mut BTreeMap<String, Arc<TypeRules<A>>>,
    ) -> Arc<TypeRules<A>> {
        if let Some(done) = compiled.get(name) {
            return Arc::clone(done);
        }
        let headings = [name, name.rsplit('.').next().unwrap_or(name), kind];
        let lines = headings.iter().filter_map(|heading| self.lines.get(heading)).flatten();
        let (unchecked, lines): (Vec<&str>, Vec<&str>) =
            lines.partition(|line| line.ends_with(": unchecked"));
        let mut rules: Vec<Rule<A>> = lines.into_iter().map(Rule::parse).collect();
        let mut fields = Vec::new();
        for (field, property) in
            builtin_definition(name).unwrap_or_default()["properties"].entries()
        {
            if unchecked.iter().any(|line| line.split([' ', ':']).any(|word| word == field)) {
                continue;
            }
            let (schema, suffix) =
                property.get("items").map_or((property, ""), |item| (item, "[]"));
            // A real server leaves most enumerations in a status to whoever writes it.
            let choices = schema.get("enum").filter(|_| !name.ends_with("Status"));
            if let Some(action) = choices.and_then(A::of_enumeration) {
                let subject = FieldPath::parse(&format!("{field}{suffix}"));
                rules.push(Rule::new(vec![subject], vec![action], "", ""));
            }
            let inner = schema["$ref"].as_str().map(|inner| self.compile(inner, "", compiled));
            let inner = inner.filter(|inner| !inner.rules.is_empty() || !inner.fields.is_empty());
            fields.extend(inner.map(|inner| (field.clone(), inner)));
        }
        let done = Arc::new(TypeRules { rules, fields });
        compiled.insert(name.to_owned(), Arc::clone(&done));
        done
    }
}

impl<A: Action> Rule<A> {
    fn parse(line: &'static str) -> Self {
        let (line, message) = line.split_once(" | ").unwrap_or((line, ""));
        let (line, when) = line.split_once(" if ").unwrap_or((line, ""));
        let (subjects, actions) = line.split_once(": ").expect("a rule has a colon");
        let subjects = subjects.split(' ').map(FieldPath::parse).collect();
        Self::new(subjects, actions.split(", ").map(A::parse).collect(), when, message)
    }

    fn new(
        subjects: Vec<FieldPath>,
        actions: Vec<A>,
        when: &'static str,
        message: &'static str,
    ) -> Self {
        let conditions = when.split_terminator(" and ").map(Condition::parse).collect();
        let acts_on_absence = actions.iter().any(A::acts_on_absence);
        let mut rule =
            Self { subjects, actions, conditions, when, message, inputs: None, acts_on_absence };
        let own_paths = rule.paths().filter(|path| path.starts_here());
        rule.inputs = own_paths.map(|path| path.first_field().cloned()).collect();
        rule
    }

    fn paths(&self) -> impl Iterator<Item = &FieldPath> {
        let conditions = self.conditions.iter();
        (self.subjects.iter().chain(self.actions.iter().flat_map(A::operands)))
            .chain(conditions.flat_map(|each| each.test.operands().iter().chain([&each.path])))
    }

    /// Whether the rule has work here: its conditions hold, and what it reads has changed.
    pub(super) fn applies(&self, scope: Scope) -> bool {
        let is_present =
            |path: &FieldPath| path.first_field().is_none_or(|name| scope.this.get(name).is_some());
        let is_changed =
            |inputs: &Vec<SmolStr>| inputs.iter().any(|name| scope.this[name] != scope.old[name]);
        (self.acts_on_absence || self.subjects.iter().any(is_present))
            && (scope.old.is_null() || self.inputs.as_ref().is_none_or(is_changed))
            && self.conditions.iter().all(|condition| condition.holds(scope))
    }
}

impl Condition {
    fn parse(text: &'static str) -> Self {
        let (negated, text) = text.strip_prefix("not ").map_or((false, text), |rest| (true, rest));
        let (path, test) = text.split_once(' ').expect("a condition has a path and a test");
        Self { negated, path: FieldPath::parse(path), test: Test::parse(test) }
    }

    /// It is met by any one of the path's values, and never by an absent one.
    fn holds(&self, scope: Scope) -> bool {
        let seen = &mut Seen::default();
        self.path.any(scope, &mut |value| self.test.passes(value, scope, seen)) != self.negated
    }
}

#[cfg(test)]
impl<A: Action> Table<A> {
    /// The headings that name no type, and the paths that lead to no field.
    pub(super) fn mistakes(&self) -> Vec<String> {
        let names = include_str!("../../model/schema/builtin.txt").lines();
        let names: Vec<&str> = names.filter_map(|line| line.split(' ').next()).collect();
        let mut mistakes = Vec::new();
        for (heading, lines) in &self.lines {
            let is_named = |name: &&str| name == heading || name.ends_with(&format!(".{heading}"));
            let types: Vec<&str> = names.iter().copied().filter(is_named).collect();
            for line in lines {
                let rule = Rule::<A>::parse(line);
                let exists = |path: &FieldPath| types.iter().any(|name| path.exists_in(name));
                if !rule.paths().all(exists) {
                    mistakes.push(format!("{heading}: {line}"));
                }
            }
        }
        mistakes
    }
}
