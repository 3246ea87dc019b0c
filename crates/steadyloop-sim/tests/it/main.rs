//! The simulator, used as its users would.

mod comparison;
mod fakes;
mod framework;
mod gallery;
mod replicas;
mod reports;
mod standalone;
