//! The order of the queue's timers: a heap from which any timer can be taken, by its position.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use super::slots::SlotId;

pub(super) type Position = u32;

/// The position of a timer that is not set.
pub(super) const UNSET: Position = Position::MAX;
/// With four children to a parent, a timer moves half as often as with two, and each move is a write
/// to a slot that is far away.
const CHILDREN: usize = 4;

/// Each change calls back with the new position of every timer that it moves.
#[derive(Default)]
pub(super) struct Deadlines(Vec<Packed>);

/// The deadline's high and low halves, then the slot: 12 bytes, where a tuple would take 16.
type Packed = [u32; 3];

#[inline]
fn unpack(&[high, low, id]: &Packed) -> (u64, SlotId) {
    (u64::from(high) << 32 | u64::from(low), id)
}

impl Deadlines {
    pub(super) fn len(&self) -> usize {
        self.0.len()
    }

    /// The earliest is at position 0.
    #[inline]
    pub(super) fn get(&self, position: Position) -> Option<(u64, SlotId)> {
        self.0.get(position as usize).map(unpack)
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (u64, SlotId)> {
        self.0.iter().map(unpack)
    }

    /// The earliest first. The cost grows with how many are taken, not with how many there are.
    pub(super) fn in_order(&self) -> impl Iterator<Item = (u64, SlotId)> {
        let candidate = |index: usize| Some(Reverse((unpack(self.0.get(index)?), index)));
        let mut candidates = BinaryHeap::from_iter(candidate(0));
        std::iter::from_fn(move || {
            let Reverse((timer, index)) = candidates.pop()?;
            candidates
                .extend((1..=CHILDREN).filter_map(|child| candidate(index * CHILDREN + child)));
            Some(timer)
        })
    }

    pub(super) fn insert(&mut self, at: u64, id: SlotId, moved: impl FnMut(SlotId, Position)) {
        self.0.push([(at >> 32) as u32, at as u32, id]);
        self.settle(self.0.len() - 1, moved);
    }

    pub(super) fn remove(&mut self, position: Position, moved: impl FnMut(SlotId, Position)) {
        self.0.swap_remove(position as usize);
        if (position as usize) < self.0.len() {
            self.settle(position as usize, moved);
        }
    }

    /// Moves the timer at `hole` up or down to where it belongs.
    fn settle(&mut self, mut hole: usize, mut moved: impl FnMut(SlotId, Position)) {
        let heap = &mut self.0;
        let timer: Packed = heap[hole];
        loop {
            let parent = hole.checked_sub(1).map(|index| index / CHILDREN);
            let children = (hole * CHILDREN + 1..heap.len()).take(CHILDREN);
            let later_parent = parent.filter(|&parent| unpack(&heap[parent]) > unpack(&timer));
            let earlier_child = || {
                let earliest = children.min_by_key(|&child| unpack(&heap[child]));
                earliest.filter(|&child| unpack(&heap[child]) < unpack(&timer))
            };
            let Some(next) = later_parent.or_else(earlier_child) else {
                break;
            };
            heap[hole] = heap[next];
            moved(unpack(&heap[hole]).1, hole as Position);
            hole = next;
        }
        heap[hole] = timer;
        moved(unpack(&timer).1, hole as Position);
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.0.capacity()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;
    use crate::Random;

    #[test]
    fn the_earliest_is_first_whichever_timers_are_taken_out() {
        let (random, mut heap, mut sorted) =
            (Random::seeded(1), Deadlines::default(), BTreeSet::new());
        let mut positions = [UNSET; 300];
        for _ in 0..20_000 {
            let id = random.below(positions.len()) as SlotId;
            let position = std::mem::replace(&mut positions[id as usize], UNSET);
            let moved = |id: SlotId, position| positions[id as usize] = position;
            match heap.get(position) {
                Some(timer) => {
                    assert!(timer.1 == id && sorted.remove(&timer));
                    heap.remove(position, moved);
                }
                None => {
                    let at = (random.below(100) as u64) << 30;
                    sorted.insert((at, id));
                    heap.insert(at, id, moved);
                }
            }
            assert_eq!((heap.get(0), heap.len()), (sorted.first().copied(), sorted.len()));
        }
        assert_eq!(Vec::from_iter(heap.in_order()), Vec::from_iter(sorted));
    }
}
