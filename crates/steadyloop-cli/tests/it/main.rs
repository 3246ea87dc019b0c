//! Tests that run the `steadyloop` binary.

mod command;
mod controllers;
mod data_dir;
mod input;
mod kubectl;
mod new;
mod new_projects;
mod nodes;
mod real_cluster;
mod roles;
mod server;
mod simulate;
mod up;
