//! Why a key was queued, packed small enough to keep for every key.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Resync,
    #[default]
    Fresh,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum ReasonKind {
    #[default]
    Source,
    Resync,
    Requeue,
    Retry,
    Leadership,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct EnqueueReason {
    pub(crate) priority: Priority,
    pub(crate) kind: ReasonKind,
    /// Which of the controller's sources, for [`ReasonKind::Source`].
    pub(crate) source: u16,
    /// The low bits of the version of the change, if it had one, to recognise a key's own writes.
    pub(crate) version: u16,
}

impl EnqueueReason {
    pub(crate) fn new(kind: ReasonKind) -> Self {
        let priority = match kind {
            ReasonKind::Source | ReasonKind::Retry => Priority::Fresh,
            ReasonKind::Resync | ReasonKind::Requeue | ReasonKind::Leadership => Priority::Resync,
        };
        Self { priority, kind, source: 0, version: 0 }
    }

    pub(crate) fn source(source: u16, priority: Priority) -> Self {
        Self { priority, kind: ReasonKind::Source, source, version: 0 }
    }

    pub(super) fn or_priority(self, other: Option<Priority>) -> Self {
        Self { priority: self.priority.max(other.unwrap_or(self.priority)), ..self }
    }
}
