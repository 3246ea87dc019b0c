//! The small languages inside Kubernetes objects, shared by the client and the embedded store.

mod amount;
mod error;
mod names;
mod resources;
mod selector;
mod usage;

pub use amount::Amount;
pub use error::SyntaxError;
pub use names::Name;
pub use resources::{Amounts, ContainerResources, PodResources, Requirements};
pub use selector::Selector;
pub use usage::Usage;
