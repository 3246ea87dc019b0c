//! Kubernetes' own functions, and the charges for those of the library that take more than one pass.

use std::cmp::Ordering;

use cel::common::ast::{CallExpr, Expr};
use cel::common::types::{CelBool, CelInt, CelList, CelOptional, CelString, Kind};
use cel::common::value::{CowVal, Val};
use cel::{Context, ExecutionError, IdedExpr};

use super::equality::equal;
use super::meter::{Meter, VALUE_COST, weight};
use super::node::Node;
use super::special::Special;
use super::types::FUNCTIONS;
use crate::model::{Matcher, Syntax};
use crate::rules::formats::Url;

const HANDLED: &str = "_==_ _!=_ _+_ @in matches find findAll indexOf lastIndexOf isSorted sum min max first \
    last unwrapOpt optional.unwrap replace split join format url isURL \
    getScheme getHost getHostname getPort getEscapedPath getQuery quantity isQuantity sign isInteger \
    asInteger asApproximateFloat add sub isGreaterThan isLessThan compareTo semver isSemver major minor \
    patch validate";

pub(super) type Result<T> = std::result::Result<T, ExecutionError>;
pub(super) type Boxed<'v> = Box<dyn Val + 'v>;

pub(super) fn handles(name: &str) -> bool {
    name.starts_with("sets.")
        || name.starts_with("format.")
        || HANDLED.split(' ').any(|each| each == name)
}

/// The operands have been paid for once. A method's `name` starts with a dot.
pub(super) fn call<'b, 'v>(
    name: &str,
    operands: Vec<CowVal<'b, 'v>>,
    context: &Context<'_, 'v>,
    meter: &Meter,
) -> Result<CowVal<'b, 'v>> {
    let given: Vec<&(dyn Val + 'v)> = operands.iter().map(|operand| &**operand).collect();
    let plain: &str = name.trim_start_matches('.');
    let own: Option<Boxed> = match given.first().and_then(|first| first.downcast_ref::<Special>()) {
        _ if matches!(name, "_==_" | "_!=_") => {
            Some(truth(equal(given[0], given[1]) == (name == "_==_")))
        }
        Some(special) => special.method(plain, given.get(1).copied(), meter)?,
        None if name == "@in" && is_list(given[1]) => {
            let count: usize = items(given[1]).count();
            meter.pay(
                weight(given[1], true).saturating_add(count.saturating_mul(weight(given[0], true))),
            )?;
            Some(truth(items(given[1]).any(|item| equal(given[0], item))))
        }
        None if given.first().is_some_and(|first| is_list(*first)) => {
            on_list(plain, &given, meter)?
        }
        None => on_text(plain, &given, meter)?,
    };
    if let Some(result) = own {
        return Ok(CowVal::Owned(result));
    }
    let size = |index: usize| given.get(index).map_or(0, |operand| weight(*operand, true));
    let count = |index: usize| given.get(index).map_or(0, |operand| items(*operand).count());
    meter.pay(match plain {
        "replace" => size(0).saturating_mul(size(2) - VALUE_COST.min(size(2))),
        "indexOf" | "lastIndexOf" => size(0).saturating_mul(size(1)),
        "split" => size(0).saturating_mul(VALUE_COST),
        "format" => (size(0) + size(1)).saturating_mul(10) + count(1) * 500,
        "join" => count(0).saturating_mul(size(1)),
        _ if name.starts_with("sets.") => {
            count(0).saturating_mul(size(1)).saturating_add(count(1).saturating_mul(size(0)))
        }
        _ => 0,
    })?;
    pass_on(name, operands, context).map(CowVal::Owned)
}

/// Makes the library call its own function.
fn pass_on<'v>(
    name: &str,
    operands: Vec<CowVal<'_, 'v>>,
    context: &Context<'_, 'v>,
) -> Result<Boxed<'v>> {
    let mut scope = context.new_inner_scope();
    let mut args: Vec<IdedExpr> = Vec::new();
    for (index, operand) in operands.into_iter().enumerate() {
        scope.add_variable_as_val(format!("@{index}"), operand.into_owned());
        args.push(IdedExpr { id: 0, expr: Expr::Ident(format!("@{index}")) });
    }
    let target = name.starts_with('.').then(|| Box::new(args.remove(0)));
    let call = CallExpr { func_name: name.trim_start_matches('.').into(), target, args };
    let call = IdedExpr { id: 0, expr: Expr::Call(call) };
    cel::Value::resolve_val(&call, &scope).map(CowVal::into_owned)
}

