//! What a person may need to act on.

use std::fmt;
use std::sync::Arc;

use crate::failure::Panic;

/// Something that a person may need to act on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Notice {
    /// What happened.
    pub kind: NoticeKind,
    /// The controller, task, election or helper thread that it happened to.
    pub name: Arc<str>,
    /// The keys, sources or shards concerned, if any.
    pub keys: Vec<String>,
}

/// What a [`Notice`] is about.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum NoticeKind {
    /// A reconcile, a mapper, a poll, a task or a key's own code panicked.
    Panic(Panic),
    /// A reconcile has run for longer than [`Config::stuck_after`](crate::Config::stuck_after).
    Stuck,
    /// A key is woken again and again by its own writes.
    HotLoop,
    /// Five seconds after the stop, it still waits for these keys, sources, tasks or hooks.
    SlowStop,
    /// The leadership or a shard was lost. Its work has been told to stop, but not yet joined.
    LeadershipLost,
    /// A source, a task or a lock has failed three times in a row, last with this error. It is
    /// still retried.
    Failing(Arc<str>),
    /// A controller from [`start`](crate::ManagerHandle::start) has ended with this error.
    Ended(Arc<str>),
    /// A call has not returned: a source's within [`stuck_after`](crate::Config::stuck_after), a
    /// lock's within the renew deadline, or a hook's or the logger's within a minute.
    Hung,
    /// A source's versions went back for good, as after a restore, so its cache was replaced.
    CacheReset,
    /// A shard should move to another replica, and has stayed here for a lease duration, for this
    /// reason.
    ShardKept(Arc<str>),
    /// This many keys may never run: a drain left them, they had vanished and their leader stopped
    /// before it had finished them, or they vanished while another replica had them and were too many
    /// to remember.
    KeysDropped(u64),
    /// The observer or the logger fell behind, and missed this many notices or lines.
    NoticesDropped(u64),
    /// A reconcile ran past [`Config::reconcile_timeout`](crate::Config::reconcile_timeout), and has
    /// returned.
    TimedOut,
}

impl fmt::Display for Notice {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: ", self.name)?;
        match &self.kind {
            NoticeKind::Panic(panic) => panic.fmt(f)?,
            NoticeKind::Stuck => f.write_str("a reconcile seems stuck")?,
            NoticeKind::TimedOut => f.write_str("a reconcile ran past its time limit")?,
            NoticeKind::HotLoop => f.write_str("a key keeps being woken by its own writes")?,
            NoticeKind::SlowStop => f.write_str("the stop is waiting for work that goes on")?,
            NoticeKind::LeadershipLost => f.write_str("leadership was lost")?,
            NoticeKind::Failing(error) => write!(f, "keeps failing: {error}")?,
            NoticeKind::Ended(error) => f.write_str(error)?,
            NoticeKind::Hung => f.write_str("a call has not returned")?,
            NoticeKind::CacheReset => {
                f.write_str("versions went back, so the cache was replaced")?
            }
            NoticeKind::ShardKept(why) => write!(f, "a shard cannot be handed over yet: {why}")?,
            NoticeKind::KeysDropped(count) => {
                write!(f, "{count} keys were dropped and may never run")?
            }
            NoticeKind::NoticesDropped(count) => {
                write!(f, "fell behind, and missed {count} messages")?
            }
        }
        if self.keys.is_empty() { Ok(()) } else { write!(f, " ({})", self.keys.join(", ")) }
    }
}
