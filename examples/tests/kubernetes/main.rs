//! The Kubernetes examples: as programs on a real API server, and in process on the embedded one.

mod real_server;
mod scenarios;
