//! A place in an object, for saying exactly what is wrong where.

use std::cell::{Cell, OnceCell, RefCell};
use std::fmt::{self, Display};
use std::ops::{Deref, RangeInclusive};

use steadyloop_types::Name;

use crate::model::{Cause, Value, quote};

/// One answer lists no more faults than this.
pub(crate) const MAX_CAUSES: usize = 100;

/// What the checks of one write may cost. A step is about what one state of a pattern costs for one
/// byte. Unlike a time limit, a count gives the same answer on every machine.
const BUDGET: usize = 500_000_000;

/// The way from an object's root to a value. It lives on the stack, and costs nothing until printed.
#[derive(Clone, Copy)]
pub(crate) enum Path<'a> {
    Root,
    Field(&'a Path<'a>, &'a str),
    Index(&'a Path<'a>, usize),
    Key(&'a Path<'a>, &'a str),
}

impl Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Root => Ok(()),
            Self::Field(Self::Root, name) => f.write_str(quote(name)),
            Self::Field(parent, name) => write!(f, "{parent}.{}", quote(name)),
            Self::Index(parent, index) => write!(f, "{parent}[{index}]"),
            Self::Key(parent, key) => write!(f, "{parent}[{}]", quote(key)),
        }
    }
}

/// A value, which may be missing, with its path and the list that its faults go to.
#[derive(Clone, Copy)]
pub(crate) struct Field<'a> {
    pub(crate) value: &'a Value,
    path: Path<'a>,
    causes: &'a RefCell<Vec<Cause>>,
    budget: &'a Budget,
}

#[derive(Default)]
struct Budget {
    spent: Cell<usize>,
    /// The field whose check it ran out at.
    exhausted_at: OnceCell<String>,
}

/// The faults that `check` finds in `value`.
pub(crate) fn inspect(value: &Value, check: impl FnOnce(Field)) -> Vec<Cause> {
    let (causes, budget) = Default::default();
    check(Field { value, path: Path::Root, causes: &causes, budget: &budget });
    if let Some(field) = budget.exhausted_at.into_inner() {
        // Faults that were found meanwhile may be due to checks that were left out.
        let message = format!(
            "Forbidden: too costly to check: the object takes over {BUDGET} steps, and they ran out here"
        );
        return vec![Cause { reason: "FieldValueForbidden", field, message }];
    }
    causes.into_inner()
}

impl Deref for Field<'_> {
    type Target = Value;

    fn deref(&self) -> &Value {
        self.value
    }
}

