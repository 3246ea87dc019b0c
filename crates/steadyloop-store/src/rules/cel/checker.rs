//! Type checking, which refuses in a definition what could only fail on its objects.

use std::collections::BTreeMap;

use cel::IdedExpr;
use cel::common::ast::{CallExpr, ComprehensionExpr, EntryExpr, Expr, LiteralValue, operators};

use super::estimate::{self, Extent};
use super::types::{FUNCTIONS, Type, listed, unescape};
use crate::model::{Pattern, Schema, Syntax};

/// Evaluating an expression, and dropping it, take stack for each level.
const MAX_DEPTH: usize = 128;
/// A short expression can double a type again and again.
const MAX_TYPE_SIZE: usize = 256;
const TYPE_NAMES: &str = "bool bytes double int list map null_type optional_type string type uint";

type Result<T> = std::result::Result<T, String>;

/// What is known of an expression.
#[derive(Clone)]
pub(super) struct Checked<'a> {
    pub(super) kind: Type<'a>,
    pub(super) extent: Extent<'a>,
    /// In a real server's units.
    pub(super) cost: f64,
}

pub(super) struct Checker<'a> {
    /// The variables in scope, innermost last.
    scope: Vec<(String, Checked<'a>)>,
    depth: usize,
    /// Whether this is within the arguments of `format`, whose list may mix types.
    may_mix: bool,
    pay: &'a dyn Fn(usize) -> bool,
    pub(super) nodes: usize,
    pub(super) patterns: BTreeMap<String, Pattern>,
    pub(super) reads_old_self: bool,
}

impl<'a> Checked<'a> {
    fn new(kind: Type<'a>, cost: f64) -> Self {
        Self { kind, extent: Extent::UNKNOWN, cost }
    }
}

impl<'a> Checker<'a> {
    pub(super) fn new(
        schema: &'a Schema,
        has_optional_old: bool,
        pay: &'a dyn Fn(usize) -> bool,
    ) -> Result<Self> {
        let kind = Type::of(schema).ok_or("a rule needs a schema with a type")?;
        let new = Checked { kind, extent: Extent::of(schema), cost: 1.0 };
        let old = match has_optional_old {
            true => Checked::new(new.kind.clone().within("optional"), 1.0),
            false => new.clone(),
        };
        let scope = vec![("oldSelf".into(), old), ("self".into(), new)];
        let patterns = BTreeMap::new();
        Ok(Self { scope, depth: 0, may_mix: false, pay, nodes: 0, patterns, reads_old_self: false })
    }

