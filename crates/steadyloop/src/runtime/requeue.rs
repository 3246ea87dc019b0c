//! The one place that decides whether and when a key runs again.

use std::time::Duration;

use crate::action::{Action, Retry};
use crate::queue::{EnqueueReason, ReasonKind, Release, Timer, TimerKind};
use crate::write_log::BarrierEnd;

/// How often a key is tried while the caches of a newly won shard are being listed.
const SHARD_RETRY: Duration = Duration::from_millis(100);

/// What happened to a key that a worker took.
#[derive(Clone, Copy, Debug)]
pub(super) enum Verdict {
    Succeeded(Action),
    Failed(Retry),
    /// It did not run, because this replica has won its shard but may not work on it yet, or
    /// cannot read its stored state.
    Postponed,
    /// It did not run, because this replica does not hold its shard.
    NotOurs,
    /// It did not run, because its stored state says when it will.
    NotDue,
}

/// What is known of the key from before.
#[derive(Clone, Copy, Debug)]
pub(super) struct KeyHistory {
    pub(super) failures: u32,
    pub(super) reason: EnqueueReason,
    pub(super) shard: usize,
}

/// Turns a verdict into the queue's action. `backoff` gives the delay after so many failures.
///
/// If a relist hid a successful reconcile's write, the key runs once more, because no event may come
/// for what was written and undone between two lists. That extra run never causes another.
pub(super) fn decide(
    verdict: Verdict,
    barrier: BarrierEnd,
    history: KeyHistory,
    max_attempts: Option<u32>,
    backoff: impl FnOnce(u32) -> Duration,
) -> Release {
    let failures = history.failures.saturating_add(1);
    let is_spent = max_attempts.is_some_and(|limit| failures >= limit);
    let runs_once_more =
        barrier == BarrierEnd::HiddenByList && history.reason.kind != ReasonKind::HiddenWrite;
    let forget_failures = |timer: Timer| Release { failures: 0, timer: Some(timer) };
    match verdict {
        Verdict::Succeeded(_) if runs_once_more => forget_failures(Timer::new(
            Duration::ZERO,
            TimerKind::Replaceable,
            ReasonKind::HiddenWrite,
        )),
        Verdict::Succeeded(action) => Release::after(action),
        Verdict::Failed(Retry::Backoff) if !is_spent => {
            Release::retry(failures, backoff(failures), TimerKind::Replaceable)
        }
        Verdict::Failed(Retry::NotBefore(delay)) if !is_spent => {
            Release::retry(failures, delay, TimerKind::NotBefore)
        }
        Verdict::Failed(Retry::NotBefore(delay)) => {
            forget_failures(Timer::new(delay, TimerKind::Embargo, ReasonKind::Retry))
        }
        Verdict::Failed(Retry::Backoff | Retry::OnChange) | Verdict::NotOurs | Verdict::NotDue => {
            Release::default()
        }
        Verdict::Postponed => {
            let timer =
                Timer { delay: SHARD_RETRY, kind: TimerKind::Replaceable, reason: history.reason };
            Release { failures: history.failures, timer: Some(timer) }
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::sample::select;
    use proptest::test_runner::{Config, RngSeed};

    use super::*;

    const BACKOFF: Duration = Duration::from_millis(7);

    fn reconcile() -> impl Strategy<Value = (Verdict, BarrierEnd)> {
        let delay = (1..100u64).prop_map(Duration::from_secs);
        let verdict = prop_oneof![
            Just(Verdict::Succeeded(Action::Done)),
            delay.clone().prop_map(|delay| Verdict::Succeeded(Action::RequeueAfter(delay))),
            Just(Verdict::Failed(Retry::Backoff)),
            Just(Verdict::Failed(Retry::OnChange)),
            delay.prop_map(|delay| Verdict::Failed(Retry::NotBefore(delay))),
            Just(Verdict::Postponed),
        ];
        let ends = vec![BarrierEnd::Reached, BarrierEnd::SettledByRead, BarrierEnd::HiddenByList];
        (verdict, select(ends))
    }

    proptest! {
        #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

        /// Follows one key through its reconciles, each of which is caused by the one before, or by a
        /// change if that one set no timer.
        #[test]
        fn a_key_gets_at_most_one_extra_run_and_then_what_it_asked_for(
            reconciles in prop::collection::vec(reconcile(), 1..40),
            max_attempts in prop::option::of(1..6u32),
        ) {
            let change = EnqueueReason::new(ReasonKind::Changed);
            let mut history = KeyHistory { failures: 0, reason: change, shard: 0 };
            let (mut failed_in_a_row, mut is_extra_run) = (0, false);
            for (verdict, barrier) in reconciles {
                let release = decide(verdict, barrier, history, max_attempts, |_| BACKOFF);
                let next_run = release.next_run();
                match verdict {
                    Verdict::Succeeded(action) => {
                        failed_in_a_row = 0;
                        is_extra_run = barrier == BarrierEnd::HiddenByList && !is_extra_run;
                        let asked = match action {
                            Action::RequeueAfter(delay) => Some(delay),
                            Action::Done => None,
                        };
                        prop_assert_eq!(next_run, if is_extra_run { Some(Duration::ZERO) } else { asked });
                    }
                    Verdict::Failed(retry) => {
                        is_extra_run = false;
                        failed_in_a_row += 1;
                        let asked = match retry {
                            Retry::Backoff => Some(BACKOFF),
                            Retry::NotBefore(delay) => Some(delay),
                            Retry::OnChange => None,
                        };
                        let has_attempts = max_attempts.is_none_or(|limit| failed_in_a_row < limit);
                        prop_assert_eq!(next_run, asked.filter(|_| has_attempts));
                        let held_for = release.timer.filter(|timer| timer.kind.defers_adds());
                        let not_before = asked.filter(|_| matches!(retry, Retry::NotBefore(_)));
                        prop_assert_eq!(held_for.map(|timer| timer.delay), not_before);
                        failed_in_a_row *= u32::from(next_run.is_some());
                    }
                    _ => prop_assert_eq!(next_run, Some(SHARD_RETRY)),
                }
                prop_assert_eq!(release.failures, failed_in_a_row);
                let timer = release.timer.filter(|_| next_run.is_some());
                history = KeyHistory { failures: release.failures, reason: timer.map_or(change, |timer| timer.reason), shard: 0 };
            }
        }
    }
}
