//! A client's informers: shared among those who ask, and told of every write.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use steadyloop::Context;
use steadyloop::informer::Wrote;

use super::ScopedInformer;
use super::list_watch::{ListWatcher, Scope};
use super::write_effect::WriteEffect;
use crate::call::{Call, Target, Verb};
use crate::connection::{Connection, Failure};
use crate::key::ObjectKey;
use crate::kind::Kind;
use crate::object::Object;

/// An informer that nobody runs holds no objects, and stays here for whoever asks next.
#[derive(Default)]
pub(crate) struct Registry {
    by_plural: RwLock<BTreeMap<String, Vec<Arc<dyn AnyInformer>>>>,
}

trait AnyInformer: Any + Send + Sync {
    fn scope(&self) -> &Scope;
    fn is_synced(&self) -> bool;
    fn wrote(&self, cx: &Context, wrote: Wrote<ObjectKey>);
    fn found_gone(&self, cx: &Context, key: &ObjectKey);
}

impl<K: Object> AnyInformer for ScopedInformer<K> {
    fn scope(&self) -> &Scope {
        &self.scope
    }

    fn is_synced(&self) -> bool {
        self.cache.is_synced()
    }

    fn wrote(&self, cx: &Context, wrote: Wrote<ObjectKey>) {
        self.cache.wrote(cx, wrote);
    }

    fn found_gone(&self, cx: &Context, key: &ObjectKey) {
        if let Ok(Some(stale)) = self.cache.get(key) {
            self.cache.wrote(cx, Wrote::deleted_uid(key.clone(), stale.uid()));
        }
    }
}

impl Registry {
    pub(super) fn get_or_create<K: Object>(
        &self,
        scope: Scope,
        connection: &Connection,
    ) -> Arc<ScopedInformer<K>> {
        let mut by_plural = self.by_plural.write();
        let informers = by_plural.entry(scope.kind.plural().to_owned()).or_default();
        let mut alike = informers.iter().filter(|scoped| *scoped.scope() == scope);
        let known =
            alike.find_map(|scoped| Arc::<dyn Any + Send + Sync>::downcast(scoped.clone()).ok());
        known.unwrap_or_else(|| {
            let cache =
                steadyloop::Informer::new(ListWatcher::new(scope.clone(), connection.clone()));
            let scoped = Arc::new(ScopedInformer { scope, cache, by_controller: OnceLock::new() });
            informers.push(scoped.clone());
            scoped
        })
    }

    /// Tells each informer whose scope covers a write what its cache must come to show.
    pub(crate) fn record_write(
        &self,
        cx: &Context,
        connection: &Connection,
        call: &Call<'_>,
        outcome: &Result<Vec<u8>, Failure>,
    ) {
        let Target::Objects { kind, namespace, .. } = call.target else { return };
        let informers = self.covering(kind, namespace);
        if informers.is_empty() {
            return;
        }
        let read_back;
        let effect = match outcome {
            Err(failure) if failure.is_in_doubt => WriteEffect::Unknown,
            // The cache may still have the object. A reconcile that read it there could create the
            // children that the garbage collector has just deleted.
            Err(failure) if failure.error.is_not_found() && call.verb != Verb::Create => {
                return informers.iter().for_each(|scoped| scoped.found_gone(cx, &call.key()));
            }
            Err(_) => return,
            Ok(answer) => match WriteEffect::of_answer(call, answer) {
                Some(effect) => effect,
                // One more read is far cheaper than the list that an unknown outcome costs.
                None => {
                    read_back = connection.read(cx, &call.read_back());
                    WriteEffect::of_read_back(call, &read_back)
                }
            },
        };
        for scoped in informers {
            effect.as_seen_in(scoped.scope()).for_each(|wrote| scoped.wrote(cx, wrote));
        }
    }

    /// The API version is ignored, because all versions of a kind share their resource versions.
    /// A cache that is not synced is skipped, because no controller can be reading it.
    fn covering(&self, kind: &Kind, namespace: &str) -> Vec<Arc<dyn AnyInformer>> {
        let by_plural = self.by_plural.read();
        let informers = by_plural.get(kind.plural()).into_iter().flatten();
        let covers = |scope: &Scope| scope.kind.group() == kind.group() && scope.covers(namespace);
        informers.filter(|scoped| covers(scoped.scope()) && scoped.is_synced()).cloned().collect()
    }
}
