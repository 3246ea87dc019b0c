//! The small languages inside Kubernetes objects, shared by the client and the embedded store.

mod amount;
mod error;
mod names;
mod selector;

pub use amount::Amount;
pub use error::SyntaxError;
pub use names::Name;
pub use selector::Selector;
