//! Deals endpoints into slices, touching as few as it can: every node hears of each write.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Deserialize;
use steadyloop_kube::Kind;

use super::wanted::{Endpoint, Shape, Wanted};
use crate::service::{LabelMap, Port, has_labels};
use crate::view::{Meta, Word, view_without_spec};

const MOST_PER_SLICE: usize = 100;

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Slice {
    #[serde(rename = "metadata")]
    pub(super) meta: Meta,
    address_type: Word,
    ports: Option<Vec<Port>>,
    endpoints: Option<Box<[Endpoint]>>,
}

view_without_spec!(
    Slice,
    Kind::namespaced("discovery.k8s.io/v1", "EndpointSlice", "endpointslices")
);

/// What one slice is to hold.
#[derive(Debug)]
pub(super) struct Content<'a> {
    /// `None` for a new slice.
    pub(super) replaces: Option<&'a Slice>,
    pub(super) shape: Shape,
    pub(super) endpoints: Vec<Endpoint>,
    is_changed: bool,
}

#[derive(Debug, Default)]
pub(super) struct Plan<'a> {
    pub(super) writes: Vec<Content<'a>>,
    /// To be done last, so that no endpoint that moves is missing meanwhile.
    pub(super) deletions: Vec<&'a Slice>,
}

impl Slice {
    fn shape(&self) -> Shape {
        let mut ports = self.ports.clone().unwrap_or_default();
        ports.sort();
        Shape { family: self.address_type.clone(), ports }
    }
}

pub(super) fn plan<'a>(wanted: Wanted, labels: &LabelMap, present: &'a [Arc<Slice>]) -> Plan<'a> {
    let mut by_shape: BTreeMap<Shape, Vec<&Slice>> = BTreeMap::new();
    present.iter().for_each(|slice| by_shape.entry(slice.shape()).or_default().push(slice));

    let mut plan = Plan::default();
    for (shape, mut unplaced) in wanted {
        let alike = by_shape.remove(&shape).unwrap_or_default();
        let mut contents: Vec<_> =
            alike.into_iter().map(|it| retain(it, &shape, labels, &mut unplaced)).collect();
        let is_placeholder =
            unplaced.is_empty() && contents.iter().all(|it| it.endpoints.is_empty());
        fill(&mut contents, &shape, unplaced.into_values());
        if is_placeholder && contents.is_empty() {
            contents.push(Content::new(&shape));
        }
        for (position, content) in contents.into_iter().enumerate() {
            if content.endpoints.is_empty() && !(is_placeholder && position == 0) {
                plan.deletions.extend(content.replaces);
            } else if content.is_changed {
                plan.writes.push(content);
            }
        }
    }
    plan.deletions.extend(by_shape.into_values().flatten());
    plan.recycle();
    plan
}

/// What stays in `slice`, which is taken out of `unplaced`.
fn retain<'a>(
    slice: &'a Slice,
    shape: &Shape,
    labels: &LabelMap,
    unplaced: &mut BTreeMap<Box<str>, Endpoint>,
) -> Content<'a> {
    let present = slice.endpoints.as_deref().unwrap_or_default();
    let kept = present.iter().filter_map(|endpoint| unplaced.remove(&endpoint.target_ref.name));
    let endpoints: Vec<_> = kept.take(MOST_PER_SLICE).collect();
    let is_changed = endpoints != present || !has_labels(&slice.meta.labels, labels);
    Content { replaces: Some(slice), shape: shape.clone(), endpoints, is_changed }
}

/// First fills the slices that are written anyway. The rest costs one write for each hundred.
fn fill(
    contents: &mut Vec<Content<'_>>,
    shape: &Shape,
    mut new: impl ExactSizeIterator<Item = Endpoint>,
) {
    contents.sort_by_key(Content::room);
    for content in contents.iter_mut().filter(|content| content.is_changed) {
        content.take_from(&mut new);
    }
    while new.len() > 0 {
        let roomy = contents.iter().position(|content| content.room() >= new.len());
        let position = roomy.unwrap_or_else(|| {
            contents.push(Content::new(shape));
            contents.len() - 1
        });
        contents[position].take_from(&mut new);
    }
}

