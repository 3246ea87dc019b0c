//! Durable keys, in the simulator and on real databases.

#[macro_use]
mod site;

mod connecting;
mod databases;
mod formats;
mod probe;
mod simulated;
mod stepped;
mod store;
mod triggers;
mod tutorial;
