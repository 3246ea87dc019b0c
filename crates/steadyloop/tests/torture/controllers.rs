//! The controllers that every replica runs.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use steadyloop::service::{OperationStatus, Operations};
use steadyloop::{
    Action, Backoff, BoxError, Config, Context, Controller, Informer, Sources, source,
};

use crate::faults::Part;
use crate::key::{Id, Key, Route};
use crate::replica::{Parts, STUCK_AFTER};
use crate::world::Connection;
use crate::{ms, pause};

pub(crate) const KEEPER: &str = "keeper";
const ENDLESS_KEYS: usize = 3;

/// Reconciles the world's keys, from every kind of source.
pub(crate) struct Keeper {
    parts: Arc<Parts>,
    informer: Informer<Id, ()>,
    operations: Operations<Key, u64>,
}

/// Its reconciles go on until they are told to stop, so every takeover meets work in flight.
pub(crate) struct Endless(pub(crate) Arc<Parts>);

/// Shares nothing with the others but its manager, and counts its timer's runs.
pub(crate) struct Bystander(pub(crate) Arc<Parts>);

impl Keeper {
    pub(crate) fn new(parts: Arc<Parts>) -> Self {
        let connection =
            Connection { world: Arc::clone(&parts.world), faults: Arc::clone(&parts.faults) };
        let operations = Operations::new("operations").backoff(Backoff::new(ms(2), ms(50)));
        Self { informer: Informer::new(connection), operations, parts }
    }

    fn list(&self, part: Part, route: Route) -> Result<Vec<(Key, u64)>, BoxError> {
        self.parts.faults.call(part)?;
        let listed = self.parts.world.list(route);
        self.parts.seen.lock().extend(listed.iter().map(|(key, _)| key.id));
        Ok(listed)
    }

    fn operate(&self, key: &Key, cx: &Context) -> Action {
        let id = key.id;
        let parts = Arc::clone(&self.parts);
        let operation = move |cx: &Context| {
            let _running = parts.begin(&id.shard_bytes(), format!("the operation of {id:?}"), cx);
            let version = work(&parts, id, cx)?;
            pause(ms(cx.random().below(60)));
            cx.stop().check()?;
            Ok::<_, BoxError>(version)
        };
        let OperationStatus::Done(version) = self.operations.ensure(cx, key, operation) else {
            return Action::Done;
        };
        self.parts.world.mark_reconciled(id, version);
        // The key has changed since that operation began.
        if version < self.parts.world.version(id) { self.operate(key, cx) } else { Action::Done }
    }
}

/// Returns the version that it worked from.
fn work(parts: &Parts, id: Id, cx: &Context) -> Result<u64, BoxError> {
    let version = parts.world.version(id);
    parts.faults.call(Part::Everything)?;
    if parts.world.is_deleted(id) {
        parts.faults.call(Part::CleanUp)?;
    }
    match cx.random().below(20) {
        0 if parts.has_bad_luck.load(Ordering::SeqCst) => return Err("bad luck".into()),
        1 => pause(ms(3)),
        _ => {}
    }
    Ok(version)
}

impl Controller for Keeper {
    type Key = Key;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, Key> {
        let Parts { world, seen, channel, handle, .. } = &*self.parts;
        let poll = source::poll(ms(40), |_| {
            Ok::<_, BoxError>(self.list(Part::Poll, Route::Poll)?.into_iter().map(|(key, _)| key))
        });
        let poll_versions =
            source::poll_versions(ms(25), |_| self.list(Part::PollVersions, Route::PollVersions));
        let informer = self.informer.map_changes(|change| {
            seen.lock().insert(*change.key());
            [world.key(*change.key())]
        });
        Sources::new()
            .with(poll.named(&format!("{:?}", Part::Poll)))
            .with(poll_versions.named(&format!("{:?}", Part::PollVersions)))
            .with(informer)
            .with(source::channel(channel.1.clone()))
            .with(handle.source())
            .with(self.operations.source())
    }

    fn reconcile(&self, key: &Key, cx: &Context) -> Result<Action, BoxError> {
        let _running = self.parts.begin(&key.id.shard_bytes(), format!("{:?}", key.id), cx);
        if key.id.0 == Route::Operation {
            return Ok(self.operate(key, cx));
        }
        self.parts.world.mark_reconciled(key.id, work(&self.parts, key.id, cx)?);
        Ok(Action::Done)
    }

    fn config(&self) -> Config {
        let settings = self.parts.settings;
        Config::new()
            .name(KEEPER)
            .workers(settings.workers)
            .backoff(Backoff::new(ms(5), ms(100)))
            .stuck_after(STUCK_AFTER)
            .resync(settings.resync)
            .debounce(settings.debounce)
    }

    fn shard_bytes(&self, key: &Key) -> Vec<u8> {
        key.id.shard_bytes()
    }
}

impl Controller for Endless {
    type Key = usize;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, usize> {
        Sources::new().with(source::poll(ms(200), |_| Ok::<_, BoxError>(0..ENDLESS_KEYS)))
    }

    fn reconcile(&self, key: &usize, cx: &Context) -> Result<Action, BoxError> {
        let _running = self.0.begin(&self.shard_bytes(key), format!("endless key {key}"), cx);
        self.0.wind_down_slowly(cx);
        Ok(Action::Done)
    }

    fn config(&self) -> Config {
        Config::new().workers(ENDLESS_KEYS).stuck_after(STUCK_AFTER)
    }

    fn shard_bytes(&self, key: &usize) -> Vec<u8> {
        key.to_string().into()
    }
}

impl Controller for Bystander {
    type Key = ();
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, ()> {
        Sources::new().with(source::every(ms(3_600_000), ()))
    }

    fn reconcile(&self, (): &(), _: &Context) -> Result<Action, BoxError> {
        self.0.bystander_runs.fetch_add(1, Ordering::SeqCst);
        Ok(Action::RequeueAfter(ms(20)))
    }

    fn config(&self) -> Config {
        Config::new().workers(1).on_every_replica()
    }
}
