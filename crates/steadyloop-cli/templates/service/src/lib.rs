//! A service that provisions each row of the table `tenants`, whoever writes it.

mod controller;
mod local;

pub use controller::{Backend, QUEUE, Tenants};
pub use local::Local;
