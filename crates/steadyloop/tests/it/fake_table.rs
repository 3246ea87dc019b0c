//! A versioned table that can be listed and watched, and told to misbehave.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard};

use steadyloop::Context;
use steadyloop::crossbeam_channel::{Receiver, Sender, unbounded};
use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page, Watch, WatchError};

use crate::probe::Key;

/// A value that does not decode.
pub(crate) const GARBLED: u32 = u32::MAX;

#[derive(Clone, Default)]
pub(crate) struct Table(Arc<Mutex<State>>);

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Row {
    pub(crate) key: Key,
    pub(crate) value: u32,
    version: u64,
    uid: u64,
}

type Answer = Result<Event<Key, Row>, WatchError>;

#[derive(Default)]
pub(crate) struct State {
    rows: BTreeMap<Key, Row>,
    version: u64,
    history: Vec<(Row, bool)>,
    watchers: Vec<Sender<Answer>>,
    /// Answers that come before the honest ones.
    pub(crate) scripted_lists: VecDeque<Result<Page<Key, Row>, WatchError>>,
    pub(crate) list_fault: Option<fn() -> WatchError>,
    pub(crate) watch_fault: Option<fn() -> WatchError>,
    pub(crate) stream_fault: Option<fn() -> WatchError>,
    /// Open watches hear nothing.
    pub(crate) silent: bool,
    pub(crate) lists: Vec<Option<String>>,
    pub(crate) watches: Vec<u64>,
    pub(crate) read_fault: Option<fn() -> WatchError>,
    pub(crate) reads: Vec<Key>,
}

impl Row {
    pub(crate) fn item(key: Key, value: u32, version: u64) -> Item<Key, Row> {
        Self { key, value, version, uid: 0 }.to_item()
    }

    fn to_item(self) -> Item<Key, Row> {
        match self.value {
            GARBLED => Item::unreadable(self.key, self.version, "expected a number"),
            _ => Item::new(self.key, self.version, self).uid(self.uid),
        }
    }

    fn to_event(self, is_deleted: bool) -> Event<Key, Row> {
        if is_deleted { Event::Delete(self.key, self.version) } else { Event::Put(self.to_item()) }
    }
}

impl Table {
    pub(crate) fn of(keys: &[Key]) -> Self {
        let table = Self::default();
        keys.iter().for_each(|key| _ = table.put(key, 1));
        table
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(|poisoned| poisoned.into_inner())
    }

    pub(crate) fn put(&self, key: Key, value: u32) -> u64 {
        let mut state = self.state();
        let version = state.version + 1;
        let uid = state.rows.get(key).map_or(version, |row| row.uid);
        let row = Row { key, value, version, uid };
        state.rows.insert(key, row);
        state.publish(row, false)
    }

    pub(crate) fn delete(&self, key: Key) -> u64 {
        let mut state = self.state();
        let row = Row { version: state.version + 1, ..state.rows.remove(key).unwrap() };
        state.publish(row, true)
    }

    /// A write that no list or watch of this table shows.
    pub(crate) fn write_elsewhere(&self) -> u64 {
        let mut state = self.state();
        state.version += 1;
        state.version
    }

    /// Starts again from version 0 with these rows, as after a restore from a backup.
    pub(crate) fn restore(&self, rows: &[(Key, u32)]) {
        let lists = std::mem::take(&mut self.state().lists);
        *self.state() = State { lists, ..State::default() };
        rows.iter().for_each(|(key, value)| _ = self.put(key, *value));
    }

    pub(crate) fn send(&self, event: Event<Key, Row>) {
        self.state().watchers.last().unwrap().send(Ok(event)).unwrap();
    }

    pub(crate) fn close_watches(&self) {
        self.state().watchers.clear();
    }
}

impl State {
    fn publish(&mut self, row: Row, is_deleted: bool) -> u64 {
        self.version = row.version;
        self.history.push((row, is_deleted));
        if !self.silent {
            self.watchers.retain(|watcher| watcher.send(Ok(row.to_event(is_deleted))).is_ok());
        }
        row.version
    }
}

impl ListWatch for Table {
    type Key = Key;
    type Object = Row;

    fn name(&self) -> String {
        "rows".to_owned()
    }

    fn list(&self, token: Option<&str>, _: &Context) -> Result<Page<Key, Row>, WatchError> {
        let mut state = self.state();
        state.lists.push(token.map(str::to_owned));
        if let Some(fault) = state.list_fault {
            return Err(fault());
        }
        state.scripted_lists.pop_front().unwrap_or_else(|| {
            Ok(Page::new(state.rows.values().map(|row| row.to_item()).collect(), state.version))
        })
    }

    fn watch(&self, after: u64, _: &Context) -> Result<BoxWatch<Key, Row>, WatchError> {
        let mut state = self.state();
        state.watches.push(after);
        if let Some(fault) = state.watch_fault {
            return Err(fault());
        }
        let (sender, answers) = unbounded();
        if let Some(fault) = state.stream_fault {
            sender.send(Err(fault())).unwrap();
        }
        for (row, is_deleted) in state.history.iter().filter(|(row, _)| row.version > after) {
            sender.send(Ok(row.to_event(*is_deleted))).unwrap();
        }
        state.watchers.push(sender);
        Ok(Box::new(Stream(answers)))
    }

    fn current_version(&self, key: &Key, _: &Context) -> Result<Option<u64>, WatchError> {
        let mut state = self.state();
        state.reads.push(key);
        state
            .read_fault
            .map_or(Ok(state.rows.get(key).map(|row| row.version)), |fault| Err(fault()))
    }
}

struct Stream(Receiver<Answer>);

impl Watch<Key, Row> for Stream {
    fn next(&mut self, cx: &Context) -> Result<Option<Event<Key, Row>>, WatchError> {
        steadyloop::crossbeam_channel::select! {
            recv(self.0) -> answer => answer.ok().transpose(),
            recv(cx.stop().receiver()) -> _ => Ok(None),
        }
    }

    fn is_ready(&mut self) -> bool {
        // Under a stepper no other thread sends, so this takes no answer.
        !self.0.is_empty() || self.0.try_recv().is_err_and(|error| error.is_disconnected())
    }
}
