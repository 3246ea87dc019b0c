//! A database table that can be watched, and a short way to write a controller.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use parking_lot::Mutex;
use steadyloop::crossbeam_channel::{Sender, unbounded};
use steadyloop::informer::{BoxWatch, Event, Item, ListWatch, Page, WatchError, Wrote};
use steadyloop::{Action, BoxError, Config, Context, Controller, Informer, Source, Sources};
use steadyloop_sim::{Call, Injected, Sim};

pub(crate) trait Value: Clone + Debug + PartialEq + Send + Sync + 'static {}

impl<T: Clone + Debug + PartialEq + Send + Sync + 'static> Value for T {}

#[derive(Clone)]
pub(crate) struct Table<T> {
    sim: Sim,
    name: &'static str,
    state: Arc<Mutex<State<T>>>,
}

#[derive(Clone, Debug)]
pub(crate) struct Row<T> {
    pub(crate) key: String,
    pub(crate) value: T,
    pub(crate) version: u64,
    /// The version at which it was made, which tells it from an earlier row under its key.
    pub(crate) id: u64,
}

struct State<T> {
    rows: BTreeMap<String, Row<T>>,
    /// Entry `n` made version `n + 1`.
    log: Vec<(String, Option<Row<T>>)>,
    watchers: Vec<Sender<Event<String, Row<T>>>>,
}

impl<T: Value> Table<T> {
    pub(crate) fn new(sim: &Sim, name: &'static str) -> Self {
        let state = State { rows: BTreeMap::new(), log: Vec::new(), watchers: Vec::new() };
        let table = Self { sim: sim.clone(), name, state: Arc::new(Mutex::new(state)) };
        sim.offer_state(name, sharing!(table => move || table.contents()));
        table
    }

    /// A table that starts with these rows.
    pub(crate) fn with<const N: usize>(
        sim: &Sim,
        name: &'static str,
        rows: [(&str, T); N],
    ) -> Self {
        let table = Self::new(sim, name);
        rows.into_iter().for_each(|(key, value)| _ = table.put(key, value));
        table
    }

    /// For checks, since no fault strikes it.
    pub(crate) fn contents(&self) -> BTreeMap<String, T> {
        self.state.lock().rows.iter().map(|(key, row)| (key.clone(), row.value.clone())).collect()
    }

    pub(crate) fn fetch(&self, key: &str) -> Result<Option<Row<T>>, Injected> {
        self.sim.read(format_args!("get {}/{key}", self.name), || {
            self.state.lock().rows.get(key).cloned()
        })
    }

    /// Returns the table's version.
    pub(crate) fn put(&self, key: &str, value: T) -> Result<u64, Injected> {
        let call = Call::write(format_args!("put {} {key} = {value:?}", self.name));
        let (state, key) = (Arc::clone(&self.state), key.to_owned());
        let put = move |call: &mut Call| state.lock().set(&key, Some(value), call);
        self.sim.call(call.can_land_late(sharing!(put => move |call| _ = put(call))), put)
    }

    pub(crate) fn delete(&self, key: &str) -> Result<u64, Injected> {
        let call = Call::write(format_args!("delete {} {key}", self.name));
        self.sim.call(call, |call| self.state.lock().set(key, None, call))
    }

    /// Fails if there is such a row.
    pub(crate) fn insert(&self, key: &str, value: T) -> Result<u64, BoxError> {
        self.swap(format!("insert {} {key} = {value:?}", self.name), key, None, Some(value))
    }

    /// Fails if the row has changed since it was read.
    pub(crate) fn replace(&self, row: &Row<T>, value: T) -> Result<u64, BoxError> {
        let what = format!("replace {} {} = {value:?}", self.name, row.key);
        self.swap(what, &row.key, Some(row.version), Some(value))
    }

    /// Fails if the row has changed since it was read.
    pub(crate) fn remove(&self, row: &Row<T>) -> Result<u64, BoxError> {
        self.swap(format!("remove {} {}", self.name, row.key), &row.key, Some(row.version), None)
    }

