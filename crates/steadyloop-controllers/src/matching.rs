//! Matching selectors and labels through indexes, so that no namespace is scanned.
//!
//! The index values are digests. Every candidate is tested, so a collision costs only time.

use std::sync::Arc;

use steadyloop_kube::{Index, Informer, Object, Result, Selector};

use crate::digest::Digest;
use crate::view::{Labels, Meta};

/// Finds the objects that a selector chooses.
pub(crate) struct ByLabel<K>(Index<Digest, K>);

impl<K: Object + AsRef<Meta>> ByLabel<K> {
    pub(crate) fn all(objects: &Informer<K>) -> Self {
        Self(objects.index(|object: &K| label_digests(object.as_ref())))
    }

    /// Among the objects that nothing controls.
    pub(crate) fn orphans(objects: &Informer<K>) -> Self {
        Self(objects.index(|object: &K| match object.controller() {
            Some(_) => Vec::new(),
            None => label_digests(object.as_ref()),
        }))
    }

    /// Looks only at the objects with the rarest of the labels that `selector` requires.
    pub(crate) fn matching(&self, namespace: &str, selector: &Selector) -> Result<Vec<Arc<K>>> {
        let whole = Digest::of(namespace);
        let mut rarest = (usize::MAX, whole);
        for (key, value) in selector.required_labels() {
            let label = whole.and(key).and(value);
            rarest = rarest.min((self.0.count(&label)?, label));
        }
        let mut found = self.0.get(&rarest.1)?;
        found.retain(|object| {
            let meta: &Meta = (**object).as_ref();
            meta.namespace() == namespace && meta.labels.satisfy(selector)
        });
        Ok(found)
    }
}

fn label_digests(meta: &Meta) -> Vec<Digest> {
    let whole = Digest::of(meta.namespace());
    meta.labels.iter().map(|(key, value)| whole.and(key).and(value)).chain([whole]).collect()
}

/// An object that chooses others in its namespace.
pub(crate) trait Selects: Object {
    /// `None` chooses nothing.
    fn selector(&self) -> Option<&Selector>;
}

/// Finds the objects whose selectors choose some labels.
///
/// The index is a trie over each selector's required labels, in the order of their keys, so a
/// label that a thousand selectors share does not make a thousand candidates.
pub(crate) struct BySelector<K>(Index<Trie, K>);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Trie {
    Through(Digest),
    EndsAt(Digest),
}

impl<K> Clone for BySelector<K> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<K: Selects> BySelector<K> {
    pub(crate) fn new(objects: &Informer<K>) -> Self {
        Self(objects.index(|object: &K| {
            object.selector().map_or_else(Vec::new, |it| trie_path(object.key().namespace(), it))
        }))
    }

    /// In the order of their keys.
    pub(crate) fn choosing(&self, namespace: &str, labels: &Labels) -> Result<Vec<Arc<K>>> {
        let mut found = Vec::new();
        let mut open = vec![(Digest::of(namespace), 0)];
        while let Some((node, used)) = open.pop() {
            found.extend(self.0.get(&Trie::EndsAt(node))?);
            for (position, (key, value)) in labels.iter().enumerate().skip(used) {
                let next = node.and(key).and(value);
                if self.0.count(&Trie::Through(next))? > 0 {
                    open.push((next, position + 1));
                }
            }
        }
        found.retain(|object| {
            object.key().namespace() == namespace
                && object.selector().is_some_and(|selector| labels.satisfy(selector))
        });
        found.sort_by_cached_key(|object| object.key());
        Ok(found)
    }
}

fn trie_path(namespace: &str, selector: &Selector) -> Vec<Trie> {
    let mut node = Digest::of(namespace);
    let mut path = Vec::new();
    for (key, value) in selector.required_labels() {
        node = node.and(key).and(value);
        path.push(Trie::Through(node));
    }
    path.push(Trie::EndsAt(node));
    path
}
