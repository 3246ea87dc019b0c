//! Tests that run the `steadyloop` binary.

mod command;
mod data_dir;
mod input;
mod nodes;
mod real_cluster;
mod server;
mod simulate;
