//! Where the queue keeps its keys: a slab, found by hash, threaded with first-in first-out lines.

use std::ops::{Index, IndexMut};

use hashbrown::HashTable;

pub(super) type SlotId = u32;

const NONE: SlotId = SlotId::MAX;
/// Below this many slots, compacting would cost more than the memory it gives back.
const KEPT_CAPACITY: usize = 1024;

/// The lines that a slot can stand in, one at a time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    Fresh,
    Resync,
    InHand,
    Parked,
}

pub(super) struct Slot<K, V> {
    pub(super) key: K,
    pub(super) value: V,
    hash: u32,
    line: Option<Line>,
    previous: SlotId,
    next: SlotId,
}

#[derive(Clone, Copy)]
struct Ends {
    first: SlotId,
    last: SlotId,
    len: usize,
}

pub(super) struct Slots<K, V> {
    slab: Vec<Option<Slot<K, V>>>,
    vacant: Vec<SlotId>,
    /// Each id is kept with its hash, so that growing the table does not visit every slot.
    by_hash: HashTable<(u32, SlotId)>,
    lines: [Ends; 4],
}

/// The table wants entropy in both the top and the bottom bits.
fn widen(hash: u32) -> u64 {
    u64::from(hash).wrapping_mul(0x9E37_79B9_7F4A_7C15)
}

impl<K, V> Slot<K, V> {
    pub(super) fn hash(&self) -> u32 {
        self.hash
    }

    pub(super) fn line(&self) -> Option<Line> {
        self.line
    }
}

impl<K: Eq, V: Default> Slots<K, V> {
    pub(super) fn new() -> Self {
        let lines = [Ends { first: NONE, last: NONE, len: 0 }; 4];
        Self { slab: Vec::new(), vacant: Vec::new(), by_hash: HashTable::new(), lines }
    }

    pub(super) fn find(&self, key: &K, hash: u32) -> Option<SlotId> {
        let is_it = |&(other, id): &(u32, SlotId)| other == hash && self[id].key == *key;
        self.by_hash.find(widen(hash), is_it).map(|&(_, id)| id)
    }

    pub(super) fn get(&self, id: SlotId) -> Option<&Slot<K, V>> {
        self.slab.get(id as usize)?.as_ref()
    }

    pub(super) fn find_or_insert(&mut self, key: K, hash: u32) -> SlotId {
        self.find(&key, hash).unwrap_or_else(|| self.insert(key, hash, V::default()))
    }

    fn insert(&mut self, key: K, hash: u32, value: V) -> SlotId {
        let id = self.vacant.pop().unwrap_or_else(|| {
            self.slab.push(None);
            SlotId::try_from(self.slab.len() - 1).expect("a queue holds under four billion keys")
        });
        self.slab[id as usize] =
            Some(Slot { key, value, hash, line: None, previous: NONE, next: NONE });
        self.by_hash.insert_unique(widen(hash), (hash, id), |&(hash, _)| widen(hash));
        id
    }

    pub(super) fn remove(&mut self, id: SlotId) {
        self.leave_line(id);
        if let Ok(entry) = self.by_hash.find_entry(widen(self[id].hash), |&(_, other)| other == id)
        {
            entry.remove();
        }
        self.slab[id as usize] = None;
        self.vacant.push(id);
    }

    /// Moves a slot to the back of `line`.
    pub(super) fn join_line(&mut self, id: SlotId, line: Line) {
        self.leave_line(id);
        let ends = &mut self.lines[line as usize];
        let previous = std::mem::replace(&mut ends.last, id);
        ends.len += 1;
        match previous {
            NONE => ends.first = id,
            previous => self[previous].next = id,
        }
        let slot = &mut self[id];
        (slot.line, slot.previous, slot.next) = (Some(line), previous, NONE);
    }

    pub(super) fn leave_line(&mut self, id: SlotId) {
        let Some(line) = self[id].line.take() else {
            return;
        };
        let (previous, next) = (self[id].previous, self[id].next);
        match previous {
            NONE => self.lines[line as usize].first = next,
            previous => self[previous].next = next,
        }
        match next {
            NONE => self.lines[line as usize].last = previous,
            next => self[next].previous = previous,
        }
        self.lines[line as usize].len -= 1;
    }

    pub(super) fn line_len(&self, line: Line) -> usize {
        self.lines[line as usize].len
    }

    pub(super) fn line(&self, line: Line) -> impl Iterator<Item = SlotId> {
        let present = |id: SlotId| (id != NONE).then_some(id);
        let first = present(self.lines[line as usize].first);
        std::iter::successors(first, move |&id| present(self[id].next))
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (SlotId, &Slot<K, V>)> {
        (0..).zip(&self.slab).filter_map(|(id, slot)| Some((id, slot.as_ref()?)))
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.slab.capacity().max(self.by_hash.capacity())
    }

    /// Gives memory back once most slots are vacant. Returns whether the slots were renumbered.
    pub(super) fn compact(&mut self) -> bool {
        if self.slab.len() <= KEPT_CAPACITY || self.by_hash.len() > self.slab.len() / 16 {
            return false;
        }
        let mut old = std::mem::replace(self, Self::new());
        let lines = [Line::Fresh, Line::Resync, Line::InHand, Line::Parked];
        let in_lines = lines.into_iter().flat_map(|line| old.line(line));
        let in_none = old.iter().filter(|(_, slot)| slot.line.is_none()).map(|(id, _)| id);
        for id in in_lines.chain(in_none).collect::<Vec<SlotId>>() {
            if let Some(slot) = old.slab[id as usize].take() {
                let id = self.insert(slot.key, slot.hash, slot.value);
                if let Some(line) = slot.line {
                    self.join_line(id, line);
                }
            }
        }
        true
    }
}

impl<K, V> Index<SlotId> for Slots<K, V> {
    type Output = Slot<K, V>;

    fn index(&self, id: SlotId) -> &Slot<K, V> {
        self.slab[id as usize].as_ref().expect("ids are kept only for occupied slots")
    }
}

impl<K, V> IndexMut<SlotId> for Slots<K, V> {
    fn index_mut(&mut self, id: SlotId) -> &mut Slot<K, V> {
        self.slab[id as usize].as_mut().expect("ids are kept only for occupied slots")
    }
}
