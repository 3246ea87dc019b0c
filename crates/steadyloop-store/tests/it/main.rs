//! What only the embedded store does. The rules that it shares with a real API server are in the
//! conformance suite.

mod custom;
mod durability;
mod input;
mod old_data;
mod resources;
mod rest;
mod rules;
mod watches;
