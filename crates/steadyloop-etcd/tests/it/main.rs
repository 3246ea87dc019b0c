//! Faults that a real etcd cannot be made to show on demand, played by a stand-in for its gateway.
//! The tests against real clusters are in the workspace's `tests` package.

mod member;
mod requests;
mod watches;
