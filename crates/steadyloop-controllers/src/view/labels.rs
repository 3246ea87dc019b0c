//! A small map of strings, in two allocations.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use steadyloop_kube::Selector;

use super::word::Text;

/// Labels or annotations, in the order of their keys.
#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) struct Labels {
    text: Box<str>,
    /// Where each key and its value end in `text`.
    ends: Box<[(u32, u32)]>,
}

impl Labels {
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(other, _)| *other == key).map(|(_, value)| value)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&str, &str)> + Clone {
        self.ends.iter().scan(0, |start, &(middle, end)| {
            let (middle, end) = (middle as usize, end as usize);
            let start = std::mem::replace(start, end);
            Some((&self.text[start..middle], &self.text[middle..end]))
        })
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub(crate) fn satisfy(&self, selector: &Selector) -> bool {
        selector.matches_with(|key| self.get(key))
    }

    pub(super) fn retain(&mut self, keeps: impl Fn(&str) -> bool) {
        if !self.iter().all(|(key, _)| keeps(key)) {
            *self = Self::packed(self.iter().filter(|(key, _)| keeps(key)));
        }
    }

    fn packed<'a>(sorted: impl Iterator<Item = (&'a str, &'a str)> + Clone) -> Self {
        let length = sorted.clone().map(|(key, value)| key.len() + value.len()).sum();
        let mut text = String::with_capacity(length);
        let mut append = |part| {
            text.push_str(part);
            text.len() as u32
        };
        let ends = sorted.map(|(key, value)| (append(key), append(value))).collect();
        Self { text: text.into(), ends }
    }
}

impl<'de> Deserialize<'de> for Labels {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let map = Option::<BTreeMap<Text<'de>, Text<'de>>>::deserialize(deserializer)?;
        Ok(Self::packed(map.unwrap_or_default().iter().map(|(key, value)| (&*key.0, &*value.0))))
    }
}

impl Serialize for Labels {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl fmt::Debug for Labels {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_map().entries(self.iter()).finish()
    }
}
