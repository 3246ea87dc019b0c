//! The objects and the updates that a real server refuses.
//!
//! The rules of built-in kinds are in [tables](super::table). Besides tests, a rule can say
//! `immutable`, `call NAME` for one of the [`functions`], or `unchecked`, which spares a field its
//! schema's enumeration and its type's rules. A value's tests stop at the first that fails.
//!
//! An update runs only the rules that name a changed field, so a rule names all that its call reads.

mod cluster;
mod definition;
mod functions;
mod job;
mod metadata;
mod network;
mod pod;
mod resources;
mod storage;
mod workload;

use std::collections::BTreeSet;
use std::sync::LazyLock;

use super::table::{Action, FieldPath, Rule, Scope, Seen, Table, Test, TypeRules};
use crate::model::{Cause, Options, Resource, Result, StatusError, Value};
use crate::rules::{Field, inspect};

/// The label by which a Job selects its pods.
pub(crate) const JOB_UID: &str = "batch.kubernetes.io/controller-uid";

static TABLE: LazyLock<Table<Check>> = LazyLock::new(|| {
    Table::new(&[
        include_str!("tables/pods.txt"),
        include_str!("tables/volumes.txt"),
        include_str!("tables/workloads.txt"),
        include_str!("tables/network.txt"),
        include_str!("tables/cluster.txt"),
    ])
});

enum Check {
    Test(Test),
    Immutable,
    Call(fn(Field, &Site)),
}

/// Where a function is called. The value that it gets is there.
struct Site<'a> {
    /// The value that has the rule's type, and what it was.
    scope: Scope<'a>,
    options: &'a Options,
}

/// Checks a conformed and defaulted object, which replaces `old` unless it is new.
pub(crate) fn validate(
    resource: &Resource,
    options: &Options,
    old: Option<&Value>,
    new: &Value,
) -> Result<()> {
    let mut causes = faults(resource, options, old, new);
    if let Some(old) = old.filter(|_| !causes.is_empty()) {
        let earlier = match resource.custom {
            true => resource.legacy_faults(old),
            false => faults(resource, options, None, old),
        };
        excuse(&mut causes, &earlier);
    }
    if causes.is_empty() {
        return Ok(());
    }
    Err(StatusError::invalid(resource, new["metadata"]["name"].text(), &causes))
}

fn faults(resource: &Resource, options: &Options, old: Option<&Value>, new: &Value) -> Vec<Cause> {
    let changed = |field: &str| old.is_none_or(|old| old[field] != new[field]);
    inspect(new, |object| {
        if changed("metadata") {
            metadata::check(object.field("metadata"), resource, old);
        }
        if resource.custom {
            return resource.check_custom(object, old);
        }
        if let Some(rules) = TABLE.of(resource) {
            check_type(rules, object, old.unwrap_or(&Value::Null), (new, options));
        }
        if resource.kind == "CustomResourceDefinition" && changed("spec") {
            definition::check(object);
        }
    })
}

/// An object that was stored under laxer rules may keep its faults, though its items move.
pub(super) fn excuse(causes: &mut Vec<Cause>, earlier: &[Cause]) {
    let identity = |cause: &Cause| {
        (cause.field.replace(|c: char| c.is_ascii_digit(), ""), cause.message.clone())
    };
    let mut earlier: Vec<_> = earlier.iter().map(identity).collect();
    causes.retain(|cause| {
        let cause = identity(cause);
        let position = earlier.iter().position(|each| *each == cause);
        position.map(|position| earlier.swap_remove(position)).is_none()
    });
}

fn check_type(rules: &TypeRules<Check>, this: Field, old: &Value, write: (&Value, &Options)) {
    if this.is_null() || this.value == old {
        return;
    }
    if this.is_array() {
        let items = this.each().enumerate();
        return items.for_each(|(index, item)| check_type(rules, item, &old[index], write));
    }
    let site = Site { scope: Scope { this: this.value, old, root: write.0 }, options: write.1 };
    for rule in rules.rules.iter().filter(|rule| rule.applies(site.scope)) {
        let seen = &mut Seen::default();
        for subject in &rule.subjects {
            subject.visit(this, &mut |field| {
                rule.actions.iter().all(|check| check.run(rule, subject, field, &site, seen));
            });
        }
    }
    for (name, inner) in &rules.fields {
        if this.get(name).is_some() {
            check_type(inner, this.field(name), &old[name], write);
        }
    }
}

impl Check {
    /// Whether the value's next check should run.
    fn run(
        &self,
        rule: &Rule<Self>,
        subject: &FieldPath,
        field: Field,
        site: &Site,
        seen: &mut Seen,
    ) -> bool {
        let Site { scope, .. } = *site;
        match self {
            Self::Test(test) if test.passes(field.value, scope, seen) => return true,
            Self::Test(test) => test.report(field, rule.message, rule.when),
            Self::Immutable => {
                let before = subject.value(Scope { this: scope.old, ..scope });
                let why = if rule.message.is_empty() { "field is immutable" } else { rule.message };
                field.must(scope.old.is_null() || before == field.value, why);
            }
            Self::Call(_) if field.is_null() => {}
            Self::Call(function) => function(field, site),
        }
        !matches!(self, Self::Test(_))
    }
}

impl Action for Check {
    fn parse(text: &'static str) -> Self {
        match text.strip_prefix("call ") {
            Some(name) => Self::Call(functions::named(name)),
            None if matches!(text, "immutable" | "unchecked") => Self::Immutable,
            None => Self::Test(Test::parse(text)),
        }
    }

    fn operands(&self) -> &[FieldPath] {
        if let Self::Test(test) = self { test.operands() } else { &[] }
    }

    fn acts_on_absence(&self) -> bool {
        matches!(self, Self::Test(Test::Required | Test::Present) | Self::Immutable)
    }

    fn of_enumeration(choices: &Value) -> Option<Self> {
        let choices = choices.items().iter().map(|choice| choice.text().to_owned());
        Some(Self::Test(Test::Is(choices.collect())))
    }
}

/// Reports each item of a list whose `key` field repeats an earlier one's.
fn unique<'a>(list: Field<'a>, key: &str, seen: &mut BTreeSet<&'a str>) {
    for (item, value) in list.each().zip(list.value.items()) {
        if item.field(key).is_set() && !seen.insert(value[key].text()) {
            item.field(key).duplicate();
        }
    }
}

#[test]
fn the_tables_name_only_types_and_fields_that_exist() {
    assert_eq!(TABLE.mistakes(), [""; 0]);
}