    fn swap(
        &self,
        what: String,
        key: &str,
        version: Option<u64>,
        value: Option<T>,
    ) -> Result<u64, BoxError> {
        let (state, key) = (Arc::clone(&self.state), key.to_owned());
        let swap = move |call: &mut Call| {
            let mut state = state.lock();
            if state.rows.get(&key).map(|row| row.version) == version {
                return Ok(state.set(&key, value, call));
            }
            call.changed_nothing();
            call.remark("refused");
            Err("the row has changed".into())
        };
        let call = Call::write(what).conditional();
        self.sim.call(call.can_land_late(sharing!(swap => move |call| _ = swap(call))), swap)?
    }

    /// To be called in a factory, so that a crash loses the cache.
    pub(crate) fn informer(&self) -> Informer<String, Row<T>> {
        Informer::new(self.clone())
    }
}

impl<T: Value> State<T> {
    fn set(&mut self, key: &str, value: Option<T>, call: &mut Call) -> u64 {
        let old = self.rows.get(key);
        if old.map(|row| &row.value) == value.as_ref() {
            call.changed_nothing();
            return self.log.len() as u64;
        }
        let version = self.log.len() as u64 + 1;
        let id = old.map_or(version, |row| row.id);
        let row = value.map(|value| Row { key: key.to_owned(), value, version, id });
        match &row {
            Some(row) => self.rows.insert(key.to_owned(), row.clone()),
            None => self.rows.remove(key),
        };
        self.watchers.retain(|watcher| watcher.send(event(key, &row, version)).is_ok());
        self.log.push((key.to_owned(), row));
        version
    }
}

fn item<T: Value>(row: &Row<T>) -> Item<String, Row<T>> {
    Item::new(row.key.clone(), row.version, row.clone()).uid(row.id)
}

fn event<T: Value>(key: &str, row: &Option<Row<T>>, version: u64) -> Event<String, Row<T>> {
    row.as_ref().map_or(Event::Delete(key.to_owned(), version), |row| Event::Put(item(row)))
}

impl<T: Value> ListWatch for Table<T> {
    type Key = String;
    type Object = Row<T>;

    fn name(&self) -> String {
        self.name.to_owned()
    }

    fn list(&self, _: Option<&str>, _: &Context) -> Result<Page<String, Row<T>>, WatchError> {
        let state = self.state.lock();
        Ok(Page::new(state.rows.values().map(item).collect(), state.log.len() as u64))
    }

    fn watch(&self, after: u64, _: &Context) -> Result<BoxWatch<String, Row<T>>, WatchError> {
        let (mut state, (sender, events)) = (self.state.lock(), unbounded());
        for (version, (key, row)) in (1..).zip(&state.log).skip(after as usize) {
            let _ = sender.send(event(key, row, version));
        }
        state.watchers.push(sender);
        Ok(Box::new(events))
    }
}

/// Read-your-writes: holds the key back until `cache` shows how a write ended.
pub(crate) fn tell<T: Value>(
    cache: &Informer<String, Row<T>>,
    cx: &Context,
    written: &Result<u64, Injected>,
) {
    cache.wrote(cx, written.map_or(Wrote::unknown(), Wrote::version));
}

type Reconcile = dyn Fn(&str, &Context) -> Result<(), BoxError> + Send + Sync;

/// A controller made of sources and a closure.
pub(crate) struct Keyed {
    sources: Mutex<Option<Source<'static, String>>>,
    reconcile: Box<Reconcile>,
}

pub(crate) fn keyed<const N: usize>(
    sources: [Source<'static, String>; N],
    reconcile: impl Fn(&str, &Context) -> Result<(), BoxError> + Send + Sync + 'static,
) -> Keyed {
    Keyed { sources: Mutex::new(Some(Source::from_iter(sources))), reconcile: Box::new(reconcile) }
}

impl Controller for Keyed {
    type Key = String;
    type Error = BoxError;

    fn sources(&self) -> Sources<'_, String> {
        Sources::new().with(self.sources.lock().take().expect("a controller starts once"))
    }

    fn reconcile(&self, key: &String, cx: &Context) -> Result<Action, BoxError> {
        (self.reconcile)(key, cx).map(|()| Action::Done)
    }

    fn config(&self) -> Config {
        Config::new().name("rows")
    }

    fn shard_bytes(&self, key: &String) -> Vec<u8> {
        key.clone().into_bytes()
    }
}

/// Clones the named values for a `move` closure.
macro_rules! sharing {
    ($($name:ident),+ => $closure:expr) => {{
        $(let $name = $name.clone();)+
        $closure
    }};
}
pub(crate) use sharing;
