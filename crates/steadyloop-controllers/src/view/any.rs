//! An object of any kind, of which only the metadata is asked for.

use serde::{Deserialize, Deserializer};

use super::{Labels, Meta, view_without_spec};

#[derive(Debug, Deserialize)]
pub(crate) struct AnyObject {
    #[serde(rename = "metadata", deserialize_with = "without_annotations")]
    pub(crate) meta: Meta,
}

view_without_spec!(AnyObject; metadata_only = true);

/// They can be large, and on a Secret they can hold its data.
fn without_annotations<'de, D: Deserializer<'de>>(metadata: D) -> Result<Meta, D::Error> {
    Ok(Meta { annotations: Labels::default(), ..Meta::deserialize(metadata)? })
}

impl AsRef<Meta> for AnyObject {
    fn as_ref(&self) -> &Meta {
        &self.meta
    }
}