pub(super) fn truth<'v>(truth: bool) -> Boxed<'v> {
    Box::new(CelBool::from(truth))
}

pub(super) fn integer<'v>(integer: i64) -> Boxed<'v> {
    Box::new(CelInt::from(integer))
}

pub(super) fn string<'v>(text: &str) -> Boxed<'v> {
    Box::new(CelString::from(text.to_owned()))
}

pub(super) fn list<'v>(items: impl IntoIterator<Item = Boxed<'v>>) -> Boxed<'v> {
    Box::new(CelList::from(Vec::from_iter(items)))
}

pub(super) fn optional(value: Option<Boxed<'_>>) -> Boxed<'_> {
    Box::new(CelOptional::from(value))
}

fn is_list(value: &dyn Val) -> bool {
    value.get_type().kind() == Kind::List
}

/// The items of a list, or the keys of a map.
pub(super) fn items<'b, 'v>(value: &'b (dyn Val + 'v)) -> impl Iterator<Item = &'b (dyn Val + 'v)> {
    let mut items = value.as_iterable().map(|iterable| iterable.iter());
    std::iter::from_fn(move || items.as_mut()?.next())
}

fn compare(left: &dyn Val, right: &dyn Val) -> Result<Ordering> {
    left.as_comparer().ok_or_else(|| failure("the items cannot be compared"))?.compare(right)
}

pub(super) fn failure(why: &str) -> ExecutionError {
    ExecutionError::function_error("", why)
}

