//! The small languages inside Kubernetes objects, shared by the client and the embedded store.
//!
//! It is a crate because both need it and neither may depend on the other. It is internal to
//! steadyloop and promises nothing, except that [`Amount`], [`Selector`] and [`SyntaxError`] are
//! part of the API of `steadyloop-kube`. Use them from there.

mod amount;
mod cron;
mod duration;
mod error;
mod names;
mod resources;
mod selector;
#[doc(hidden)]
pub mod tree;
mod usage;

pub use amount::Amount;
pub use error::SyntaxError;
pub use names::Name;
pub use resources::{Amounts, ContainerResources, PodResources, Requirements};
pub use selector::Selector;
pub use usage::Usage;

// For the other steadyloop crates alone, and so free to change.
#[doc(hidden)]
pub use {cron::CronRule, cron::CronTimes, duration::parse_duration};
