//! The node side against the embedded store.

#[cfg(target_os = "linux")]
mod agent;
mod fixture;
mod proxy;
mod simulated;
