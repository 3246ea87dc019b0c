//! The Kubernetes examples: as programs on a real API server, and in process on the embedded one.

#[path = "../../budgets.rs"]
#[expect(dead_code, reason = "its `main` runs only as a program")]
mod budgets;
#[path = "../../operator/children.rs"]
mod children;
#[path = "../../operator/controller.rs"]
mod controller;
mod embedded;
mod real_server;
mod scenarios;
#[path = "../../operator/website.rs"]
mod website;
