//! The node side against the embedded store.

mod fixture;
#[cfg(unix)]
mod proxy;
mod simulated;
