//! A client's informers: shared among those who ask, told of every write, and removed when unused.

use std::any::{Any, TypeId};
use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock, Weak};

use parking_lot::RwLock;
use steadyloop::Context;
use steadyloop::informer::Wrote;

use super::ScopedInformer;
use super::list_watch::{ListWatcher, Scope};
use super::versions::Versions;
use super::write_effect::WriteEffect;
use crate::call::{Call, Target, Verb};
use crate::connection::{Connection, Failure};
use crate::key::ObjectKey;
use crate::kind::Kind;
use crate::object::Object;

/// Like client-go's `SharedInformerFactory`, but it holds informers weakly.
/// Their handles, sources, indexes and runs keep them alive.
#[derive(Default)]
pub(crate) struct Registry {
    by_plural: RwLock<BTreeMap<String, ByNamespace>>,
}

/// The empty namespace stands for all.
type ByNamespace = BTreeMap<String, Vec<Entry>>;

/// The scope and type are kept outside the informer, so that a search need not upgrade it. Dropping
/// the last reference to an informer takes the registry's lock, which the search already holds.
struct Entry {
    scope: Scope,
    decoded_as: TypeId,
    informer: Weak<dyn AnyInformer>,
}

trait AnyInformer: Any + Send + Sync {
    fn is_synced(&self) -> bool;
    fn wrote(&self, cx: &Context, effect: &WriteEffect<'_>);
    fn found_gone(&self, cx: &Context, key: &ObjectKey);
}

impl<K: Object> AnyInformer for ScopedInformer<K> {
    fn is_synced(&self) -> bool {
        self.cache.is_synced()
    }

    fn wrote(&self, cx: &Context, effect: &WriteEffect<'_>) {
        for wrote in effect.as_seen_in(&self.scope, &self.versions) {
            self.cache.wrote(cx, wrote);
        }
    }

    fn found_gone(&self, cx: &Context, key: &ObjectKey) {
        match self.cache.get(key) {
            Ok(Some(stale)) => self.cache.wrote(cx, Wrote::deleted_uid(key.clone(), stale.uid())),
            // The cached object did not decode, so its UID is unknown. A GET tells whether it is gone.
            Err(error) if error.is_unreadable() => {
                self.cache.wrote(cx, Wrote::in_doubt(key.clone()))
            }
            _ => {}
        }
    }
}

impl<K> Drop for ScopedInformer<K> {
    fn drop(&mut self) {
        if let Some(registry) = self.registry.upgrade() {
            registry.remove_unused(&self.scope);
        }
    }
}

impl Registry {
    pub(super) fn get_or_create<K: Object>(
        self: &Arc<Self>,
        scope: Scope,
        connection: &Connection,
    ) -> Arc<ScopedInformer<K>> {
        let mut by_plural = self.by_plural.write();
        let by_namespace = by_plural.entry(scope.kind.plural().to_owned()).or_default();
        let entries = by_namespace.entry(scope.namespace.clone()).or_default();
        let decoded_as = TypeId::of::<K>();
        let mut alike =
            entries.iter().filter(|entry| entry.decoded_as == decoded_as && entry.scope == scope);
        if let Some(known) = alike.find_map(|entry| entry.informer.upgrade()) {
            return Arc::<dyn Any + Send + Sync>::downcast(known).expect("its type was compared");
        }
        let versions = Arc::new(Versions::new(scope.to_string()));
        let source = ListWatcher::new(scope.clone(), connection.clone(), Arc::clone(&versions));
        let created = Arc::new(ScopedInformer {
            scope: scope.clone(),
            cache: steadyloop::Informer::new(source),
            versions,
            by_controller: OnceLock::new(),
            has_warned_of_namespace: AtomicBool::new(false),
            registry: Arc::downgrade(self),
        });
        let informer = Arc::<ScopedInformer<K>>::downgrade(&created);
        entries.push(Entry { scope, decoded_as, informer });
        created
    }

    fn remove_unused(&self, scope: &Scope) {
        let mut by_plural = self.by_plural.write();
        let Some(by_namespace) = by_plural.get_mut(scope.kind.plural()) else { return };
        let Some(entries) = by_namespace.get_mut(&scope.namespace) else { return };
        entries.retain(|entry| entry.informer.strong_count() > 0);
        if entries.is_empty() {
            by_namespace.remove(&scope.namespace);
        }
        if by_namespace.is_empty() {
            by_plural.remove(scope.kind.plural());
        }
    }

    /// Reports a write to each informer that covers it, so that the reconcile's key waits until
    /// those caches show it. This does the job of kube-controller-manager's expectations.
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
            Err(failure) if failure.is_in_doubt => WriteEffect::in_doubt(call),
            // The cache may still have the object. A reconcile that read it there could create the
            // children that the garbage collector has just deleted.
            Err(failure) if failure.error.is_not_found() && call.verb != Verb::Create => {
                return informers.iter().for_each(|informer| informer.found_gone(cx, &call.key()));
            }
            Err(_) => return,
            Ok(answer) => match WriteEffect::of_answer(call, answer) {
                Some(effect) => effect,
                // One GET here serves every informer. Left to them, each would make its own, and
                // only one at a time.
                None => {
                    read_back = connection.read(cx, &call.read_back());
                    WriteEffect::of_read_back(call, &read_back)
                }
            },
        };
        for informer in informers {
            informer.wrote(cx, &effect);
        }
    }

    /// The API version is ignored, because all versions of a kind share their resource versions.
    /// A cache that is not synced is skipped, because no controller can be reading it.
    fn covering(&self, kind: &Kind, namespace: &str) -> Vec<Arc<dyn AnyInformer>> {
        let by_plural = self.by_plural.read();
        let Some(by_namespace) = by_plural.get(kind.plural()) else { return Vec::new() };
        let of_all = by_namespace.get("").filter(|_| !namespace.is_empty());
        let entries = by_namespace.get(namespace).into_iter().chain(of_all).flatten();
        let entries = entries.filter(|entry| entry.scope.kind.group() == kind.group());
        let mut informers: Vec<_> = entries.filter_map(|entry| entry.informer.upgrade()).collect();
        drop(by_plural);
        informers.retain(|informer| informer.is_synced());
        informers
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Pod;

    use crate::{Client, ClientConfig, Metadata};

    #[test]
    fn the_last_handle_takes_its_entry_along() {
        let client = Client::from_config(ClientConfig::new("http://127.0.0.1:1")).unwrap();
        let whole = client.api::<Pod>().within_each(["a", "b"]).informer();
        let slim = client.api::<Metadata<Pod>>().within("a").informer();
        drop(whole);
        let namespaces = Vec::from_iter(client.informers.by_plural.read()["pods"].keys().cloned());
        assert_eq!(namespaces, ["a"]);
        drop(slim);
        assert!(client.informers.by_plural.read().is_empty());
    }
}
