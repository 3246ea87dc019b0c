//! Finding cached objects by something other than their key.

use std::any::{Any, TypeId};
use std::borrow::Borrow;
use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use super::cache::{Cache, Change, IndexEntry, IndexTable};
use super::{Informer, NotSynced};
use crate::failure::contain;

/// Finds an informer's objects by values of type `V`. It is kept up to date until its last clone is
/// dropped. Made by [`Informer::index`].
#[must_use = "dropping an index removes it"]
pub struct Index<V, K, T> {
    informer: Informer<K, T>,
    handle: Arc<()>,
    value: PhantomData<fn(V)>,
}

type ValuesOf<V, T> = Box<dyn Fn(&T) -> Vec<V> + Send + Sync>;

struct Table<V, K, T> {
    values_of: ValuesOf<V, T>,
    keys: BTreeMap<V, BTreeSet<K>>,
}

impl<K, T> Informer<K, T>
where
    K: Clone + Ord + fmt::Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    /// Indexes the objects by what `values_of` returns for each, at any time.
    ///
    /// Controllers that pass the same plain function share one index. The function runs with the
    /// cache locked, so it must not read this informer.
    pub fn index<V, I, F>(&self, values_of: F) -> Index<V, K, T>
    where
        V: Ord + Send + Sync + 'static,
        I: IntoIterator<Item = V>,
        F: Fn(&T) -> I + Send + Sync + 'static,
    {
        let function = (size_of::<F>() == 0).then(TypeId::of::<F>);
        let mut cache = self.0.cache.write();
        let twins =
            cache.indexes.iter().filter(|index| function.is_some() && index.function == function);
        let twin = twins.filter_map(|index| index.handle.upgrade()).next();
        let handle = twin.unwrap_or_else(|| {
            let values_of: ValuesOf<V, T> =
                Box::new(move |object| values_of(object).into_iter().collect());
            let mut table = Box::new(Table { values_of, keys: BTreeMap::new() });
            cache.as_additions().for_each(|addition| table.apply(&addition));
            let handle = Arc::new(());
            cache.indexes.push(IndexEntry { handle: Arc::downgrade(&handle), function, table });
            handle
        });
        Index { informer: self.clone(), handle, value: PhantomData }
    }
}

impl<V, K, T> Index<V, K, T>
where
    V: Ord + 'static,
    K: Clone + Ord + fmt::Debug + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    /// The objects that have `value`, in the order of their keys.
    pub fn get<Q: Ord + ?Sized>(&self, value: &Q) -> Result<Vec<Arc<T>>, NotSynced>
    where
        V: Borrow<Q>,
    {
        let cache = self.informer.synced_cache()?;
        let keys = self.table(&cache).keys.get(value).into_iter().flatten();
        Ok(keys.filter_map(|key| Some(Arc::clone(&cache.objects.get(key)?.object))).collect())
    }

    /// How many objects have `value`, at a cost that does not grow with their number.
    pub fn count<Q: Ord + ?Sized>(&self, value: &Q) -> Result<usize, NotSynced>
    where
        V: Borrow<Q>,
    {
        let cache = self.informer.synced_cache()?;
        Ok(self.table(&cache).keys.get(value).map_or(0, BTreeSet::len))
    }

    fn table<'c>(&self, cache: &'c Cache<K, T>) -> &'c Table<V, K, T> {
        let is_mine =
            |index: &&IndexEntry<K, T>| index.handle.as_ptr() == Arc::as_ptr(&self.handle);
        (cache.indexes.iter().find(is_mine))
            .and_then(|index| (&*index.table as &dyn Any).downcast_ref())
            .expect("an index is kept while its handle is")
    }
}

impl<V, K, T> IndexTable<K, T> for Table<V, K, T>
where
    V: Ord + Send + Sync + 'static,
    K: Clone + Ord + Send + Sync + 'static,
    T: 'static,
{
    fn apply(&mut self, change: &Change<K, T>) {
        let [before, after] = [change.before(), change.after()].map(|object| {
            let values = object.and_then(|object| contain("an index", || (self.values_of)(object)));
            values.unwrap_or_default()
        });
        if before == after {
            return;
        }
        for value in before {
            if let Some(keys) = self.keys.get_mut(&value)
                && keys.remove(change.key())
                && keys.is_empty()
            {
                self.keys.remove(&value);
            }
        }
        for value in after {
            self.keys.entry(value).or_default().insert(change.key().clone());
        }
    }
}

impl<V, K, T> Clone for Index<V, K, T> {
    fn clone(&self) -> Self {
        Self {
            informer: self.informer.clone(),
            handle: Arc::clone(&self.handle),
            value: PhantomData,
        }
    }
}

impl<V, K, T> fmt::Debug for Index<V, K, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Index").field(&self.informer).finish()
    }
}
