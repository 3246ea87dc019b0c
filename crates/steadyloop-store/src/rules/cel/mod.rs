//! A schema's `x-kubernetes-validations`.
//!
//! The `cel` crate parses and evaluates them. It has no type checker, and counts only iterations,
//! so [`checker`] does what a real server does with a new definition, and [`meter`] makes every
//! operation pay from the write's budget.

mod checker;
mod equality;
mod estimate;
mod functions;
mod meter;
mod node;
mod special;
mod types;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, LazyLock};

use cel::common::types::CelOptional;
use cel::common::value::Val;
use cel::{Env, extensions};

use super::constraints::VISIT_COST;
use crate::model::{Program, Rule, Schema, Shape, Value, quote};
use crate::rules::Field;
use checker::Checker;
pub(super) use estimate::{MAX_REQUEST, least_size};
use meter::Failure;
use types::Type;

/// The longest expression, in bytes.
const MAX_LENGTH: usize = 16 << 10;
/// What parsing costs for each byte.
const PARSE_COST: usize = 500;
/// The library recurses for each level of an expression, and a chain such as `1+1+1` has a level for
/// each two bytes before its depth is refused. Only the pages of a stack that are used take memory.
const STACK: usize = 16 << 20;
const STACK_PER_BYTE: usize = 16 << 10;

static ENVIRONMENT: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut environment = Env::stdlib();
    let extensions = [
        extensions::network,
        extensions::sets,
        extensions::strings,
        extensions::two_var_comprehensions,
    ];
    for extension in extensions {
        environment.add_extension(extension).expect("the extensions do not clash");
    }
    Arc::new(environment)
});

/// The two expressions of a rule, with the type that each must have.
pub(super) const EXPRESSIONS: [(&str, &str); 2] =
    [("rule", "bool"), ("messageExpression", "string")];

/// Compiles one of the [`EXPRESSIONS`] of a rule on `schema`. Also gives the cost that a real
/// server would estimate for it, or less. `pay` is told the steps that this takes.
pub(super) fn compile(
    schema: &Schema,
    rule: &Value,
    (name, result): (&str, &str),
    pay: &dyn Fn(usize) -> bool,
) -> Result<(Program, f64), String> {
    let text: &str = rule[name].text();
    if text.len() > MAX_LENGTH || !pay(text.len() * PARSE_COST) {
        return Err(format!("an expression may have {MAX_LENGTH} bytes"));
    }
    let compile = || {
        let parsed = ENVIRONMENT.parser().parse(text);
        let mut expression = parsed.map_err(|failure| {
            let first = failure
                .errors
                .first()
                .map(|error| format!("{}:{}: {}", error.pos.0, error.pos.1, error.msg));
            first.unwrap_or_default()
        })?;
        let mut checker = Checker::new(schema, rule["optionalOldSelf"].is_true(), pay)?;
        let checked = checker.check(&mut expression)?;
        if !matches!(&checked.kind, Type::Named(found) if *found == result) {
            return Err(format!(
                "the expression must evaluate to a {result}, not {}",
                checked.kind
            ));
        }
        let Checker { nodes, patterns, reads_old_self, .. } = checker;
        meter::instrument(&mut expression);
        Ok((
            Program { expression, nodes, patterns: Arc::new(patterns), reads_old_self },
            checked.cost,
        ))
    };
    stacker::grow(STACK + text.len() * STACK_PER_BYTE, || contained(compile))?
}

/// No input is known to make the library panic. If one does, it fails only its own request.
fn contained<T>(work: impl FnOnce() -> T) -> Result<T, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|_| "the CEL library failed".to_owned())
}

/// What to do with the rules that read `oldSelf`.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Transitions {
    Checked,
    /// For a value that is not being written.
    Skipped,
}

/// What is known of a value from the values around it.
#[derive(Clone, Copy)]
struct Site {
    transitions: Transitions,
    is_unchanged: bool,
}

/// Evaluates the rules of `schema` and of all within it, on a value that has its types.
pub(super) fn check(schema: &Schema, field: Field, old: Option<&Value>, transitions: Transitions) {
    let site = Site { transitions, is_unchanged: false };
    stacker::maybe_grow(STACK / 2, STACK, || walk(schema, field, old, site));
}

fn walk(schema: &Schema, field: Field, old: Option<&Value>, mut site: Site) {
    if !schema.has_rules || field.is_null() || !field.spend(VISIT_COST) {
        return;
    }
    let old: Option<&Value> = old.filter(|old| !old.is_null());
    site.is_unchanged = site.is_unchanged || old == Some(field.value);
    if !schema.rules().is_empty() {
        let values =
            [Some(field.value), old].map(|value| value.map(|value| node::to_cel(value, schema)));
        schema.rules().iter().for_each(|rule| apply(rule, schema, field, &values, site));
    }
    let members = field.members().filter(|(name, _)| schema.declares(name));
    let entries = field.each_entry().filter(|(name, _)| !schema.declares(name));
    for (name, member) in members.chain(entries) {
        walk(schema.field(name), member, old.and_then(|old| old.get(name)), site);
    }
    let before = schema.old_items(old);
    field.each().for_each(|item| walk(schema.element(), item, before(item.value), site));
}

