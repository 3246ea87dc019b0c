//! The service of `docs/tutorial-service.md` before its fix. See `build.rs`.
//!
//! It is a target of its own because the report names its test, which must have the path that it has
//! in a reader's project. If the simulator's report changes, copy the new one into the page.

include!(concat!(env!("OUT_DIR"), "/tutorial_with_bug.rs"));
