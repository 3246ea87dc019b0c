//! Turns each object into what the cache keeps, as it arrives.

use std::sync::Arc;

use super::list_watch::{BoxWatch, Event, ListWatch, Page, Watch, WatchError};
use crate::context::Context;

pub(super) struct Transformed<S, F> {
    pub(super) inner: S,
    pub(super) transform: Arc<F>,
}

impl<S, F, T> ListWatch for Transformed<S, F>
where
    S: ListWatch,
    F: Fn(S::Object) -> T + Send + Sync + 'static,
    T: Send + Sync + 'static,
{
    type Key = S::Key;
    type Object = T;

    fn name(&self) -> String {
        self.inner.name()
    }

    fn metric_label(&self) -> String {
        self.inner.metric_label()
    }

    fn list(&self, token: Option<&str>, cx: &Context) -> Result<Page<S::Key, T>, WatchError> {
        let Page { items, version, next } = self.inner.list(token, cx)?;
        let items = items.into_iter().map(|item| item.map(&*self.transform)).collect();
        Ok(Page { items, version, next })
    }

    fn watch(&self, after: u64, cx: &Context) -> Result<BoxWatch<S::Key, T>, WatchError> {
        let inner = self.inner.watch(after, cx)?;
        Ok(Box::new(Transformed { inner, transform: Arc::clone(&self.transform) }))
    }

    fn current_version(&self, key: &S::Key, cx: &Context) -> Result<Option<u64>, WatchError> {
        self.inner.current_version(key, cx)
    }
}

impl<K, O, T, F: Fn(O) -> T + Send + Sync> Watch<K, T> for Transformed<BoxWatch<K, O>, F> {
    fn next(&mut self, cx: &Context) -> Result<Option<Event<K, T>>, WatchError> {
        Ok(self.inner.next(cx)?.map(|event| event.map(&*self.transform)))
    }

    fn is_ready(&mut self) -> bool {
        self.inner.is_ready()
    }
}
