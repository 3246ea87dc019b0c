//! A client's informers: shared among those who ask, and told of every write.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::{Arc, OnceLock};

use parking_lot::RwLock;
use steadyloop::Context;
use steadyloop::informer::Wrote;

use super::Part;
use super::feed::{Feed, Scope};
use super::write_effect::Effect;
use crate::call::{Call, Target, Verb};
use crate::connection::{Connection, Failure};
use crate::key::ObjectKey;
use crate::kind::Kind;
use crate::object::Object;

/// An informer that nobody runs holds no objects, and stays here for whoever asks next.
#[derive(Default)]
pub(crate) struct Registry {
    by_plural: RwLock<BTreeMap<String, Vec<Arc<dyn AnyPart>>>>,
}

trait AnyPart: Any + Send + Sync {
    fn scope(&self) -> &Scope;
    fn is_synced(&self) -> bool;
    fn wrote(&self, cx: &Context, wrote: Wrote<ObjectKey>);
    fn found_gone(&self, cx: &Context, key: &ObjectKey);
}

impl<K: Object> AnyPart for Part<K> {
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
    pub(super) fn part<K: Object>(&self, scope: Scope, connection: &Connection) -> Arc<Part<K>> {
        let mut by_plural = self.by_plural.write();
        let parts = by_plural.entry(scope.kind.plural().to_owned()).or_default();
        let mut alike = parts.iter().filter(|part| *part.scope() == scope);
        let known =
            alike.find_map(|part| Arc::<dyn Any + Send + Sync>::downcast(part.clone()).ok());
        known.unwrap_or_else(|| {
            let cache = steadyloop::Informer::new(Feed::new(scope.clone(), connection.clone()));
            let part = Arc::new(Part { scope, cache, by_controller: OnceLock::new() });
            parts.push(part.clone());
            part
        })
    }

    /// Tells the informers that may come to show a write what to wait for.
    pub(crate) fn tell(
        &self,
        cx: &Context,
        connection: &Connection,
        call: &Call<'_>,
        outcome: &Result<Vec<u8>, Failure>,
    ) {
        let Target::Objects { kind, namespace, .. } = call.target else { return };
        let parts = self.covering(kind, namespace);
        if parts.is_empty() {
            return;
        }
        let read_back;
        let effect = match outcome {
            Err(failure) if failure.is_in_doubt => Effect::Unknown,
            // Else the key would go on acting for an object that is gone, such as by making the
            // children that the garbage collector has just removed.
            Err(failure) if failure.error.is_not_found() && call.verb != Verb::Create => {
                return parts.iter().for_each(|part| part.found_gone(cx, &call.key()));
            }
            Err(_) => return,
            Ok(answer) => match Effect::of_answer(call, answer) {
                Some(effect) => effect,
                // One more read is far cheaper than the list that an unknown outcome costs.
                None => {
                    read_back = connection.read(cx, &call.read_back());
                    Effect::of_read_back(call, &read_back)
                }
            },
        };
        for part in parts {
            effect.as_seen_in(part.scope()).for_each(|wrote| part.wrote(cx, wrote));
        }
    }

    /// All versions of a kind share their objects, and so their resource versions. No controller
    /// is reading a cache that is not synced.
    fn covering(&self, kind: &Kind, namespace: &str) -> Vec<Arc<dyn AnyPart>> {
        let by_plural = self.by_plural.read();
        let parts = by_plural.get(kind.plural()).into_iter().flatten();
        let covers = |scope: &Scope| scope.kind.group() == kind.group() && scope.covers(namespace);
        parts.filter(|part| covers(part.scope()) && part.is_synced()).cloned().collect()
    }
}
