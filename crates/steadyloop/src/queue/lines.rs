//! The first-in first-out lines in which keys stand. A key that only waits for its timer is in none,
//! and so pays for no links.

use super::slots::SlotId;

pub(super) type PlaceId = u32;

/// Stands for no place.
pub(super) const NOWHERE: PlaceId = PlaceId::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Line {
    Fresh,
    Resync,
    InHand,
    Parked,
}

#[derive(Clone, Copy)]
pub(super) struct Place {
    pub(super) slot: SlotId,
    pub(super) line: Line,
    pub(super) since: u64,
    previous: PlaceId,
    next: PlaceId,
}

#[derive(Clone, Copy)]
struct Ends {
    first: PlaceId,
    last: PlaceId,
    len: usize,
}

pub(super) struct Lines {
    places: Vec<Place>,
    /// The first of the unused places, which are linked through `next`.
    vacant: PlaceId,
    ends: [Ends; 4],
}

impl Line {
    pub(super) const ALL: [Self; 4] = [Self::Fresh, Self::Resync, Self::InHand, Self::Parked];
}

impl Lines {
    pub(super) fn new() -> Self {
        let ends = [Ends { first: NOWHERE, last: NOWHERE, len: 0 }; 4];
        Self { places: Vec::new(), vacant: NOWHERE, ends }
    }

    #[inline]
    pub(super) fn get(&self, id: PlaceId) -> Option<&Place> {
        self.places.get(id as usize)
    }

    #[inline]
    pub(super) fn len(&self, line: Line) -> usize {
        self.ends[line as usize].len
    }

    /// Oldest first.
    pub(super) fn iter(&self, line: Line) -> impl Iterator<Item = &Place> {
        std::iter::successors(self.first(line), |place| self.get(place.next))
    }

    #[inline]
    pub(super) fn first(&self, line: Line) -> Option<&Place> {
        self.get(self.ends[line as usize].first)
    }

    #[inline]
    pub(super) fn join(&mut self, line: Line, slot: SlotId, since: u64) -> PlaceId {
        let ends = &mut self.ends[line as usize];
        let place = Place { slot, line, since, previous: ends.last, next: NOWHERE };
        let id: PlaceId = match self.places.get_mut(self.vacant as usize) {
            Some(unused) => {
                std::mem::replace(&mut self.vacant, std::mem::replace(unused, place).next)
            }
            None => {
                self.places.push(place);
                // There are no more places than slots, whose ids are as wide.
                (self.places.len() - 1) as PlaceId
            }
        };
        match place.previous {
            NOWHERE => ends.first = id,
            previous => self.places[previous as usize].next = id,
        }
        (ends.last, ends.len) = (id, ends.len + 1);
        id
    }

    #[inline]
    pub(super) fn leave(&mut self, id: PlaceId) {
        let Some(place) = self.places.get_mut(id as usize) else {
            return;
        };
        let Place { line, previous, next, .. } = *place;
        place.next = std::mem::replace(&mut self.vacant, id);
        let ends = &mut self.ends[line as usize];
        match previous {
            NOWHERE => ends.first = next,
            previous => self.places[previous as usize].next = next,
        }
        match next {
            NOWHERE => ends.last = previous,
            next => self.places[next as usize].previous = previous,
        }
        ends.len -= 1;
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.places.capacity()
    }
}
