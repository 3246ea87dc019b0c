//! The simulator, used as its users would.

mod fakes;
mod gallery;
mod replicas;
mod reports;
mod standalone;
