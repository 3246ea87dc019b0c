//! The first-in first-out lists of keys, doubly linked through one vector. A key that only waits for
//! its timer is in no list, and so has no node.

use super::reason::{EnqueueReason, ReasonKind};
use super::slots::SlotId;

pub(super) type NodeId = u32;

pub(super) const NO_NODE: NodeId = NodeId::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum List {
    Resync,
    Retry,
    Fresh,
    Manual,
    Processing,
    Parked,
}

#[derive(Clone, Copy)]
pub(super) struct Node {
    pub(super) slot: SlotId,
    pub(super) list: List,
    pub(super) since: u64,
    previous: NodeId,
    next: NodeId,
}

#[derive(Clone, Copy)]
struct Ends {
    first: NodeId,
    last: NodeId,
    len: usize,
}

pub(super) struct Lists {
    nodes: Vec<Node>,
    /// The first of the unused nodes, which are linked through `next`.
    vacant: NodeId,
    ends: [Ends; List::ALL.len()],
}

impl List {
    pub(super) const ALL: [Self; 6] =
        [Self::Resync, Self::Retry, Self::Fresh, Self::Manual, Self::Processing, Self::Parked];
    /// The lists of keys that wait for a worker, from the lowest priority to the highest.
    pub(super) const WAITING: [Self; 4] = [Self::Resync, Self::Retry, Self::Fresh, Self::Manual];

    pub(super) fn of(reason: EnqueueReason) -> Self {
        match reason.kind {
            ReasonKind::Manual => Self::Manual,
            _ => Self::WAITING[reason.priority as usize],
        }
    }

    pub(super) fn is_waiting(self) -> bool {
        self <= Self::Manual
    }
}

impl Lists {
    pub(super) fn new() -> Self {
        let ends = [Ends { first: NO_NODE, last: NO_NODE, len: 0 }; List::ALL.len()];
        Self { nodes: Vec::new(), vacant: NO_NODE, ends }
    }

    #[inline]
    pub(super) fn get(&self, id: NodeId) -> Option<&Node> {
        self.nodes.get(id as usize)
    }

    #[inline]
    pub(super) fn len(&self, list: List) -> usize {
        self.ends[list as usize].len
    }

    /// Oldest first.
    pub(super) fn iter(&self, list: List) -> impl Iterator<Item = &Node> {
        std::iter::successors(self.first(list), |node| self.get(node.next))
    }

    #[inline]
    pub(super) fn first(&self, list: List) -> Option<&Node> {
        self.get(self.ends[list as usize].first)
    }

    #[inline]
    pub(super) fn push_back(&mut self, list: List, slot: SlotId, since: u64) -> NodeId {
        let ends = &mut self.ends[list as usize];
        let node = Node { slot, list, since, previous: ends.last, next: NO_NODE };
        let id: NodeId = match self.nodes.get_mut(self.vacant as usize) {
            Some(unused) => {
                std::mem::replace(&mut self.vacant, std::mem::replace(unused, node).next)
            }
            None => {
                self.nodes.push(node);
                // There are no more nodes than slots, whose ids are as wide.
                (self.nodes.len() - 1) as NodeId
            }
        };
        match node.previous {
            NO_NODE => ends.first = id,
            previous => self.nodes[previous as usize].next = id,
        }
        (ends.last, ends.len) = (id, ends.len + 1);
        id
    }

    #[inline]
    pub(super) fn unlink(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get_mut(id as usize) else {
            return;
        };
        let Node { list, previous, next, .. } = *node;
        node.next = std::mem::replace(&mut self.vacant, id);
        let ends = &mut self.ends[list as usize];
        match previous {
            NO_NODE => ends.first = next,
            previous => self.nodes[previous as usize].next = next,
        }
        match next {
            NO_NODE => ends.last = previous,
            next => self.nodes[next as usize].previous = previous,
        }
        ends.len -= 1;
    }

    #[cfg(test)]
    pub(super) fn capacity(&self) -> usize {
        self.nodes.capacity()
    }
}