impl Field<'_> {
    /// The field at a dotted path below this one.
    pub(crate) fn field<'b>(&'b self, path: &'b str) -> Field<'b> {
        Field { value: self.value.at(path), path: Path::Field(&self.path, path), ..*self }
    }

    /// The entry of a map.
    pub(crate) fn entry<'b>(&'b self, key: &'b str) -> Field<'b> {
        Field { value: &self.value[key], path: Path::Key(&self.path, key), ..*self }
    }

    /// Each field of an object.
    pub(crate) fn members(&self) -> impl Iterator<Item = (&str, Field<'_>)> {
        let entries = self.value.entries();
        entries.map(|(name, value)| {
            (&**name, Field { value, path: Path::Field(&self.path, name), ..*self })
        })
    }

    /// Pays for a check, and says whether there was enough left to make it.
    pub(crate) fn spend(&self, steps: usize) -> bool {
        let spent: usize = self.budget.spent.get().saturating_add(steps);
        self.budget.spent.set(spent);
        if spent > BUDGET {
            self.budget.exhausted_at.get_or_init(|| self.path.to_string());
        }
        spent <= BUDGET
    }

    pub(crate) fn path(&self) -> impl Display {
        self.path
    }

    /// The faults with such a reason that have been reported, here or elsewhere.
    pub(crate) fn faults(&self, is_such: impl Fn(&str) -> bool) -> Vec<Cause> {
        self.causes.borrow().iter().filter(|cause| is_such(cause.reason)).cloned().collect()
    }

    /// Whether `check` finds no fault here. Those that it finds are not reported.
    pub(crate) fn passes(&self, check: impl FnOnce(Field)) -> bool {
        let causes = RefCell::default();
        check(Field { causes: &causes, ..*self });
        causes.into_inner().is_empty()
    }

    /// The same place, as if it held `value`.
    pub(crate) fn holding<'b>(&'b self, value: &'b Value) -> Field<'b> {
        Field { value, ..*self }
    }

    pub(crate) fn each(&self) -> impl Iterator<Item = Field<'_>> {
        let items = self.value.items().iter().enumerate();
        items.map(|(index, value)| Field { value, path: Path::Index(&self.path, index), ..*self })
    }

    pub(crate) fn each_entry(&self) -> impl Iterator<Item = (&str, Field<'_>)> {
        let entries = self.value.entries();
        entries.map(|(key, value)| {
            (&**key, Field { value, path: Path::Key(&self.path, key), ..*self })
        })
    }

    pub(crate) fn is_set(&self) -> bool {
        !self.value.is_null() && self.value != ""
    }

    pub(crate) fn report(&self, reason: &'static str, message: impl Display) {
        let mut causes = self.causes.borrow_mut();
        if causes.len() < MAX_CAUSES {
            let field: String = match self.path {
                Path::Root => "<nil>".into(),
                path => path.to_string(),
            };
            self.spend(field.len());
            causes.push(Cause { reason, field, message: quote(&message.to_string()).to_owned() });
        }
    }

    pub(crate) fn invalid(&self, why: impl Display) {
        self.report("FieldValueInvalid", format_args!("Invalid value{}: {why}", self.quoted()));
    }

    pub(crate) fn forbidden(&self, why: impl Display) {
        self.report("FieldValueForbidden", format_args!("Forbidden: {why}"));
    }

    pub(crate) fn missing(&self, why: impl Display) {
        self.report("FieldValueRequired", format_args!("Required value: {why}"));
    }

    pub(crate) fn too_long(&self, most: usize) {
        self.report(
            "FieldValueTooLong",
            format_args!("Too long: may not be more than {most} bytes"),
        );
    }

    pub(crate) fn duplicate(&self) {
        self.report("FieldValueDuplicate", format_args!("Duplicate value{}", self.quoted()));
    }

    pub(crate) fn unsupported(&self, choices: impl Display) {
        let message =
            format_args!("Unsupported value{}: supported values: {choices}", self.quoted());
        self.report("FieldValueNotSupported", message);
    }

    /// Reports the field if it is missing, and says whether it is there.
    pub(crate) fn required(&self) -> bool {
        if !self.is_set() {
            self.report("FieldValueRequired", "Required value");
        }
        self.is_set()
    }

    pub(crate) fn must(&self, holds: bool, why: impl Display) {
        if !holds {
            self.invalid(why);
        }
    }

    /// Checks a name, if there is one.
    pub(crate) fn named(&self, rule: Name) {
        if self.is_set() {
            self.spells(self.text(), rule);
        }
    }

    /// Checks a text that is part of this field, such as a key.
    pub(crate) fn spells(&self, text: &str, rule: Name) {
        if rule.check(text).is_err() {
            let (phrase, text) =
                (name_phrase(rule, text), String::from_iter(text.chars().take(100)));
            self.report("FieldValueInvalid", format_args!("Invalid value: {text:?}: {phrase}"));
        }
    }

    pub(crate) fn within(&self, range: RangeInclusive<i64>) {
        let holds = self.as_i64().is_none_or(|number| range.contains(&number));
        self.must(holds, format_args!("must be between {} and {}", range.start(), range.end()));
    }

    pub(crate) fn not_negative(&self) {
        self.must(self.int() >= 0, "must be greater than or equal to 0");
    }

    pub(crate) fn one_of(&self, choices: &[&str]) {
        if self.is_set() && !choices.contains(&self.text()) {
            self.unsupported(format!("{choices:?}").trim_matches(['[', ']']));
        }
    }

    /// Reports each field at one of `paths` that is not what it was in `old`.
    pub(crate) fn immutable(&self, old: &Value, paths: &[&str]) {
        for path in paths {
            self.field(path).must(self.at(path) == old.at(path), "field is immutable");
        }
    }

    /// Only a short scalar is repeated to the user: a map may hold secrets, or be huge. A URL may
    /// hold a password or a token.
    pub(super) fn quoted(&self) -> String {
        let is_short =
            !(self.is_object() || self.is_array() || self.is_null()) && self.text().len() <= 100;
        let is_url = || matches!(self.path, Path::Field(_, "url")) || self.text().contains("://");
        match is_short && !(is_url() && self.text().contains(['@', '?'])) {
            true => format!(": {}", self.value),
            false => String::new(),
        }
    }
}

/// Why `text` is no such name, in the words that programs look for.
pub(super) fn name_phrase(rule: Name, text: &str) -> String {
    const ENDS: &str = "and must start and end with an alphanumeric character";
    let (subject, longest) = match rule {
        Name::Subdomain => (
            "a lowercase RFC 1123 subdomain must consist of lower case alphanumeric characters, '-' or '.'",
            253,
        ),
        Name::DnsLabel => (
            "a lowercase RFC 1123 label must consist of lower case alphanumeric characters or '-'",
            63,
        ),
        Name::ServiceName => (
            "a DNS-1035 label must consist of lower case alphanumeric characters or '-', start with an alphabetic character",
            63,
        ),
        Name::LabelValue => (
            "a valid label must be an empty string or consist of alphanumeric characters, '-', '_' or '.'",
            63,
        ),
        Name::Qualified => (
            "after an optional DNS subdomain and '/', the name part must consist of alphanumeric characters, '-', '_' or '.'",
            63,
        ),
        _ => return "may not be '.' or '..', and may not contain '/' or '%'".into(),
    };
    let name = if rule == Name::Qualified { text.rsplit('/').next().unwrap_or(text) } else { text };
    if name.len() > longest {
        format!("must be no more than {longest} characters")
    } else {
        format!("{subject}, {ENDS}")
    }
}
