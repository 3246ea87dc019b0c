//! Fields that a body gives twice. The later counts, but the client may want to know.

use std::fmt;

use hashbrown::HashSet;
use serde::de::{DeserializeSeed, Deserializer, Error, MapAccess, SeqAccess, Visitor};

use crate::model::Value;
use crate::rules::{MAX_CAUSES, Path};

/// The path of each repeated field of `text`, which has been read as `value`.
pub(super) fn duplicate_fields(text: &str, value: &Value) -> Vec<String> {
    // Every field has one of these colons, so most bodies need no second reading.
    let is_after_name = |pair: &&[u8]| pair[1] == b':' && (pair[0] == b'"' || pair[0] <= b' ');
    let mut found = Vec::new();
    if text.as_bytes().windows(2).filter(is_after_name).count() > count_fields(value) {
        let search = Search { path: &Path::Root, found: &mut found };
        // It has been read once, so it cannot fail.
        let _ = search.deserialize(&mut serde_json::Deserializer::from_str(text));
    }
    found
}

fn count_fields(value: &Value) -> usize {
    let parts = value.items().iter().chain(value.entries().map(|(_, field)| field));
    value.fields().len() + parts.map(count_fields).sum::<usize>()
}

struct Search<'a> {
    path: &'a Path<'a>,
    found: &'a mut Vec<String>,
}

impl<'de> DeserializeSeed<'de> for Search<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

macro_rules! pass_over {
    ($($method:ident($($scalar:ty)?)),+) => {$(
        fn $method<E: Error>(self $(, _: $scalar)?) -> Result<(), E> {
            Ok(())
        }
    )+};
}

impl<'de> Visitor<'de> for Search<'_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    pass_over!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        for index in 0.. {
            let search = Search { path: &Path::Index(self.path, index), found: self.found };
            if items.next_element_seed(search)?.is_none() {
                break;
            }
        }
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut fields: A) -> Result<(), A::Error> {
        let mut names = HashSet::new();
        while let Some(name) = fields.next_key::<smol_str::SmolStr>()? {
            let path = Path::Field(self.path, &name);
            if !names.insert(name.clone()) && self.found.len() < MAX_CAUSES {
                self.found.push(path.to_string());
            }
            fields.next_value_seed(Search { path: &path, found: self.found })?;
        }
        Ok(())
    }
}
