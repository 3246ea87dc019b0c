//! Which keys a controller may reconcile under an election, and what becomes of the others.
//!
//! - A shard that was won is taken up only once the caches have been listed afresh, since the last
//!   holder may have written just before. Then every key is listed, and the [`RecentKeys`] are queued.
//! - A shard is handed over only once the sources have been listed afresh, and the [`OwedKeys`] that
//!   they do not name have succeeded or given up. It works as usual until then.
//!
//! An election without shards has one, number 0, which is never handed over.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use parking_lot::{Mutex, RwLock};

use super::owed_keys::{Owed, OwedKeys};
use super::recent_keys::RecentKeys;
use crate::context::Context;
use crate::election::HeldLeases;
use crate::key::Key;
use crate::notify::Notify;
use crate::queue::{EnqueueReason, ReasonKind};
use crate::term::{HandoverVote, Term, TermWork};
use crate::write_log::Completions;

pub(super) struct LeaderGate<K> {
    leases: Arc<HeldLeases>,
    notify: Notify,
    /// Locked before `recent`.
    shards: RwLock<Vec<Option<HeldShard>>>,
    recent: Mutex<RecentKeys<K>>,
    pub(super) owed: OwedKeys<K>,
    /// Whether a standby has passed over a key, which will run when it takes over.
    has_passed_over: AtomicBool,
    pub(super) refreshed: Completions<Refresh>,
}

struct HeldShard {
    term: Term,
    vote: HandoverVote,
    /// Present once the shard has been taken up.
    cx: Option<Context>,
    handover: Option<Handover>,
}

/// A handover that this controller is preparing.
#[derive(Clone, Copy)]
struct Handover {
    /// When the election asked for it, which tells it from an earlier one that was cancelled.
    asked: Instant,
    are_sources_listed: bool,
}

/// Why the sources are being listed afresh, and for which shards.
pub(super) enum Refresh {
    Takeover(Vec<(usize, Term)>),
    Handover(Vec<(usize, Instant)>),
}

/// Whether a key that a worker has taken may run.
pub(super) enum Admission {
    Granted(Context, TermWork),
    NotYet,
    NotOurs,
}

impl<K: Key> LeaderGate<K> {
    pub(super) fn new(leases: Arc<HeldLeases>, notify: &Notify) -> Self {
        leases.notify_on_change(notify);
        Self {
            shards: RwLock::new(leases.terms().iter().map(|_| None).collect()),
            leases,
            notify: notify.clone(),
            recent: Mutex::new(RecentKeys::new()),
            owed: OwedKeys::new(),
            has_passed_over: AtomicBool::new(false),
            refreshed: Completions::new(notify),
        }
    }

    pub(super) fn is_sharded(&self) -> bool {
        self.leases.is_sharded()
    }

    pub(super) fn has_many_shards(&self) -> bool {
        self.shards.read().len() > 1
    }

    pub(super) fn shard_of(&self, bytes: &[u8]) -> usize {
        self.leases.shard_of(bytes)
    }

    /// For each shard, its term if it has been taken up.
    pub(super) fn terms(&self) -> Vec<Option<Term>> {
        let taken_up = |shard: &Option<HeldShard>| shard.as_ref()?.cx.as_ref()?.term.clone();
        self.shards.read().iter().map(taken_up).collect()
    }

    pub(super) fn is_standby(&self) -> bool {
        !self.is_sharded() && !is_taken_up(&self.shards.read()[0])
    }

    /// Whether keys will be queued as soon as a takeover has happened or has finished.
    pub(super) fn holds_keys_back(&self) -> bool {
        self.has_passed_over.load(Ordering::SeqCst)
            || self.shards.read().iter().flatten().any(|shard| shard.cx.is_none())
    }

    pub(super) fn standby_reason(&self, now: Instant) -> Option<Arc<str>> {
        let status = self.is_standby().then(|| self.leases.status(now))?;
        Some(match (&status.seats[0].holder, &status.last_error) {
            _ if status.seats[0].mine => {
                "this replica has won the election, and is still listing its caches".into()
            }
            (Some(holder), _) if *holder != status.identity => {
                format!("another replica leads: {holder}").into()
            }
            (_, Some(error)) => format!("this replica does not lead: {error}").into(),
            _ => "no replica leads yet".into(),
        })
    }

