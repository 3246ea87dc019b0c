//! Tests that cross crates. The ignored ones need outside programs: run `cargo xtask e2e`.

mod client;
mod comparison;
mod conformance;
mod control_plane;
mod etcd;
mod identity;
mod layers;
mod manual;
mod metrics;
mod node;
mod permissions;
mod sharding;
mod streams;
mod tutorial;
mod webhooks;
mod workloads;