fn on_list<'v>(name: &str, given: &[&(dyn Val + 'v)], meter: &Meter) -> Result<Option<Boxed<'v>>> {
    let all: Vec<&(dyn Val + 'v)> = items(given[0]).collect();
    let copy = |item: &(dyn Val + 'v)| item.clone_as_boxed();
    Ok(Some(match (name, given.get(1)) {
        ("_+_", Some(other)) if is_list(*other) => {
            // Adding to a set or a keyed list gives a union.
            let is_union: bool = given[0].downcast_ref::<Node>().is_some_and(Node::is_unordered);
            let known: &[&(dyn Val + 'v)] = if is_union { &all } else { &[] };
            meter.pay(known.len().saturating_mul(weight(*other, true)))?;
            let added = items(*other).filter(|item| !known.iter().any(|each| equal(*item, *each)));
            list(all.iter().copied().chain(added).map(copy))
        }
        ("indexOf" | "lastIndexOf", Some(wanted)) => {
            meter.pay(all.len().saturating_mul(weight(*wanted, true)))?;
            let is_wanted = |item: &&(dyn Val + 'v)| equal(*item, *wanted);
            let found = if name == "indexOf" {
                all.iter().position(is_wanted)
            } else {
                all.iter().rposition(is_wanted)
            };
            integer(found.map_or(-1, |index| index as i64))
        }
        ("isSorted", _) => {
            let order = all.windows(2).map(|pair| compare(pair[0], pair[1]));
            truth(order.collect::<Result<Vec<_>>>()?.into_iter().all(Ordering::is_le))
        }
        ("min" | "max", _) => {
            let better = if name == "min" { Ordering::Less } else { Ordering::Greater };
            let mut best = *all.first().ok_or_else(|| failure("the list is empty"))?;
            for item in all {
                best = if compare(item, best)? == better { item } else { best };
            }
            copy(best)
        }
        ("sum", _) => {
            let mut sum: Boxed = all.first().map_or_else(|| integer(0), |first| copy(*first));
            for item in all.into_iter().skip(1) {
                let is_number = matches!(
                    sum.get_type().kind(),
                    Kind::Int | Kind::UInt | Kind::Double | Kind::Duration
                );
                let adder = sum.as_adder().filter(|_| is_number);
                sum = adder
                    .ok_or_else(|| failure("the items cannot be added"))?
                    .add(item)?
                    .into_owned();
            }
            sum
        }
        ("first", _) => optional(all.first().copied().map(copy)),
        ("last", _) => optional(all.last().copied().map(copy)),
        ("unwrapOpt" | "optional.unwrap", _) => list(
            all.into_iter()
                .filter_map(|item| item.downcast_ref::<CelOptional>()?.option())
                .map(copy),
        ),
        _ => return Ok(None),
    }))
}

/// The functions whose first operand is a string or absent.
fn on_text<'v>(name: &str, given: &[&(dyn Val + 'v)], meter: &Meter) -> Result<Option<Boxed<'v>>> {
    let text = |index: usize| Some(given.get(index)?.downcast_ref::<CelString>()?.inner());
    let number = |index: usize| Some(*given.get(index)?.downcast_ref::<CelInt>()?.inner());
    let format = |name: &str| Box::new(Special::Format(name.into())) as Boxed;
    let parsed: Option<Special> = match (name, text(0), text(1)) {
        ("matches" | "find" | "findAll", Some(text), Some(pattern)) => {
            let known: Option<&Matcher> =
                meter.patterns.get(pattern).and_then(|pattern| pattern.matcher());
            let compile =
                || Syntax::read(pattern, &|steps| meter.pay(steps).is_ok())?.portable()?.compile();
            let found = match known {
                Some(matcher) => search(name, matcher, text, number(2), meter),
                None => {
                    search(name, &compile().map_err(|why| failure(&why))?, text, number(2), meter)
                }
            };
            return found.map(Some);
        }
        ("format.named", Some(name), _) => {
            let is_known: bool =
                name != "named" && FUNCTIONS.contains_key(&*format!("format.{name}"));
            return Ok(Some(optional(is_known.then(|| format(name)))));
        }
        ("url" | "isURL", Some(text), _) => Url::parse(text).map(|_| Special::Url(text.into())),
        ("quantity" | "isQuantity", Some(text), _) => text.parse().ok().map(Special::Quantity),
        ("semver" | "isSemver", Some(text), _) => {
            let is_lenient: bool =
                given.get(1).is_some_and(|flag| flag.equals(&CelBool::from(true)));
            if is_lenient { normalize_version(text).parse() } else { text.parse() }
                .ok()
                .map(Special::Version)
        }
        _ => return Ok(name.strip_prefix("format.").map(format)),
    };
    if name.starts_with("is") {
        return Ok(Some(truth(parsed.is_some())));
    }
    Ok(Some(Box::new(parsed.ok_or_else(|| failure(&format!("the string is not a valid {name}")))?)))
}

fn search<'v>(
    name: &str,
    matcher: &Matcher,
    text: &str,
    most: Option<i64>,
    meter: &Meter,
) -> Result<Boxed<'v>> {
    meter.pay(matcher.cost(text))?;
    if name == "matches" {
        return Ok(truth(matcher.is_match(text)));
    }
    let most: usize = if name == "find" {
        1
    } else {
        most.and_then(|most| most.try_into().ok()).unwrap_or(usize::MAX)
    };
    let mut found: Vec<Boxed> = Vec::new();
    matcher.find_each(text, |each| {
        found.push(string(each));
        found.len() < most && meter.pay(matcher.cost(text)).is_ok()
    });
    meter.pay(0)?;
    found.truncate(most);
    Ok(if name == "find" { found.pop().unwrap_or_else(|| string("")) } else { list(found) })
}

/// Drops a `v` and leading zeroes, and fills in a missing minor or patch number.
fn normalize_version(text: &str) -> String {
    let text: &str = text.strip_prefix('v').unwrap_or(text);
    let (numbers, rest) = text.split_at(text.find(['-', '+']).unwrap_or(text.len()));
    let mut numbers: Vec<String> = (numbers.splitn(3, '.'))
        .map(|number| {
            number.parse::<u64>().map_or_else(|_| number.to_owned(), |number| number.to_string())
        })
        .collect();
    if rest.is_empty() {
        numbers.resize(3, "0".into());
    }
    numbers.join(".") + rest
}