    pub(super) fn has_other_holder(&self, shard: usize) -> bool {
        self.leases.has_other_holder(shard)
    }

    /// Says who has a shard, unless this replica does.
    pub(super) fn other_holder(&self, shard: usize, now: Instant) -> Option<Arc<str>> {
        let lease =
            self.leases.status(now).seats.into_iter().nth(shard).filter(|lease| !lease.mine)?;
        let holder = lease.holder.as_deref().unwrap_or("no replica");
        Some(format!("the key is in shard {shard}, which {holder} holds").into())
    }

    pub(super) fn remembered_and_dropped(&self) -> (usize, u64) {
        let recent = self.recent.lock();
        (recent.len(), recent.dropped())
    }
}

/// On a key's way into the queue.
impl<K: Key> LeaderGate<K> {
    /// Returns the key if it is to be queued. With shards that is nearly always, since only a worker
    /// can ask the controller for a key's shard.
    pub(super) fn accept(&self, key: K, reason: EnqueueReason) -> Option<K> {
        if reason.kind.is_listing() {
            self.clear_owed(&key, |_| true);
        }
        if reason.kind == ReasonKind::Handover {
            return None;
        }
        if self.is_sharded() {
            if matches!(reason.kind, ReasonKind::Sent | ReasonKind::Vanished) {
                self.owed.add(&key, reason);
            }
            return Some(key);
        }
        let shards = self.shards.read();
        if is_taken_up(&shards[0]) || reason.kind == ReasonKind::Sent {
            if reason.kind == ReasonKind::Vanished {
                self.owed.add(&key, reason);
            }
            return Some(key);
        }
        self.has_passed_over.store(true, Ordering::SeqCst);
        if !reason.kind.is_listing() {
            self.recent.lock().remember(&key, 0, reason);
        }
        None
    }
}

/// On a worker.
impl<K: Key> LeaderGate<K> {
    pub(super) fn admit(
        &self,
        key: &K,
        reason: EnqueueReason,
        shard: usize,
        worker: &Context,
    ) -> Admission {
        let shards = self.shards.read();
        if let Some(HeldShard { term, cx: Some(cx), .. }) = &shards[shard]
            && let Some(in_flight) = term.enter(cx.now())
        {
            return Admission::Granted(worker.with_term_of(cx), in_flight);
        }
        if !self.is_sharded() || self.leases.term(shard).is_some() {
            return Admission::NotYet;
        }
        // With `shards` still locked, or a takeover could recall the recent keys just before this one.
        let owed = self.owed.remove_if(key, |_| true).map(|owed| owed.reason);
        // A key from `add_after` was sent, and never owed.
        if let Some(reason) = owed.or((reason.kind == ReasonKind::Sent).then_some(reason)) {
            self.recent.lock().remember(key, shard, reason);
        }
        Admission::NotOurs
    }

    /// To be read before a reconcile, for [`reconciled`](Self::reconciled).
    pub(super) fn sequence(&self) -> u64 {
        self.owed.sequence()
    }

    /// The key has succeeded or given up. A vanished key that asks to run again is still cleaning up.
    pub(super) fn reconciled(&self, key: &K, sequence: u64, runs_again: bool) {
        self.clear_owed(key, |owed| {
            owed.sequence < sequence && !(runs_again && owed.reason.kind == ReasonKind::Vanished)
        });
    }

    fn clear_owed(&self, key: &K, is_done: impl FnOnce(&Owed) -> bool) {
        if self.owed.remove_if(key, is_done).is_some_and(|owed| owed.awaited_by.is_some()) {
            self.notify.notify();
        }
    }
}

