//! Asks the server for an owner's dependents, which a lagging cache could miss.
//!
//! A kind that keeps failing is asked ever less often, and by one worker at a time, so that it
//! costs other deletions neither requests nor workers. That is tracked for each namespace, since a
//! dead conversion webhook fails only the lists that have something to convert.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use steadyloop::Context;
use steadyloop_kube::{Client, Kind, Result};

use super::graph::reference;
use crate::requests::is_unsupported;
use crate::view::{AnyObject, Meta};

/// How long a kind must fail before it counts as broken.
const PATIENCE: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
/// Longer than an owner's backoff, so that an outage is forgotten only when no owner waits for it.
const FORGET_AFTER: Duration = Duration::from_secs(15 * 60);

/// A kind in one namespace, or in all if that is empty.
type Collection = (Kind, String);

pub(super) struct DependentFinder {
    client: Client,
    outages: Mutex<BTreeMap<Collection, Outage>>,
}

/// The lists of one collection that have failed in a row.
struct Outage {
    since: Instant,
    next_try: Instant,
    last: Unlisted,
}

/// What one look at every kind found.
#[derive(Default)]
pub(super) struct Dependents {
    pub(super) found: Vec<(Kind, Meta)>,
    pub(super) unlisted: Vec<Unlisted>,
}

/// A kind that may hold more dependents.
#[derive(Clone)]
pub(super) struct Unlisted {
    /// The kind, and why it could not be listed.
    pub(super) problem: String,
    /// Whether it has failed for so long that it will not soon recover.
    pub(super) is_broken: bool,
}

impl DependentFinder {
    pub(super) fn new(client: &Client) -> Self {
        Self { client: client.clone(), outages: Mutex::default() }
    }

    /// Looks among `kinds`, giving each at most `timeout`. It fails only if `cx` stops.
    pub(super) fn find(
        &self,
        cx: &Context,
        kinds: Vec<Kind>,
        owner: &Meta,
        timeout: Option<Duration>,
    ) -> Result<Dependents> {
        self.outages.lock().retain(|_, outage| cx.now() < outage.next_try + FORGET_AFTER);
        let mut dependents = Dependents::default();
        let is_in_reach = |kind: &Kind| kind.is_namespaced() || owner.namespace().is_empty();
        for kind in kinds.into_iter().filter(is_in_reach) {
            let collection: Collection = (kind, owner.namespace().to_owned());
            if let Err(unlisted) = self.take_turn(&collection, cx.now()) {
                dependents.unlisted.push(unlisted);
                continue;
            }
            let limited = timeout.map(|timeout| cx.with_timeout(timeout));
            match self.list(limited.as_ref().unwrap_or(cx), &collection) {
                Ok((served, objects)) => {
                    self.outages.lock().remove(&collection);
                    let owned = objects.into_iter().map(|object| object.meta);
                    let owned = owned.filter(|object| reference(object, owner).is_some());
                    dependents.found.extend(owned.map(|object| (served.clone(), object)));
                }
                Err(error) => {
                    cx.stop().check()?;
                    let timed_out = limited.is_some_and(|limited| limited.stop().is_stopped());
                    let why = if timed_out { "no answer in time" } else { error.message() };
                    dependents.unlisted.push(self.note_failure(collection, why, cx.now()));
                }
            }
        }
        Ok(dependents)
    }

    /// The objects, and the version of `kind` in which they are served.
    fn list(&self, cx: &Context, (kind, namespace): &Collection) -> Result<(Kind, Vec<AnyObject>)> {
        let list = |kind: &Kind| self.client.dynamic(kind).within(namespace).list(cx);
        let objects = match list(kind) {
            Err(error) if error.is_not_found() => {
                let discovery = self.client.discover(cx)?;
                let is_unknown =
                    discovery.failures().any(|(version, _)| version == kind.api_version());
                match discovery.kinds().find(|other| other.is(kind.api_version(), kind.name())) {
                    Some(moved) if moved != kind => return Ok((moved.clone(), list(moved)?)),
                    None if !is_unknown => Vec::new(),
                    // A server that is starting answers 404 for kinds that it will serve.
                    _ => return Err(error),
                }
            }
            Err(error) if is_unsupported(&error) => Vec::new(),
            listed => listed?,
        };
        Ok((kind.clone(), objects))
    }

    /// Gives the last failure, if `collection` is not due another try.
    fn take_turn(&self, collection: &Collection, now: Instant) -> Result<(), Unlisted> {
        match self.outages.lock().get_mut(collection) {
            Some(outage) if now < outage.next_try => return Err(outage.last.clone()),
            Some(outage) => outage.pause(now),
            None => {}
        }
        Ok(())
    }

    fn note_failure(&self, collection: Collection, why: &str, now: Instant) -> Unlisted {
        let mut outages = self.outages.lock();
        let earlier = outages.get(&collection);
        let since = earlier.map_or(now, |outage| outage.since);
        let was_broken = earlier.is_some_and(|outage| outage.last.is_broken);
        let is_broken = now.saturating_duration_since(since) >= PATIENCE;
        let last = Unlisted { problem: format!("{}: {why}", collection.0), is_broken };
        let mut outage = Outage { since, next_try: now, last: last.clone() };
        outage.pause(now);
        outages.insert(collection, outage);
        drop(outages);
        if is_broken && !was_broken {
            log::warn!("foreground deletions pass over the unlistable kind {}", last.problem);
        }
        last
    }
}

impl Outage {
    fn pause(&mut self, now: Instant) {
        let lasted = now.saturating_duration_since(self.since);
        self.next_try = now + (lasted / 2).min(LONGEST_PAUSE);
    }
}
