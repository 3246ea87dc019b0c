//! What the replicas reconcile, and how far they have got with it.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use steadyloop::Context;
use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page, Watch, WatchError};

use crate::faults::{Faults, Part};
use crate::key::{Id, Key, Route};
use crate::{ms, pause};

#[derive(Default)]
pub(crate) struct World(Mutex<Rows>);

#[derive(Default)]
struct Rows {
    by_id: BTreeMap<Id, Row>,
    /// Each change, and whether it was a deletion. The Nth made version N.
    changes: Vec<(Id, bool)>,
}

struct Row {
    key: Key,
    version: u64,
    /// For good: no id is used twice.
    is_deleted: bool,
    /// The highest version that a successful reconcile began with.
    reconciled: u64,
}

impl World {
    pub(crate) fn create(&self, route: Route, panics_after: Option<usize>) -> Id {
        let mut rows = self.0.lock();
        let id = Id(route, rows.by_id.len());
        let key = Key::new(id, panics_after);
        rows.by_id.insert(id, Row { key, version: 0, is_deleted: false, reconciled: 0 });
        rows.change(id, false);
        id
    }

    pub(crate) fn update(&self, id: Id) {
        self.0.lock().change(id, false);
    }

    pub(crate) fn delete(&self, id: Id) {
        self.0.lock().change(id, true);
    }

    pub(crate) fn key(&self, id: Id) -> Key {
        self.0.lock().by_id[&id].key.copy()
    }

    pub(crate) fn version(&self, id: Id) -> u64 {
        self.0.lock().by_id[&id].version
    }

    pub(crate) fn is_deleted(&self, id: Id) -> bool {
        self.0.lock().by_id[&id].is_deleted
    }

    pub(crate) fn list(&self, route: Route) -> Vec<(Key, u64)> {
        self.0.lock().present(route).map(|row| (row.key.copy(), row.version)).collect()
    }

    pub(crate) fn mark_reconciled(&self, id: Id, version: u64) {
        let mut rows = self.0.lock();
        let row = rows.by_id.get_mut(&id).unwrap();
        row.reconciled = row.reconciled.max(version);
    }

    /// The keys that no reconcile has seen as they are now.
    pub(crate) fn unreconciled(&self) -> Vec<Id> {
        let rows = self.0.lock();
        rows.by_id
            .iter()
            .filter(|(_, row)| row.reconciled < row.version)
            .map(|(id, _)| *id)
            .collect()
    }

    pub(crate) fn changes(&self) -> usize {
        self.0.lock().changes.len()
    }
}

impl Rows {
    fn change(&mut self, id: Id, is_deletion: bool) {
        self.changes.push((id, is_deletion));
        let row = self.by_id.get_mut(&id).unwrap();
        row.version = self.changes.len() as u64;
        row.is_deleted = is_deletion;
    }

    fn present(&self, route: Route) -> impl Iterator<Item = &Row> {
        self.by_id.values().filter(move |row| row.key.id.0 == route && !row.is_deleted)
    }
}

/// One replica's list and watch of the keys of [`Route::Informer`].
#[derive(Clone)]
pub(crate) struct Connection {
    pub(crate) world: Arc<World>,
    pub(crate) faults: Arc<Faults>,
}

struct Stream {
    connection: Connection,
    version: u64,
}

impl ListWatch for Connection {
    type Key = Id;
    type Object = ();

    fn name(&self) -> String {
        format!("{:?}", Part::Informer)
    }

    fn list(&self, _: Option<&str>, _: &Context) -> Result<Page<Id, ()>, WatchError> {
        self.faults.call(Part::Informer).map_err(WatchError::failed)?;
        let rows = self.world.0.lock();
        let items = rows.present(Route::Informer).map(|row| Item::new(row.key.id, row.version, ()));
        Ok(Page::new(items.collect(), rows.changes.len() as u64))
    }

    fn watch(&self, after: u64, _: &Context) -> Result<BoxWatch<Id, ()>, WatchError> {
        self.faults.call(Part::Informer).map_err(WatchError::failed)?;
        Ok(Box::new(Stream { connection: self.clone(), version: after }))
    }
}

impl Watch<Id, ()> for Stream {
    fn next(&mut self, cx: &Context) -> Result<Option<Event<Id, ()>>, WatchError> {
        let Connection { world, faults } = &self.connection;
        // A watch that hangs looks like a quiet one, so it closes, and the next call meets the fault.
        while !cx.stop().is_stopped() && !faults.is_broken(Part::Informer) {
            let change = world.0.lock().changes.get(self.version as usize).copied();
            let Some((id, is_deletion)) = change else {
                pause(ms(5));
                continue;
            };
            self.version += 1;
            match (id.0, is_deletion) {
                (Route::Informer, true) => return Ok(Some(Event::Delete(id, self.version))),
                (Route::Informer, false) => {
                    return Ok(Some(Event::Put(Item::new(id, self.version, ()))));
                }
                _ => {}
            }
        }
        Ok(None)
    }
}
