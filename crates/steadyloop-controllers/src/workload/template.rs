//! Pod and job templates.

use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
use steadyloop_kube::Kind;

use super::{Manifest, Parent};
use crate::view::Labels;

/// A template as the server sent it: a fraction of the size of the typed one, and nothing is lost.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Template(Option<Box<RawValue>>);

impl Template {
    pub(crate) fn to_value(&self) -> Value {
        self.decode()
    }

    /// The fields that `T` has, or its default if they do not fit.
    pub(crate) fn decode<'a, T: Deserialize<'a> + Default>(&'a self) -> T {
        self.0.as_ref().and_then(|json| serde_json::from_str(json.get()).ok()).unwrap_or_default()
    }

    pub(crate) fn labels(&self) -> Labels {
        #[derive(Default, Deserialize)]
        struct Head {
            metadata: Metadata,
        }
        #[derive(Default, Deserialize)]
        struct Metadata {
            labels: Labels,
        }
        self.decode::<Head>().metadata.labels
    }

    /// A nameless object of `kind`, made from this template and controlled by `parent`.
    pub(crate) fn instance(&self, kind: &Kind, parent: Parent<'_>) -> Manifest {
        let template = self.to_value();
        let object = Manifest::child(kind, parent).with(&["spec"], template["spec"].clone());
        ["labels", "annotations", "finalizers"].into_iter().fold(object, |object, field| {
            object.with(&["metadata", field], template["metadata"][field].clone())
        })
    }
}
