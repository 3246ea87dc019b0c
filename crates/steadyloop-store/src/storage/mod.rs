//! Everything that is stored.

pub(crate) mod disk;
pub(crate) mod state;
