//! The state of a manager and its controllers that handles can see and wait on.

use std::collections::BTreeMap;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::{Condvar, Mutex};

use super::task::TaskRecord;
use crate::clock::{Clock, FOREVER};
use crate::control_error::ControlError;
use crate::election::HeldLeases;
use crate::observe::{HelperStatus, Mailbox, Snapshot};
use crate::runtime::Monitor;
use crate::wait_error::WaitError;

#[derive(Default)]
pub(super) struct Registry {
    state: Mutex<RegistryState>,
    changed: Condvar,
    /// A copy for the election's thread, which must not wait for whoever holds `state`.
    is_ready: AtomicBool,
}

#[derive(Default)]
pub(super) struct RegistryState {
    pub(super) phase: Phase,
    pub(super) members: BTreeMap<u64, Member>,
    pub(super) clock: Clock,
    pub(super) leases: Option<Arc<HeldLeases>>,
    pub(super) tasks: Vec<Arc<TaskRecord>>,
    /// Of the helper threads, while the manager has threads.
    pub(super) mailboxes: Vec<Arc<Mailbox>>,
    next_id: u64,
}

#[derive(Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    NotStarted,
    Running,
    /// Asked to stop, or ended with this error.
    Over(Option<Arc<str>>),
}

pub(super) struct Member {
    name: Arc<str>,
    monitor: Option<Arc<dyn Monitor>>,
    pub(super) ready: bool,
    /// Kept here too, so that a controller can be paused before it starts.
    paused: bool,
    /// One that was started through a handle does not hold up the manager's readiness.
    is_essential: bool,
}

impl Registry {
    pub(super) fn update<T>(&self, update: impl FnOnce(&mut RegistryState) -> T) -> T {
        let mut state = self.state.lock();
        let result = update(&mut state);
        self.is_ready.store(state.is_ready(), Ordering::Relaxed);
        self.changed.notify_all();
        result
    }

    pub(super) fn is_ready(&self) -> bool {
        self.is_ready.load(Ordering::Relaxed)
    }

    /// Adds a controller, under `name` or, if that is taken, under `name-2` and so on.
    pub(super) fn register(&self, name: &str, is_essential: bool) -> (u64, Arc<str>) {
        let mut state = self.state.lock();
        let mut unique: Arc<str> = name.into();
        let mut number: usize = 1;
        while state.members.values().any(|member| member.name == unique) {
            number += 1;
            unique = format!("{name}-{number}").into();
        }
        let id = state.next_id;
        state.next_id += 1;
        let member = Member {
            name: Arc::clone(&unique),
            monitor: None,
            ready: false,
            paused: false,
            is_essential,
        };
        state.members.insert(id, member);
        (id, unique)
    }

    pub(super) fn update_member(&self, id: u64, update: impl FnOnce(&mut Member)) {
        self.update(|state| state.members.get_mut(&id).map(update));
    }

    pub(super) fn attach(&self, id: u64, monitor: Arc<dyn Monitor>) {
        self.update_member(id, |member| {
            monitor.set_paused(member.paused);
            (member.monitor, member.ready) = (Some(monitor), false);
        });
    }

    pub(super) fn monitor(&self, controller: &str) -> Result<Arc<dyn Monitor>, ControlError> {
        self.state.lock().member(controller)?.monitor.clone().ok_or(ControlError::NotRunning)
    }

    /// Returns whether that changed anything.
    pub(super) fn set_paused(&self, controller: &str, paused: bool) -> Result<bool, ControlError> {
        let mut state = self.state.lock();
        let member = state.member(controller)?;
        if let Some(monitor) = &member.monitor {
            monitor.set_paused(paused);
        }
        Ok(mem::replace(&mut member.paused, paused) != paused)
    }

    /// Blocks until `answer` gives one, for at most `timeout` of real time.
    pub(super) fn wait(
        &self,
        timeout: Duration,
        mut answer: impl FnMut(&RegistryState) -> Option<Result<(), WaitError>>,
    ) -> Option<Result<(), WaitError>> {
        let mut state = self.state.lock();
        self.changed.wait_while_for(
            &mut state,
            |state| answer(state).is_none(),
            timeout.min(FOREVER),
        );
        answer(&state)
    }

    /// Names the first source that is not synced, among one controller's or everyone's.
    pub(super) fn what_is_missing(&self, only: Option<u64>) -> Option<Arc<str>> {
        let state = self.state.lock();
        if state.phase == Phase::NotStarted {
            return Some("the manager has not been run".into());
        }
        let members = state.members.iter().filter(|(id, _)| only.is_none_or(|only| only == **id));
        members.map(|(_, member)| member).filter(|member| !member.ready).find_map(|member| {
            let source =
                member.monitor.as_ref()?.sources().into_iter().find(|source| !source.synced)?;
            let why = source.last_error.map(|error| format!(": {error}")).unwrap_or_default();
            Some(format!("{} waits for {}{why}", member.name, source.name).into())
        })
    }

    pub(super) fn is_idle(&self) -> bool {
        let state = self.state.lock();
        let is_idle =
            |member: &Member| member.monitor.as_ref().is_some_and(|monitor| monitor.is_idle());
        state.is_ready() && state.members.values().all(is_idle)
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let snapshot = self.snapshot_without_controllers();
        let monitors: Vec<Arc<dyn Monitor>> = self
            .state
            .lock()
            .members
            .values()
            .filter_map(|member| member.monitor.clone())
            .collect();
        Snapshot {
            controllers: monitors.iter().map(|monitor| monitor.status()).collect(),
            ..snapshot
        }
    }

    pub(super) fn snapshot_without_controllers(&self) -> Snapshot {
        let state = self.state.lock();
        let (running, ready) = (state.phase == Phase::Running, state.is_ready());
        let taken = state.clock.now();
        let election = state.leases.as_ref().map(|leases| leases.status(taken));
        let tasks = state.tasks.iter().map(|task| task.status(taken)).collect();
        let timers = (!state.mailboxes.is_empty())
            .then(|| HelperStatus::new("timers", state.clock.overdue(taken)));
        let helpers = timers
            .into_iter()
            .chain(state.mailboxes.iter().map(|mailbox| mailbox.status(taken)))
            .collect();
        Snapshot { taken, running, ready, controllers: Vec::new(), election, tasks, helpers }
    }
}

impl RegistryState {
    fn member(&mut self, name: &str) -> Result<&mut Member, ControlError> {
        self.members
            .values_mut()
            .find(|member| &*member.name == name)
            .ok_or(ControlError::UnknownController)
    }

    pub(super) fn is_ready(&self) -> bool {
        self.phase == Phase::Running
            && self.members.values().all(|member| member.ready || !member.is_essential)
    }

    /// The error for a wait, if the manager is over.
    pub(super) fn ended(&self) -> Option<WaitError> {
        match &self.phase {
            Phase::Over(error) => Some(error.clone().map_or(WaitError::Stopped, WaitError::Failed)),
            _ => None,
        }
    }

    /// The first error is the one that is kept.
    pub(super) fn end(&mut self, error: Option<Arc<str>>) {
        if !matches!(self.phase, Phase::Over(Some(_))) {
            self.phase = Phase::Over(error);
        }
    }
}