/// On the dispatcher.
impl<K: Key> LeaderGate<K> {
    /// Catches up with the election, and votes on handovers. Returns the refreshes to start, and
    /// adds the shards that are no longer held to `gone`.
    pub(super) fn follow(&self, controller: &str, gone: &mut Vec<usize>) -> Vec<Refresh> {
        let mut won: Vec<(usize, Term)> = Vec::new();
        let mut leaving: Vec<(usize, Instant)> = Vec::new();
        let mut shards = self.shards.write();
        for (number, (shard, term)) in shards.iter_mut().zip(self.leases.terms()).enumerate() {
            let ended = shard.take_if(|held| term.as_ref().is_none_or(|term| !term.is(&held.term)));
            gone.extend(ended.map(|_| number));
            let Some(term) = term else {
                continue;
            };
            let held = shard.get_or_insert_with(|| {
                won.push((number, term.clone()));
                HeldShard {
                    vote: term.handover_vote(),
                    term: term.clone(),
                    cx: None,
                    handover: None,
                }
            });
            let Some(asked) = term.handover() else {
                continue;
            };
            let objection: Option<String> = match held
                .handover
                .filter(|handover| handover.asked == asked)
            {
                // The shard was never taken up, so no clean-up has begun here.
                _ if held.cx.is_none() => None,
                Some(Handover { are_sources_listed: true, .. }) => {
                    Some(self.owed.awaited_by(number)).filter(|count| *count > 0).map(|count| {
                        format!("{controller} has not finished {count} keys that no list names")
                    })
                }
                preparing => {
                    if preparing.is_none() {
                        held.handover = Some(Handover { asked, are_sources_listed: false });
                        leaving.push((number, asked));
                    }
                    Some(format!("{controller} is listing its sources, to find what has vanished"))
                }
            };
            held.vote.cast(asked, objection.map(Arc::from));
        }
        let takeover = (!won.is_empty()).then_some(Refresh::Takeover(won));
        takeover
            .into_iter()
            .chain((!leaving.is_empty()).then_some(Refresh::Handover(leaving)))
            .collect()
    }

    /// Takes from `vacated` the shards that have a holder again, and returns those of other replicas.
    pub(super) fn take_moved(&self, vacated: &mut Vec<usize>) -> Vec<usize> {
        vacated.retain(|shard| self.leases.term(*shard).is_none());
        vacated.extract_if(.., |shard| self.has_other_holder(*shard)).collect()
    }

    /// Opens the gate for those of `won` that are still held. Returns their recent keys, and how many
    /// deletions were dropped.
    pub(super) fn take_up(
        &self,
        won: &[(usize, Term)],
        cx: &Context,
    ) -> Option<(Vec<(K, EnqueueReason)>, u64)> {
        let mut shards = self.shards.write();
        let mut has_taken_up = false;
        for (number, term) in won {
            if let Some(held) = shards[*number].as_mut().filter(|held| held.term.is(term)) {
                held.cx = Some(cx.under_term(term));
                has_taken_up = true;
            }
        }
        has_taken_up.then(|| {
            self.has_passed_over.store(false, Ordering::SeqCst);
            self.recent.lock().recall(|shard| is_taken_up(&shards[shard]))
        })
    }

    /// The sources have been listed for these handovers, so what is still owed holds them up.
    pub(super) fn await_owed_keys(
        &self,
        leaving: &[(usize, Instant)],
        shard_of: impl Fn(&K) -> usize,
    ) {
        let is_leaving = |shard: &usize| leaving.iter().any(|(number, _)| number == shard);
        self.owed.await_all(|key| Some(shard_of(key)).filter(is_leaving));
        let mut shards = self.shards.write();
        for (number, asked) in leaving {
            let handover = shards[*number].as_mut().and_then(|held| held.handover.as_mut());
            if let Some(handover) = handover.filter(|handover| handover.asked == *asked) {
                handover.are_sources_listed = true;
            }
        }
    }

    /// Withdraws the controller's votes.
    pub(super) fn close(&self) {
        self.shards.write().fill_with(|| None);
    }
}

fn is_taken_up(shard: &Option<HeldShard>) -> bool {
    shard.as_ref().is_some_and(|held| held.cx.is_some())
}
