//! One replica's leader elector. Its driver calls [`Campaign::round`] once in each retry period.

use std::sync::Arc;
use std::time::Duration;

use super::Election;
use super::held_leases::HeldLeases;
use super::layout_lock::shard_count;
use super::lease_holder::{LeaseHolder, LeaseSlot, OnLoss};
use super::roster::Roster;
use super::sharding::{Membership, for_each_lease};
use crate::context::Context;
use crate::failure::{BoxError, Panic, repeat_level, report};
use crate::observe::{ActivityWatch, Reporter, Subject};

/// Short, because a process that is told to stop should not wait for a server that hangs.
const RELEASE_DEADLINE: Duration = Duration::from_millis(500);

pub(crate) struct Campaign {
    election: Election,
    /// One for each shard, or a single one without shards.
    leases: Vec<LeaseHolder>,
    held_leases: Arc<HeldLeases>,
    /// Present only with shards.
    membership: Option<Membership>,
    /// Without shards: the sharded replicas that have been seen under the same name.
    sharded_rivals: Roster,
    failed_rounds: u32,
    is_candidate: bool,
    /// Nothing is logged on the election's thread, since a logger may block.
    reporter: Reporter,
    _lock_watch: Arc<ActivityWatch>,
}

impl Campaign {
    pub(crate) fn new(
        election: Election,
        on_loss: &OnLoss,
        reporter: &Reporter,
        cx: &Context,
    ) -> Self {
        let count = election.shards.unwrap_or(1);
        let held_leases = HeldLeases::new(&election, election.shards);
        let subject = Subject {
            reporter: reporter.clone(),
            name: Arc::clone(&election.name),
            source: None,
            stuck_after: Some(election.renew_deadline),
        };
        let lease = |index: usize| {
            let slot = LeaseSlot {
                held_leases: Arc::clone(&held_leases),
                index,
                on_loss: Arc::clone(on_loss),
                reporter: reporter.clone(),
                clock: cx.clock().clone(),
            };
            LeaseHolder::new(&election.lock_name(index), slot)
        };
        Self {
            leases: (0..count).map(lease).collect(),
            membership: election
                .shards
                .map(|count| Membership::new(&election, count, reporter, cx)),
            reporter: reporter.clone(),
            _lock_watch: held_leases.activity.watch(subject, cx.clock()),
            held_leases,
            election,
            sharded_rivals: Roster::default(),
            failed_rounds: 0,
            is_candidate: true,
        }
    }

    pub(crate) fn leases(&self) -> Arc<HeldLeases> {
        Arc::clone(&self.held_leases)
    }

    /// Stops acquiring leases. Those that are held are still renewed.
    pub(crate) fn withdraw(&mut self) {
        self.is_candidate = false;
    }

    /// Tries once to acquire or renew, and returns how long to wait before the next try.
    pub(crate) fn round(&mut self, sources_are_synced: bool, cx: &Context) -> Duration {
        let started = cx.now();
        if let Some(membership) = self.membership.as_mut().filter(|_| sources_are_synced) {
            membership.sources_are_synced();
        }
        let activity = Arc::clone(&self.held_leases.activity);
        let busy = activity.busy(started);
        let problem = problem_of(|| self.try_acquire_or_renew(cx));
        drop(busy);
        self.failed_rounds = problem.as_ref().map_or(0, |_| self.failed_rounds.saturating_add(1));
        if let Some(problem) = problem.as_ref().filter(|_| !cx.stop().is_stopped()) {
            activity.fail(problem, self.failed_rounds);
            self.log(
                repeat_level(self.failed_rounds),
                format!("cannot acquire or renew the lock: {problem}"),
            );
        }
        for lease in &mut self.leases {
            lease.report_slow_handover(&self.election, cx.now());
        }
        self.held_leases.update_status(|status| {
            status.seats = self.leases.iter().map(|lease| lease.status(cx)).collect();
            status.last_error = problem;
        });
        // Jitter only shortens the pause, so that a freed lock is taken within one period.
        let period = self.election.retry_period.mul_f64(1.0 - 0.2 * cx.random().fraction());
        period.saturating_sub(cx.now() - started).max(period / 10)
    }

    /// Releases every lease. No work may be running.
    pub(crate) fn resign(&mut self, cx: &Context) {
        let cx = cx.detached().with_timeout(RELEASE_DEADLINE);
        let Self { election, leases, membership, held_leases, .. } = self;
        let busy = held_leases.activity.busy(cx.now());
        let problem = problem_of(|| {
            let leases = leases.iter_mut().collect();
            let released = for_each_lease(leases, &cx, |lease| lease.release(election, &cx));
            released.and(
                membership.as_mut().map_or(Ok(()), |membership| membership.leave(election, &cx)),
            )
        });
        drop(busy);
        if let Some(problem) = problem {
            self.log(
                log::Level::Warn,
                format!("cannot release the lock, so it will expire: {problem}"),
            );
        }
    }

    fn log(&self, level: log::Level, line: String) {
        let lock = Arc::clone(&self.election.name);
        self.reporter.log(move || log::log!(level, lock = &*lock; "{line}"));
    }

    fn try_acquire_or_renew(&mut self, cx: &Context) -> Result<(), BoxError> {
        let election = &self.election;
        if let Some(membership) = &mut self.membership {
            return membership.try_acquire_or_renew(
                &mut self.leases,
                self.is_candidate,
                election,
                cx,
            );
        }
        let lease = &mut self.leases[0];
        let was_leader = lease.term().is_some();
        lease.check_term(election, cx);
        if was_leader || !self.is_candidate {
            return lease.renew(election, cx);
        }
        lease.read(election, cx)?;
        let shards_in_use = lease.elector.holder(cx.now()).and_then(shard_count);
        if shards_in_use.is_none() && !lease.can_claim(election, cx.now()) {
            return Ok(());
        }
        // Only a list shows sharded replicas of the first release. An election without shards need
        // not be able to list, so a failure is no obstacle.
        let rivals = &mut self.sharded_rivals;
        let best_effort = || cx.with_timeout(election.renew_deadline / 4);
        let is_listed =
            matches!(Panic::catch(|| rivals.refresh(election, &best_effort())), Ok(Ok(_)));
        let obstacle = shards_in_use.map(|count| format!("other replicas use {count} shards"));
        if let Some(obstacle) = obstacle.or_else(|| rivals.obstacle(election, cx.now())) {
            return Err(election.layout_conflict(&obstacle));
        }
        if is_listed {
            let _ = rivals.remove_expired(election, &best_effort());
        }
        let claimed = lease.try_claim(rivals.highest_term().saturating_add(1), election, cx);
        self.is_candidate = election.stands_again || lease.term().is_none();
        claimed
    }
}

/// Runs calls to a user's lock, and returns their error or panic as text.
fn problem_of(calls: impl FnOnce() -> Result<(), BoxError>) -> Option<String> {
    let problem = Panic::catch(|| calls().err().map(|error| report(&*error).to_string()));
    problem.unwrap_or_else(|panic| Some(panic.to_string()))
}