impl Content<'_> {
    fn new(shape: &Shape) -> Self {
        Self { replaces: None, shape: shape.clone(), endpoints: Vec::new(), is_changed: true }
    }

    fn room(&self) -> usize {
        MOST_PER_SLICE - self.endpoints.len()
    }

    fn take_from(&mut self, new: &mut impl Iterator<Item = Endpoint>) {
        self.endpoints.extend(new.take(self.room()));
        self.is_changed = true;
    }
}

impl Plan<'_> {
    /// Turns a create and a delete into one update. A slice's address type cannot change.
    fn recycle(&mut self) {
        for content in self.writes.iter_mut().filter(|content| content.replaces.is_none()) {
            let spare =
                self.deletions.iter().position(|it| it.address_type == content.shape.family);
            content.replaces = spare.map(|position| self.deletions.remove(position));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::ops::Range;

    use serde_json::{Value, json};

    use super::super::wanted::wanted;
    use super::*;
    use crate::service::samples::{pod, service};
    use crate::view::decoded;

    fn endpoints(spec: Value, numbers: Range<usize>, changes: &Value) -> Wanted {
        let node =
            Arc::new(decoded(json!({ "metadata": { "labels": { crate::node::ZONE: "z" } } })));
        let pods: Vec<_> =
            numbers.map(|number| (pod(number, changes.clone()), Some(Arc::clone(&node)))).collect();
        wanted(&service(spec), &pods)
    }

    fn slice(numbers: Range<usize>) -> Arc<Slice> {
        let (shape, held) = endpoints(json!({}), numbers.clone(), &json!({})).pop_first().unwrap();
        Arc::new(decoded(json!({
            "metadata": { "name": format!("from-{}", numbers.start) },
            "addressType": "IPv4", "ports": shape.ports, "endpoints": Vec::from_iter(held.values()),
        })))
    }

    #[test]
    fn the_fewest_slices_are_written() {
        let cases = [
            (vec![], 0..0, "new=0"),
            (vec![(0, 0)], 0..0, ""),
            (vec![(0, 0)], 0..3, "from-0=3"),
            (vec![(0, 3)], 0..0, "from-0=0"),
            (vec![], 0..250, "new=100 new=100 new=50"),
            (vec![(0, 100), (100, 150)], 0..150, ""),
            (vec![(0, 100), (100, 150)], 0..151, "from-100=51"),
            (vec![(0, 100), (100, 150)], 1..151, "from-0=100"),
            (vec![(0, 95), (95, 190)], 0..200, "new=10"),
            (vec![(0, 100), (100, 150)], 0..100, "-from-100"),
            (vec![(0, 10), (5, 10)], 0..10, "-from-5"),
        ];
        for (held, numbers, expected) in cases {
            let present: Vec<_> = held.iter().map(|(from, to)| slice(*from..*to)).collect();
            let plan =
                plan(endpoints(json!({}), numbers.clone(), &json!({})), &LabelMap::new(), &present);
            let writes = plan.writes.iter().map(|it| {
                format!("{}={}", it.replaces.map_or("new", |it| it.meta.name()), it.endpoints.len())
            });
            let all: Vec<_> = writes
                .chain(plan.deletions.iter().map(|it| format!("-{}", it.meta.name())))
                .collect();
            assert_eq!(all.join(" "), expected, "{held:?} to {numbers:?}");
        }
    }

    #[test]
    fn a_terminating_pod_serves_but_is_not_ready_and_gets_no_hint() {
        let only = |changes: Value| {
            let mut wanted =
                endpoints(json!({ "trafficDistribution": "PreferClose" }), 0..1, &changes);
            json!(wanted.pop_first().unwrap().1["web-0"])
        };
        assert_eq!(only(json!({}))["hints"], json!({ "forZones": [{ "name": "z" }] }));
        let leaving = only(json!({ "metadata": { "deletionTimestamp": "2030-01-01T00:00:00Z" } }));
        assert_eq!(
            leaving["conditions"],
            json!({ "ready": false, "serving": true, "terminating": true })
        );
        assert_eq!(leaving["hints"], Value::Null);
    }
}
