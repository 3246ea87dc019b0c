//! Makes an expression pay for what it does, before it does it.
//!
//! Each operand is wrapped in a call that charges for its size, which covers every operation that
//! takes time and memory in proportion. The others go through [`functions`], which charges more.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};
use cel::common::types::{CelBytes, CelMap, CelOptional, CelString};
use cel::common::value::{CowVal, Val};
use cel::{Context, ExecutionError, FunctionContext, IdedExpr};

use super::node::Node;
use super::special::Special;
use super::{ENVIRONMENT, functions};
use crate::model::{Pattern, Program, Value};
use crate::rules::Field;

/// The most steps of one evaluation, which also bounds its memory to about as many bytes.
const MAX_STEPS: usize = 100_000_000;
/// What a value costs, besides the bytes of a string.
pub(super) const VALUE_COST: usize = 40;

/// Charges for a value with all that is in it.
const READ: &str = "@read";
/// Charges for a value that is only copied or looked into, which for a [`Node`] is cheap.
const HOLD: &str = "@hold";
/// Calls one of [`functions`], whose name comes first.
const CALL: &str = "@call";

type Outcome<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;
type Function =
    Box<dyn for<'b, 'v> Fn(&mut FunctionContext<'b, 'v>) -> Outcome<'b, 'v> + Send + Sync>;

pub(super) enum Failure {
    TooCostly,
    Error(String),
}

pub(super) struct Meter {
    spent: AtomicUsize,
    pub(super) patterns: Arc<BTreeMap<String, Pattern>>,
}

impl Meter {
    pub(super) fn pay(&self, steps: usize) -> Result<(), ExecutionError> {
        let spent: usize = self.spent.load(Relaxed).saturating_add(steps);
        self.spent.store(spent, Relaxed);
        // `||` and `&&` do not absorb this error.
        if spent > MAX_STEPS { Err(ExecutionError::Interrupted) } else { Ok(()) }
    }
}

/// Evaluates `program`, and charges its cost to the write that `field` is part of.
pub(super) fn run(
    program: &Program,
    variables: [(&str, Option<Box<dyn Val>>); 2],
    field: Field,
) -> Result<cel::Value, Failure> {
    // What is not charged for by itself, such as `&&`, is charged for at the start and in each iteration.
    let round: usize = VALUE_COST + 4 * program.nodes;
    if !field.spend(10 * VALUE_COST + round) {
        return Err(Failure::TooCostly);
    }
    let meter =
        Arc::new(Meter { spent: AtomicUsize::new(0), patterns: Arc::clone(&program.patterns) });
    let is_exhausted = || meter.pay(round).is_err();
    let mut context = Context::with_env(Arc::clone(&ENVIRONMENT));
    context.set_interrupt(&is_exhausted);
    for name in [READ, HOLD, CALL] {
        let meter: Arc<Meter> = Arc::clone(&meter);
        let function: Function = Box::new(move |call| {
            let first: CowVal = call.args.remove(0);
            if name == CALL {
                let name: &str = first.downcast_ref::<CelString>().map_or("", CelString::inner);
                return functions::call(name, std::mem::take(&mut call.args), call.ptx, &meter);
            }
            meter.pay(weight(&*first, name == READ)).map(|()| first)
        });
        context.add_function(name, function).expect("no function of the library has this name");
    }
    for (name, value) in variables {
        value.into_iter().for_each(|value| context.add_variable_as_val(name, value));
    }
    let result = context.resolve(&program.expression);
    field.spend(meter.spent.load(Relaxed).min(MAX_STEPS));
    result.map_err(|error| match error {
        _ if meter.pay(0).is_err() => Failure::TooCostly,
        ExecutionError::NoSuchKey(key) => Failure::Error(format!("no such key: {key}")),
        other => Failure::Error(other.to_string()),
    })
}

