//! The service of `docs/tutorial-service.md` after its fix, with the page's test. See `build.rs`.

include!(concat!(env!("OUT_DIR"), "/tutorial_fixed.rs"));
