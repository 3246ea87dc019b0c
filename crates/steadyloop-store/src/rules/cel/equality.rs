//! `==`, for the values of an object and those that a rule makes alike.

use std::collections::BTreeMap;

use cel::common::types::{CelOptional, CelString, Kind};
use cel::common::value::{CowVal, Val};

use super::functions::items;
use super::node::Node;

/// A longer set is compared in order with a list that a rule has made, since that takes one pass.
const MAX_UNORDERED: i64 = 32;

/// Unlike the library's, it compares a [`Node`] with a literal, and a set in any order.
pub(super) fn equal(left: &dyn Val, right: &dyn Val) -> bool {
    let [ours, theirs] = [left.downcast_ref::<Node>(), right.downcast_ref::<Node>()];
    let size = |value: &dyn Val| value.as_sizer().map(|sizer| *sizer.size().inner());
    match (left.get_type().kind(), right.get_type().kind()) {
        (Kind::List, Kind::List) | (Kind::Map, Kind::Map) if size(left) != size(right) => false,
        (Kind::List, Kind::List) => match (ours.filter(|node| node.is_unordered()), theirs) {
            (Some(ours), Some(theirs)) => {
                let by_identity: BTreeMap<_, _> =
                    theirs.identities(ours).zip(items(right)).collect();
                let mut pairs = ours.identities(ours).zip(items(left));
                pairs.all(|(identity, item)| {
                    by_identity.get(&identity).is_some_and(|other| equal(item, *other))
                })
            }
            (Some(_), None) if size(left) <= Some(MAX_UNORDERED) => {
                items(left).all(|item| items(right).any(|other| equal(item, other)))
            }
            _ => items(left).zip(items(right)).all(|(item, other)| equal(item, other)),
        },
        (Kind::Map, Kind::Map) => items(left).all(|key| {
            let found = entry(left, key).zip(entry(right, key));
            found.is_some_and(|(ours, theirs)| equal(&*ours, &*theirs))
        }),
        (Kind::List | Kind::Map, _) => false,
        _ => match (left.downcast_ref::<CelOptional>(), right.downcast_ref::<CelOptional>()) {
            (Some(left), Some(right)) => match (left.option(), right.option()) {
                (Some(left), Some(right)) => equal(left, right),
                (left, right) => left.is_none() && right.is_none(),
            },
            _ => left.equals(right),
        },
    }
}

fn entry<'b, 'v>(map: &'b (dyn Val + 'v), key: &dyn Val) -> Option<CowVal<'b, 'v>> {
    match map.downcast_ref::<Node>() {
        Some(node) => Some(CowVal::Borrowed(node.find(key.downcast_ref::<CelString>()?.inner())?)),
        None => map.as_indexer()?.get(key).ok(),
    }
}
