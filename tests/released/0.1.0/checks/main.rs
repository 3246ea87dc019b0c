//! What a user of this release relies on, tried on today's crates. `cargo xtask compat` runs it.
//!
//! It uses only the release's public API, and nothing from the workspace's own tests, because it
//! is never edited.

mod command;
mod etcd;
mod examples;
mod observe;
mod program;
mod recorded;
mod stored;

// The Kubernetes examples and their tests expect these names at the crate's root.
#[path = "../examples/kubernetes/budgets.rs"]
#[allow(dead_code, reason = "its `main` runs only as a program")]
mod budgets;
#[path = "../examples/kubernetes/operator/children.rs"]
mod children;
#[path = "../examples/kubernetes/operator/controller.rs"]
mod controller;
#[path = "../examples/kubernetes/tests/it/embedded.rs"]
mod embedded;
#[path = "../examples/kubernetes/tests/it/scenarios.rs"]
mod scenarios;
#[path = "../examples/kubernetes/operator/website.rs"]
mod website;
