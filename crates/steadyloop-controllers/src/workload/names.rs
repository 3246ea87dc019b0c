//! Pod names that look generated but follow a sequence.
//!
//! Whoever sees the same pods chooses the same next names. So a create that is sent again, after a
//! time-out, a crash or a change of leader, meets the first one and makes no second pod.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use parking_lot::Mutex;
use steadyloop_kube::{Informer, ObjectKey, Result};

use super::Manifest;
use crate::digest::Digest;
use crate::pod::Pod;
use crate::view::Meta;

/// The characters of generated names, which have no vowels and so spell no words.
pub(super) const ALPHABET: &[u8; 27] = b"bcdfghjklmnpqrstvwxz2456789";
const SUFFIX_LENGTH: usize = 5;
const SUFFIXES: u64 = 27u64.pow(SUFFIX_LENGTH as u32);
/// Steps through every suffix before it repeats one, and `UNSTRIDE` undoes it.
const STRIDE: u64 = 8_868_113;
const UNSTRIDE: u64 = 7_925_777;
/// So that a name fits in a host name.
pub(crate) const LONGEST_PREFIX: usize = 63 - SUFFIX_LENGTH;

/// Nodes come and go, so a workload remembers only so many lanes that have no pod.
const IDLE_LANES: usize = 1000;

/// Where each workload stands in its sequences.
///
/// This only keeps a deleted pod's name from being used again. Losing it does no other harm.
#[derive(Default)]
pub(crate) struct PodNames(Mutex<BTreeMap<ObjectKey, Positions>>);

/// The first unused position of each sequence of one workload, by the sequence's origin.
type Positions = BTreeMap<u64, u64>;

/// One sequence of names. A workload has one for each thing that a pod can stand for, such as a
/// node or a completion index, or else just one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Lane {
    origin: u64,
}

impl Lane {
    pub(crate) fn new(parent: &Meta, stands_for: &str) -> Self {
        Self { origin: Digest::of(&parent.uid).and(stands_for).value() % SUFFIXES }
    }

    fn suffix(self, position: u64) -> String {
        let number = (self.origin + position % SUFFIXES * STRIDE) % SUFFIXES;
        let digit = |place| ALPHABET[(number / 27u64.pow(place as u32) % 27) as usize] as char;
        (0..SUFFIX_LENGTH).map(digit).collect()
    }

    fn position(self, name: &str) -> Option<u64> {
        let suffix = name.as_bytes().last_chunk::<SUFFIX_LENGTH>()?;
        let number = suffix.iter().rev().try_fold(0, |number, character| {
            Some(number * 27 + ALPHABET.iter().position(|it| it == character)? as u64)
        })?;
        Some((number + SUFFIXES - self.origin) * UNSTRIDE % SUFFIXES)
    }
}

impl PodNames {
    /// Moves past the names of `pods`, which are all that `parent` has.
    pub(crate) fn observe(&self, parent: &Meta, pods: &[Arc<Pod>], lane_of: impl Fn(&Pod) -> Lane) {
        let mut used: BTreeMap<Lane, BTreeSet<u64>> = BTreeMap::new();
        for pod in pods {
            let lane = lane_of(pod);
            used.entry(lane).or_default().extend(lane.position(pod.meta.name()));
        }
        let mut all = self.0.lock();
        let positions = all.entry(parent.key.clone()).or_default();
        if positions.len() > used.len() + IDLE_LANES {
            positions.retain(|origin, _| used.contains_key(&Lane { origin: *origin }));
        }
        for (lane, used) in used {
            // Later on a gap is not passed, since it may be a create that is still on its way.
            let next = positions.entry(lane.origin).or_insert(used.last().copied().unwrap_or(0));
            while used.contains(&(*next % SUFFIXES)) {
                *next += 1;
            }
        }
    }

    /// Names each of `new_pods` with `prefix` and the next suffix of `lane` that no pod has.
    pub(crate) fn assign(
        &self,
        existing: &Informer<Pod>,
        (parent, lane): (&Meta, Lane),
        prefix: &str,
        new_pods: impl IntoIterator<Item = Manifest>,
    ) -> Result<Vec<Manifest>> {
        let mut position =
            *self.0.lock().entry(parent.key.clone()).or_default().entry(lane.origin).or_default();
        let stem = &prefix[..prefix.floor_char_boundary(LONGEST_PREFIX)];
        let mut next_name = || loop {
            let name = format!("{stem}{}", lane.suffix(position));
            position += 1;
            if existing.get(&parent.key.sibling(&name))?.is_none() {
                return Result::<_>::Ok(name);
            }
        };
        let named = |pod: Manifest| {
            Ok(pod.with(&["metadata", "generateName"], prefix).named(&next_name()?))
        };
        new_pods.into_iter().map(named).collect()
    }

    /// For a workload that is gone or finished.
    pub(crate) fn forget(&self, parent: &ObjectKey) {
        self.0.lock().remove(parent);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_tells_its_position() {
        let lane = Lane { origin: SUFFIXES - 7 };
        for position in (0..1000).chain([SUFFIXES - 1]) {
            assert_eq!(lane.position(&format!("web-{}", lane.suffix(position))), Some(position));
        }
        assert_eq!(lane.position("web-0"), None);
        assert_eq!(lane.position("é"), None);
    }
}