    /// Also makes each call such as `sets.contains(..)` a call of one name, with no receiver.
    pub(super) fn check(&mut self, expression: &mut IdedExpr) -> Result<Checked<'a>> {
        self.nodes += 1;
        self.depth += 1;
        if self.depth > MAX_DEPTH {
            return Err(format!("an expression may be nested {MAX_DEPTH} deep"));
        }
        let checked: Checked = match &mut expression.expr {
            Expr::Literal(literal) => literal_of(literal),
            Expr::Ident(name) => self.variable(name)?,
            Expr::Select(select) if is_type_name(&select.operand, &select.field) => {
                Checked::new(Type::Named("type"), 1.0)
            }
            Expr::Select(select) => {
                let operand = self.check(&mut select.operand)?;
                let field = field_of(&operand, &select.field)?;
                if select.test { Checked::new(Type::Named("bool"), operand.cost) } else { field }
            }
            Expr::Call(call) => self.call(call)?,
            Expr::List(list) => {
                let is_optional = |index| list.optional_indices.contains(&index);
                let items = list.elements.iter_mut().enumerate();
                let mut items =
                    self.aggregate(items.map(|(index, item)| (item, is_optional(index))))?;
                items.kind = items.kind.within("list");
                Checked { cost: items.cost + 10.0, ..items }
            }
            Expr::Map(map) => {
                let (keys, values): (Vec<_>, Vec<_>) = (map.entries.iter_mut())
                    .filter_map(|entry| match &mut entry.expr {
                        EntryExpr::MapEntry(entry) => {
                            Some(((&mut entry.key, false), (&mut entry.value, entry.optional)))
                        }
                        EntryExpr::StructField(_) => None,
                    })
                    .unzip();
                let (keys, values) = (self.aggregate(keys)?, self.aggregate(values)?);
                let kind = Type::Generic("map", vec![keys.kind, values.kind]);
                Checked { kind, cost: keys.cost + values.cost + 30.0, ..keys }
            }
            Expr::Comprehension(comprehension) => self.comprehension(comprehension)?,
            Expr::Struct(_) | Expr::Unspecified => {
                return Err("a rule cannot make an object".into());
            }
        };
        self.depth -= 1;
        if checked.kind.size() > MAX_TYPE_SIZE {
            return Err("a type is nested too deep".into());
        }
        Ok(checked)
    }

    fn variable(&mut self, name: &str) -> Result<Checked<'a>> {
        match self.scope.iter().rposition(|(each, _)| each == name) {
            Some(index) => {
                self.reads_old_self |= index == 0;
                Ok(Checked { cost: 1.0, ..self.scope[index].1.clone() })
            }
            None if TYPE_NAMES.split(' ').any(|each| each == name) => {
                Ok(Checked::new(Type::Named("type"), 1.0))
            }
            None => Err(format!("undeclared reference to '{name}'")),
        }
    }

    /// The one type of a literal's items, keys or values, each of which may be marked optional.
    fn aggregate<'e>(
        &mut self,
        parts: impl IntoIterator<Item = (&'e mut IdedExpr, bool)>,
    ) -> Result<Checked<'a>> {
        let mut all = Checked { kind: Type::Parameter(0), extent: Extent::exactly(0), cost: 0.0 };
        for (part, is_optional) in parts {
            let Checked { kind, cost, .. } = self.check(part)?;
            let kind: Type = match kind {
                Type::Generic("optional", mut inner) if is_optional => inner.remove(0),
                kind if is_optional && !matches!(kind, Type::Dyn) => {
                    return Err(format!("expected an optional, not {kind}"));
                }
                kind => kind,
            };
            let is_mixed: bool = !matches!(all.kind, Type::Parameter(_))
                && matches!(all.kind, Type::Dyn) != matches!(kind, Type::Dyn);
            let joined =
                all.kind.join(&kind).filter(|_| !is_mixed).or(self.may_mix.then_some(Type::Dyn));
            all.kind =
                joined.ok_or_else(|| format!("expected type '{}' but found '{kind}'", all.kind))?;
            all.cost += cost;
            all.extent.size += 1.0;
        }
        Ok(all)
    }

    fn call(&mut self, call: &mut CallExpr) -> Result<Checked<'a>> {
        if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr)
            && let qualified = format!("{namespace}.{}", call.func_name)
            && FUNCTIONS.contains_key(&*qualified)
        {
            (call.func_name, call.target) = (qualified, None);
        }
        let name: String =
            format!("{}{}", if call.target.is_some() { "." } else { "" }, call.func_name);
        let may_mix: bool = self.may_mix;
        self.may_mix |= name == ".format";
        let operands = call.target.as_deref_mut().into_iter().chain(&mut call.args);
        let operands: Vec<Checked> =
            operands.map(|operand| self.check(operand)).collect::<Result<_>>()?;
        self.may_mix = may_mix;

        let literal = |index: usize| match &call.args.get(index)?.expr {
            Expr::Literal(LiteralValue::String(text)) => Some(text.inner()),
            _ => None,
        };
        if let (operators::OPT_SELECT, Some(field)) = (&*name, literal(1)) {
            let field: Checked = field_of(&operands[0], field)?;
            let is_optional: bool = operands[0].kind.is("optional");
            return Ok(Checked::new(
                if is_optional { field.kind } else { field.kind.within("optional") },
                field.cost,
            ));
        }
        let kind: Type = result_of(&name, &operands)?;
        match (&*name, literal(usize::from(name == "matches"))) {
            (".matches" | "matches" | ".find" | ".findAll", Some(pattern)) => {
                let syntax = Syntax::read(pattern, self.pay).and_then(Syntax::portable);
                syntax.map_err(|why| format!("invalid matches argument: {why}"))?;
                self.patterns.insert(pattern.to_owned(), Pattern::new(pattern));
            }
            ("duration" | "timestamp", Some(text))
                if super::node::convert(&name, text).is_none() =>
            {
                return Err(format!("invalid {name} argument"));
            }
            _ => {}
        }
        let (cost, extent) = estimate::call(&name, &operands, kind.is("string"));
        Ok(Checked { kind, extent, cost })
    }

    fn comprehension(&mut self, comprehension: &mut ComprehensionExpr) -> Result<Checked<'a>> {
        let range: Checked = self.check(&mut comprehension.iter_range)?;
        let start: Checked = self.check(&mut comprehension.accu_init)?;
        let element = |kind: &Type<'a>| Checked {
            kind: kind.clone(),
            extent: range.extent.element(),
            cost: 0.0,
        };
        let (key, value): (Checked, Checked) = match &range.kind {
            Type::Generic("list", item) => {
                (Checked::new(Type::Named("int"), 0.0), element(&item[0]))
            }
            Type::Generic("map", parts) => {
                (Checked::new(parts[0].clone(), 0.0), element(&parts[1]))
            }
            Type::Dyn | Type::Parameter(_) => (element(&Type::Dyn), element(&Type::Dyn)),
            other => {
                return Err(format!(
                    "expression of type '{other}' cannot be range of a comprehension"
                ));
            }
        };
        let outer: usize = self.scope.len();
        self.scope.push((comprehension.accu_var.clone(), start.clone()));
        let first = if comprehension.iter_var2.is_none() && range.kind.is("list") {
            value.clone()
        } else {
            key
        };
        self.scope.push((comprehension.iter_var.clone(), first));
        self.scope.extend(comprehension.iter_var2.clone().map(|name| (name, value)));
        let condition: Checked = self.check(&mut comprehension.loop_cond)?;
        let step: Checked = self.check(&mut comprehension.loop_step)?;
        self.scope.truncate(outer + 1);
        self.scope[outer].1.kind = step.kind;
        let result: Checked = self.check(&mut comprehension.result)?;
        self.scope.truncate(outer);
        let cost: f64 = range.cost
            + start.cost
            + result.cost
            + range.extent.size * (condition.cost + step.cost);
        let collects: bool = start.kind.is("list") && comprehension.accu_var.starts_with('@');
        let size: f64 = if collects { range.extent.size } else { Extent::UNKNOWN.size };
        Ok(Checked { kind: result.kind, extent: Extent { size, ..Extent::UNKNOWN }, cost })
    }
}

