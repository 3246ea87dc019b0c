//! Why a key was queued, packed small enough to keep for every key.

/// Which waiting list a key joins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Resync,
    Retry,
    #[default]
    Fresh,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReasonKind {
    /// A channel or a handle sent it. No list will bring it back.
    #[default]
    Sent,
    /// A poll or an informer saw it appear or change.
    Changed,
    /// A durable source read a change of it.
    Stored,
    /// A poll or an informer saw a deletion. No list may bring it back.
    Vanished,
    /// A poll or a first list named it, and it is not known to have changed.
    Listed,
    Resync,
    Leadership,
    /// It was listed only to learn that a shard's next holder will find it. It is never queued.
    Handover,
    Requeue,
    Retry,
    /// A relist may have hidden a write of its last reconcile.
    HiddenWrite,
    /// Someone asked for it to run now, so it goes to the front.
    Manual,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EnqueueReason {
    pub(crate) priority: Priority,
    pub(crate) kind: ReasonKind,
    /// Which of the controller's sources queued it, if one did.
    pub(crate) source: u16,
    /// The low bits of the version of the change, if it had one, to recognise a key's own writes.
    pub(crate) version: u16,
}

impl ReasonKind {
    /// Whether the key comes from a list of all that exist.
    pub(crate) fn is_listing(self) -> bool {
        matches!(self, Self::Listed | Self::Resync | Self::Leadership | Self::Handover)
    }
}

impl EnqueueReason {
    pub(crate) fn new(kind: ReasonKind) -> Self {
        let priority = match kind {
            ReasonKind::Sent
            | ReasonKind::Changed
            | ReasonKind::Stored
            | ReasonKind::Vanished
            | ReasonKind::Manual => Priority::Fresh,
            ReasonKind::Retry => Priority::Retry,
            _ => Priority::Resync,
        };
        Self { priority, kind, source: 0, version: 0 }
    }

    pub(super) fn or_priority(self, other: Option<Priority>) -> Self {
        Self { priority: self.priority.max(other.unwrap_or(self.priority)), ..self }
    }
}
