//! A stand-in for the cluster's master, which offers what its nodes have free to one framework.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use steadyloop::BoxError;
use steadyloop::service::{Broadcaster, Subscriber};

use crate::book::Offer;
use crate::pending::Task;

pub(crate) const NODES: [&str; 2] = ["node-1", "node-2"];
pub(crate) const NODE_CPUS: u32 = 4;

#[derive(Clone)]
pub(crate) enum Event {
    Offer(Offer),
    TaskLost,
}

pub(crate) struct Master {
    state: Mutex<State>,
    events: Broadcaster<Event>,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) framework: Option<String>,
    pub(crate) is_connected: bool,
    pub(crate) running: BTreeMap<&'static str, (Task, &'static str)>,
    pub(crate) launches: usize,
    registrations: u32,
    /// The one offer for each node that can still be taken up.
    offers: BTreeMap<&'static str, u64>,
    offers_made: u64,
}

impl Master {
    pub(crate) fn new() -> Self {
        Self { state: Mutex::default(), events: Broadcaster::new(256) }
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    /// Returns the framework's identity, which is a new one unless `known_as` is remembered.
    pub(crate) fn register(&self, known_as: Option<&str>) -> (String, Subscriber<Event>) {
        let (mut state, events) = (self.state(), self.events.subscribe());
        state.registrations += 1;
        let remembered = state.framework.take().filter(|it| Some(&**it) == known_as);
        let framework = remembered.unwrap_or_else(|| format!("framework-{}", state.registrations));
        (state.framework, state.is_connected) = (Some(framework.clone()), true);
        NODES.iter().for_each(|node| self.offer(&mut state, node));
        (framework, events)
    }

    pub(crate) fn launch(&self, task: Task, offer: &Offer) -> Result<(), BoxError> {
        let mut state = self.state();
        if state.offers.get(offer.node) != Some(&offer.id) {
            return Err(format!("offer {} is no longer open", offer.id).into());
        }
        state.running.insert(task.name, (task, offer.node));
        state.launches += 1;
        self.offer(&mut state, offer.node);
        Ok(())
    }

    pub(crate) fn decline(&self, offer: &Offer) {
        let mut state = self.state();
        if state.offers.get(offer.node) == Some(&offer.id) {
            self.offer(&mut state, offer.node);
        }
    }

    pub(crate) fn lose(&self, task: &str) {
        self.state().running.remove(task);
        self.events.send(Event::TaskLost);
    }

    fn offer(&self, state: &mut State, node: &'static str) {
        let tasks = state.running.values().filter(|(_, host)| *host == node);
        let cpus = NODE_CPUS - tasks.map(|(task, _)| task.cpus).sum::<u32>();
        state.offers_made += 1;
        state.offers.insert(node, state.offers_made);
        self.events.send(Event::Offer(Offer { id: state.offers_made, node, cpus }));
    }
}
