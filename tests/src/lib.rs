//! Tests that cross steadyloop's crates.
