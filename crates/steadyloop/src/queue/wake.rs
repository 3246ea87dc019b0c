//! Why a key was queued, packed small enough to keep for every key.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    Resync,
    #[default]
    Fresh,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Reason {
    #[default]
    Source,
    Resync,
    Requeue,
    Retry,
    Leadership,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Wake {
    pub(crate) priority: Priority,
    pub(crate) reason: Reason,
    /// Which of the controller's sources, for [`Reason::Source`].
    pub(crate) source: u16,
    /// The low bits of the version of the change, if it had one, to recognise a key's own writes.
    pub(crate) version: u16,
}

impl Wake {
    pub(crate) fn new(reason: Reason) -> Self {
        let priority = match reason {
            Reason::Source | Reason::Retry => Priority::Fresh,
            Reason::Resync | Reason::Requeue | Reason::Leadership => Priority::Resync,
        };
        Self { priority, reason, source: 0, version: 0 }
    }

    pub(crate) fn source(source: u16, priority: Priority) -> Self {
        Self { priority, reason: Reason::Source, source, version: 0 }
    }

    pub(super) fn or_priority(self, other: Option<Priority>) -> Self {
        Self { priority: self.priority.max(other.unwrap_or(self.priority)), ..self }
    }
}