fn literal_of<'a>(literal: &LiteralValue) -> Checked<'a> {
    let (name, size): (&str, usize) = match literal {
        LiteralValue::Boolean(_) => ("bool", 1),
        LiteralValue::Bytes(bytes) => ("bytes", bytes.inner().len()),
        LiteralValue::Double(_) => ("double", 1),
        LiteralValue::Int(_) => ("int", 1),
        LiteralValue::Null => ("null", 1),
        LiteralValue::String(text) => ("string", text.inner().chars().count()),
        LiteralValue::UInt(_) => ("uint", 1),
    };
    Checked { kind: Type::Named(name), extent: Extent::exactly(size), cost: 0.0 }
}

/// Whether this spells `google.protobuf.Duration` or `google.protobuf.Timestamp`.
fn is_type_name(operand: &IdedExpr, field: &str) -> bool {
    let Expr::Select(package) = &operand.expr else { return false };
    matches!(field, "Duration" | "Timestamp")
        && package.field == "protobuf"
        && matches!(&package.operand.expr, Expr::Ident(root) if root == "google")
}

fn field_of<'a>(operand: &Checked<'a>, name: &str) -> Result<Checked<'a>> {
    let undefined = || format!("undefined field '{name}'");
    let (kind, extent): (Type, Extent) = match &operand.kind {
        Type::Object(schema) if schema.is_resource && name == "metadata" => {
            (Type::Metadata, Extent::UNKNOWN)
        }
        Type::Object(schema) => {
            let property: &Schema =
                schema.properties.get(&*unescape(name)).ok_or_else(undefined)?;
            (Type::of(property).ok_or_else(undefined)?, Extent::of(property))
        }
        Type::Metadata if matches!(name, "name" | "generateName") => {
            (Type::Named("string"), Extent::UNKNOWN)
        }
        Type::Metadata => return Err(undefined()),
        Type::Generic("map", parts) => (parts[1].clone(), operand.extent.element()),
        Type::Generic("optional", inner) => {
            let inner = Checked::new(inner[0].clone(), 0.0);
            (field_of(&inner, name)?.kind.within("optional"), Extent::UNKNOWN)
        }
        Type::Dyn | Type::Parameter(_) => return Ok(Checked::new(Type::Dyn, operand.cost)),
        other => return Err(format!("type '{other}' does not support field selection")),
    };
    Ok(Checked { kind, extent, cost: operand.cost + 1.0 })
}

/// The result of the overloads that fit, or `dyn` if they disagree.
fn result_of<'a>(name: &str, operands: &[Checked<'a>]) -> Result<Type<'a>> {
    let plain: &str = name.trim_start_matches('.');
    let overloads =
        FUNCTIONS.get(name).ok_or_else(|| format!("undeclared reference to '{plain}'"))?;
    let results = overloads.iter().filter_map(|overload| {
        let (result, parameters): (&Type<'a>, &[Type<'a>]) = overload.split_last()?;
        let mut bindings = [None, None];
        let mut pairs = parameters.iter().zip(operands);
        let fits: bool = parameters.len() == operands.len()
            && pairs.all(|(parameter, operand)| parameter.takes(&operand.kind, &mut bindings));
        fits.then(|| result.bound(&bindings))
    });
    results.reduce(|one, other| one.join(&other).unwrap_or(Type::Dyn)).ok_or_else(|| {
        let given: String = listed(operands.iter().map(|operand| &operand.kind));
        format!("found no matching overload for '{plain}' applied to '({given})'")
    })
}
