//! What must come true at each stage, and which faults excuse it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use steadyloop::observe::NoticeKind;

use super::{Outcome, Scenario};
use crate::faults::{Fault, PROCESS, Part};
use crate::key::{Id, Route};
use crate::replica::{Parts, Replica};
use crate::{Rule, Violation, ms, pause, symptoms};

impl Scenario {
    /// Ends every fault, and waits until nothing is left of them.
    pub(super) fn heal(&mut self) -> Outcome {
        self.tell("everything is healed".to_owned());
        self.end_faults();
        self.wait(Rule::NoSilence, "a stop ends", |this| {
            let running = this.stopping.iter().filter(|replica| !replica.thread.is_finished());
            running.map(|replica| format!("replica {}", replica.parts.number)).collect()
        })?;
        for replica in self.stopping.drain(..) {
            if let Err(error) = replica.thread.join().unwrap() {
                let what = format!("replica {} ended: {error:?}", replica.parts.number);
                return Err(Violation { rule: Rule::Isolation, what });
            }
        }
        self.wait(Rule::Isolation, "replicas recover", |this| {
            let unready = this.replicas.iter().filter(|replica| !replica.snapshot().ready);
            let unready = unready.map(|replica| format!("replica {}", replica.parts.number));
            unready.chain(this.replicas.iter().flat_map(symptoms::troubles)).collect()
        })?;
        self.wait(Rule::Isolation, "the shards are shared evenly", |this| {
            let held: Vec<usize> = this.replicas.iter().map(Replica::leases_held).collect();
            let leases = this.settings.leases();
            let is_even = held.iter().all(|count| *count <= leases.div_ceil(held.len()))
                && held.iter().sum::<usize>() == leases;
            unless(is_even || held.is_empty(), || this.shares())
        })
    }

    /// A newcomer cannot know what vanished before it came, so the holder must finish that first.
    pub(super) fn hand_over_vanished_keys(&mut self) -> Outcome {
        let routes = Route::ALL.into_iter().filter(|route| route.is_listed());
        let ids: Vec<Id> =
            routes.cycle().take(90).map(|route| self.world.create(route, None)).collect();
        let left = |this: &Self| this.unreconciled(&ids);
        self.wait(Rule::NoKeyLost, "new keys run", left)?;
        self.break_part(0, Part::CleanUp, Fault::Fails);
        ids.iter().for_each(|id| self.world.delete(*id));
        self.join();
        // A lost term is no handover. Those keys run when the first replica is alone again.
        let is_void = |this: &Self| this.replicas[0].has_lost_a_term();
        self.wait(Rule::NoSilence, "a kept shard is named", |this| {
            let is_named = symptoms::says_that_it_keeps_a_shard(&this.replicas[0]);
            if is_named || is_void(this) { Vec::new() } else { left(this) }
        })?;
        self.heal()?;
        self.wait(Rule::NoKeyLost, "vanished keys run before their shard moves", |this| {
            if is_void(this) { Vec::new() } else { left(this) }
        })?;
        if is_void(self) {
            println!(
                "the handover was not checked, because the machine was too slow to keep a term"
            );
        }
        Ok(())
    }

    pub(super) fn check_time_and_leadership(&mut self) -> Outcome {
        self.wait_for_counts(Rule::OneOwner, "time-outs fire", |parts| Some(&parts.timeouts))?;
        if self.replicas.iter().any(can_reach_lock) {
            self.wait_amid_changes(Rule::OneOwner, "those who reach the lock hold it", |this| {
                let able = this.replicas.iter().filter(|replica| can_reach_lock(replica));
                let held: usize = able.map(Replica::leases_held).sum();
                unless(held == this.settings.leases(), || this.shares())
            })?;
        }
        self.wait(Rule::OneOwner, "deposed work is told to stop", |this| this.ledger.untold())
    }

    pub(super) fn check_broken_parts_are_named(&mut self) -> Outcome {
        self.wait_amid_changes(Rule::NoSilence, "broken parts are named", |this| {
            let mut unnamed: Vec<String> = Vec::new();
            for replica in &this.replicas {
                let Parts { number, faults, .. } = &*replica.parts;
                for (part, fault) in faults.all() {
                    // A source logs its own failures, so it may never get to the third.
                    let is_held_up = faults.hangs(Part::Everything)
                        || fault != Fault::Hangs
                            && PROCESS.hangs(Part::Logger)
                            && !matches!(part, Part::Lock | Part::Task);
                    if !is_held_up && !symptoms::is_named(replica, part, fault) {
                        unnamed.push(format!("{part:?} {fault:?} on replica {number}"));
                    }
                }
            }
            unnamed
        })
    }