fn apply(
    rule: &Rule,
    schema: &Schema,
    field: Field,
    [new, old]: &[Option<Box<dyn Val>>; 2],
    site: Site,
) {
    let source: &Value = &rule.source;
    let programs = rule.programs.get_or_init(|| {
        let compile =
            |part| compile(schema, source, part, &|_| true).ok().map(|(program, _)| program);
        EXPRESSIONS.map(|part| source.get(part.0).and_then(|_| compile(part)))
    });
    // Only an old data folder can hold a rule that does not compile.
    let [Some(condition), wording] = programs else { return };
    let is_optional: bool = source["optionalOldSelf"].is_true();
    // A transition rule holds for every update. Any other is ratcheted.
    let applies: bool = match condition.reads_old_self {
        true => site.transitions == Transitions::Checked && (old.is_some() || is_optional),
        false => !site.is_unchanged,
    };
    if !applies || !field.spend(field.text().len()) {
        return;
    }
    let run = |program: &Program| {
        let old: Option<Box<dyn Val>> = old.clone();
        let old = if is_optional { Some(Box::new(CelOptional::from(old)) as _) } else { old };
        let variables = [("self", new.clone()), ("oldSelf", old)];
        contained(|| meter::run(program, variables, field))
            .unwrap_or_else(|why| Err(Failure::Error(why)))
    };
    let (text, message) = (source["rule"].text().trim(), source["message"].as_str().map(str::trim));
    let label: &str = message.unwrap_or(text);
    let (reason, path, why): (&str, &str, String) = match run(condition) {
        Ok(cel::Value::Bool(true)) => return,
        Ok(_) => {
            let worded: Option<String> = match wording.as_ref().map(run) {
                Some(Ok(cel::Value::String(worded))) => Some(worded.trim().to_owned()),
                _ => None,
            };
            let worded = worded.filter(|worded| !worded.is_empty() && !worded.contains('\n'));
            let why = worded
                .or(message.map(String::from))
                .unwrap_or_else(|| format!("failed rule: {text}"));
            (source["reason"].text(), source["fieldPath"].text(), why)
        }
        Err(Failure::TooCostly) => ("", "", format!("call cost exceeds limit for rule: {label}")),
        Err(Failure::Error(why)) => ("", "", format!("{} evaluating rule: {label}", quote(&why))),
    };
    let steps: Vec<Step> = follow(schema, path).map(|(steps, _)| steps).unwrap_or_default();
    // A real server shows the type in place of the value.
    report(field, &steps, &schema.type_name().into(), reason, &why);
}

fn report(field: Field, steps: &[Step], shown: &Value, reason: &str, why: &str) {
    match (steps, reason) {
        ([Step::Field(name), rest @ ..], _) => report(field.field(name), rest, shown, reason, why),
        ([Step::Key(key), rest @ ..], _) => report(field.entry(key), rest, shown, reason, why),
        ([], "FieldValueForbidden") => field.forbidden(why),
        ([], "FieldValueRequired") => field.missing(why),
        ([], "FieldValueDuplicate") => field.holding(shown).duplicate(),
        ([], _) => field.holding(shown).invalid(why),
    }
}

pub(super) enum Step {
    Field(String),
    Key(String),
}

/// The steps of a path such as `.spec['a.b']`, and the schema that they lead to, if `schema` has them.
pub(super) fn follow<'a>(
    mut schema: &'a Schema,
    mut path: &str,
) -> Option<(Vec<Step>, &'a Schema)> {
    let mut steps: Vec<Step> = Vec::new();
    while !path.is_empty() {
        let (name, rest): (&str, &str) = match path.strip_prefix("['") {
            Some(quoted) => quoted.split_once("']")?,
            None => {
                let rest: &str = path.strip_prefix('.')?;
                rest.split_at(rest.find(['.', '[']).unwrap_or(rest.len()))
            }
        };
        let name: String = name.replace("\\'", "'");
        let is_map: bool = schema.shape == Shape::Object && schema.element.is_some();
        let step = if schema.declares(&name) {
            Step::Field
        } else {
            is_map.then_some(Step::Key as fn(_) -> _)?
        };
        (schema, path) = (schema.field(&name), rest);
        steps.push(step(name));
    }
    Some((steps, schema))
}
