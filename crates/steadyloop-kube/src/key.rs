//! The name by which a controller knows an object.

use std::fmt;
use std::sync::Arc;

use crate::object::Object;

/// Sorts below every character of a name, so that keys sort by namespace and then by name.
const SEPARATOR: char = '\0';

/// An object's namespace and name. Cheap to clone, ordered by namespace and then by name, and
/// printed as `namespace/name`.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[doc(alias = "NamespacedName")]
pub struct ObjectKey(Arc<str>);

impl ObjectKey {
    /// The key of an object in `namespace`.
    pub fn new(namespace: &str, name: &str) -> Self {
        let mut joined = String::with_capacity(namespace.len() + 1 + name.len());
        joined.push_str(namespace);
        joined.push(SEPARATOR);
        joined.push_str(name);
        Self(joined.into())
    }

    /// The key of an object that belongs to no namespace, such as a Node.
    pub fn cluster(name: &str) -> Self {
        Self::new("", name)
    }

    /// The key of `object`.
    pub fn of(object: &impl Object) -> Self {
        object.key()
    }

    /// The namespace, which is empty for an object that belongs to none.
    pub fn namespace(&self) -> &str {
        self.parts().0
    }

    /// The name.
    pub fn name(&self) -> &str {
        self.parts().1
    }

    /// The key of `name` in the same namespace.
    #[must_use]
    pub fn sibling(&self, name: &str) -> Self {
        Self::new(self.namespace(), name)
    }

    fn parts(&self) -> (&str, &str) {
        self.0.split_once(SEPARATOR).unwrap_or(("", &self.0))
    }
}

impl fmt::Display for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.parts() {
            ("", name) => f.pad(name),
            (namespace, name) => f.pad(&format!("{namespace}/{name}")),
        }
    }
}

impl fmt::Debug for ObjectKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_sort_by_namespace_and_then_by_name() {
        assert!(ObjectKey::new("app", "z") < ObjectKey::new("app-2", "a"));
    }
}