/// What it costs to go through a value once.
pub(super) fn weight(value: &dyn Val, enters_nodes: bool) -> usize {
    let within: usize = if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len()
    } else if let Some(bytes) = value.downcast_ref::<CelBytes>() {
        bytes.inner().len()
    } else if let Some(node) = value.downcast_ref::<Node>() {
        if enters_nodes { tree_weight(node.value()) } else { 0 }
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, |inner| weight(inner, enters_nodes))
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner()
            .iter()
            .map(|(key, value)| weight(key.inner(), false) + weight(&**value, enters_nodes))
            .sum()
    } else if let Some(special) = value.downcast_ref::<Special>() {
        special.weight()
    } else {
        functions::items(value).map(|item| weight(item, enters_nodes)).sum()
    };
    VALUE_COST + within
}

fn tree_weight(value: &Value) -> usize {
    let items = value.items().iter().map(tree_weight);
    let fields = value.entries().map(|(name, field)| name.len() + tree_weight(field));
    VALUE_COST + value.text().len() + items.chain(fields).sum::<usize>()
}

fn call_of(name: &str, args: Vec<IdedExpr>) -> Expr {
    Expr::Call(CallExpr { func_name: name.into(), target: None, args })
}

/// Instruments an operand, and wraps it in `charge`.
fn charged(operand: &mut IdedExpr, charge: &str) {
    instrument(operand);
    match &operand.expr {
        // The library builds a macro's result in place only while it recognizes this.
        Expr::Ident(name) if name == "@result" => {}
        Expr::Literal(literal)
            if !matches!(literal, LiteralValue::String(_) | LiteralValue::Bytes(_)) => {}
        _ => operand.expr = call_of(charge, vec![std::mem::take(operand)]),
    }
}

/// Rewrites an expression that has been checked.
pub(super) fn instrument(expression: &mut IdedExpr) {
    match &mut expression.expr {
        Expr::Select(select) if matches!(select.operand.expr, Expr::Ident(_) | Expr::Select(_)) => {
            instrument(&mut select.operand);
        }
        Expr::Select(select) => charged(&mut select.operand, HOLD),
        Expr::List(list) => list.elements.iter_mut().for_each(|item| charged(item, HOLD)),
        Expr::Map(map) => {
            for entry in &mut map.entries {
                if let EntryExpr::MapEntry(entry) = &mut entry.expr {
                    charged(&mut entry.key, READ);
                    charged(&mut entry.value, HOLD);
                }
            }
        }
        Expr::Comprehension(comprehension) => {
            charged(&mut comprehension.iter_range, HOLD);
            charged(&mut comprehension.accu_init, HOLD);
            instrument(&mut comprehension.loop_cond);
            instrument(&mut comprehension.loop_step);
            charged(&mut comprehension.result, HOLD);
        }
        Expr::Call(call) => {
            if let Some(replacement) = instrument_call(call) {
                expression.expr = replacement;
            }
        }
        Expr::Ident(_) | Expr::Literal(_) | Expr::Struct(_) | Expr::Unspecified => {}
    }
}

fn instrument_call(call: &mut CallExpr) -> Option<Expr> {
    let CallExpr { func_name: name, target, args } = call;
    let accumulates: bool = matches!(args.first(), Some(IdedExpr { expr: Expr::Ident(first), .. }) if first == "@result");
    let is_method: bool = target.is_some();
    for (index, operand) in target.as_deref_mut().into_iter().chain(args.iter_mut()).enumerate() {
        match &**name {
            operators::LOGICAL_AND | operators::LOGICAL_OR | operators::CONDITIONAL => {
                instrument(operand)
            }
            operators::ADD if accumulates => instrument(operand),
            operators::INDEX | operators::OPT_INDEX if index > 0 => charged(operand, READ),
            operators::INDEX | operators::OPT_INDEX => charged(operand, HOLD),
            operators::OPT_SELECT | operators::IN => charged(operand, HOLD),
            "size" | "hasValue" | "value" | "or" | "orValue" | "type" | "dyn" => {
                charged(operand, HOLD)
            }
            _ => charged(operand, READ),
        }
    }
    if accumulates || !functions::handles(name) {
        return None;
    }
    let name: String = format!("{}{name}", if is_method { "." } else { "" });
    let name = IdedExpr { id: 0, expr: Expr::Literal(LiteralValue::String(name.into())) };
    let operands =
        [name].into_iter().chain(target.take().map(|target| *target)).chain(args.drain(..));
    Some(call_of(CALL, operands.collect()))
}