    pub(super) fn check_the_rest_works(&mut self) -> Outcome {
        self.wait_for_counts(Rule::Isolation, "another controller runs", |parts| {
            // A worker calls the observer, and logs its panic.
            let is_held_up = parts.faults.hangs(Part::Observer)
                || parts.faults.is_broken(Part::Observer) && PROCESS.hangs(Part::Logger);
            (!is_held_up).then_some(&parts.bystander_runs)
        })?;
        // Workers call the logger and the observers, and a takeover waits for a fresh list.
        let is_held_up = |replica: &Replica| {
            let faults = &replica.parts.faults;
            faults.hangs(Part::Observer) || faults.is_broken(Part::Informer)
        };
        let able: Vec<&Replica> = self.replicas.iter().filter(|it| can_reach_lock(it)).collect();
        if able.is_empty() || able.iter().any(|it| is_held_up(it)) || PROCESS.hangs(Part::Logger) {
            return Ok(());
        }
        let is_broken = |part: Part| able.iter().any(|it| it.parts.faults.is_broken(part));
        let routes = Route::ALL.into_iter().filter(|route| match route {
            Route::Poll => !is_broken(Part::Poll),
            Route::PollVersions => !is_broken(Part::PollVersions),
            _ => true,
        });
        let ids: Vec<Id> = routes.map(|route| self.world.create(route, None)).collect();
        self.present.extend(&ids);
        for replica in &self.replicas {
            ids.iter().for_each(|id| replica.send(*id));
        }
        self.wait(Rule::Isolation, "keys from sound sources run", |this| this.unreconciled(&ids))
    }

    /// The first replica wins every shard, and with it whatever it has passed over.
    pub(super) fn finish_on_one_replica(&mut self) -> Outcome {
        while self.replicas.len() > 1 {
            self.stop(1);
        }
        self.heal()?;
        self.wait(Rule::NoKeyLost, "every accepted key runs", |this| {
            let reported = this.reported_panics();
            let seen = this.replicas[0].parts.seen.lock().clone();
            let is_owed = |id: &Id| {
                let was_accepted = !this.world.is_deleted(*id) || seen.contains(id);
                was_accepted && !reported.contains(&id.panic_message())
            };
            let owed = this.world.unreconciled().into_iter().filter(is_owed);
            owed.map(|id| format!("{id:?}, deleted: {}", this.world.is_deleted(id))).collect()
        })
    }

    /// A drain runs or counts the keys that were accepted just before it, even if a poll holds it up.
    pub(super) fn stop_the_last(&mut self) -> Outcome {
        let parts = Arc::clone(&self.replicas[0].parts);
        let is_held_up = self.plan.below(2) == 0;
        if is_held_up {
            self.break_part(0, Part::Poll, Fault::Hangs);
            self.check_broken_parts_are_named()?;
        }
        // A drain does not wait for a retry, nor for a shard that is still being taken up.
        parts.has_bad_luck.store(false, Ordering::SeqCst);
        let lost_terms = count_lost_terms(&parts);
        self.send_a_key_for_each_shard()?;
        let routes = [Route::Handle, Route::Channel].into_iter().cycle().take(60);
        let ids: Vec<Id> = routes.map(|route| self.world.create(route, None)).collect();
        ids.iter().for_each(|id| self.replicas[0].send(*id));
        self.stop(0);
        if is_held_up {
            pause(ms(200));
        }
        self.heal()?;
        let reported: usize = parts.notices.lock().iter().map(symptoms::dropped_keys).sum();
        let accepted_and_left = self.unreconciled(&ids).len().saturating_sub(parts.channel.1.len());
        let is_bound = self.settings.drain.is_some() && lost_terms == count_lost_terms(&parts);
        if is_bound && reported < accepted_and_left {
            let what = format!("a drain left {accepted_and_left} keys, and reported {reported}");
            return Err(Violation { rule: Rule::NoKeyLost, what });
        }
        self.ledger.check()
    }

    fn send_a_key_for_each_shard(&mut self) -> Outcome {
        let mut ids: Vec<Id> = Vec::new();
        let mut shards: BTreeSet<usize> = BTreeSet::new();
        while shards.len() < self.settings.leases() {
            let id = self.world.create(Route::Handle, None);
            shards.insert(self.ledger.shard_of(&id.shard_bytes()));
            self.replicas[0].send(id);
            ids.push(id);
        }
        self.wait(Rule::NoKeyLost, "sent keys run", |this| this.unreconciled(&ids))
    }

    fn unreconciled(&self, ids: &[Id]) -> Vec<String> {
        let left = self.world.unreconciled().into_iter().filter(|id| ids.contains(id));
        left.map(|id| format!("{id:?}")).collect()
    }

    fn shares(&self) -> Vec<String> {
        let describe = |replica: &Replica| {
            let (number, held) = (replica.parts.number, replica.leases_held());
            let reasons = symptoms::reasons_to_keep_shards(replica);
            format!("replica {number} holds {held}, and keeps some because: {reasons:?}")
        };
        self.replicas.iter().map(describe).collect()
    }

    fn reported_panics(&self) -> BTreeSet<String> {
        let notices = self.all_parts.iter().flat_map(|parts| parts.notices.lock().clone());
        let messages = notices.filter_map(|notice| match notice.kind {
            NoticeKind::Panic(panic) => Some(panic.message().to_owned()),
            _ => None,
        });
        messages.collect()
    }
}

fn can_reach_lock(replica: &Replica) -> bool {
    !replica.parts.faults.is_broken(Part::Lock)
}

fn count_lost_terms(parts: &Parts) -> usize {
    parts.notices.lock().iter().filter(|notice| notice.kind == NoticeKind::LeadershipLost).count()
}

fn unless(is_met: bool, missing: impl FnOnce() -> Vec<String>) -> Vec<String> {
    if is_met { Vec::new() } else { missing() }
}
