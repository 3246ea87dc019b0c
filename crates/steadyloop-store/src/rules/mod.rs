//! What an object may hold, and how it is changed.

pub(crate) mod defaults;
pub(crate) mod field;
pub(crate) mod ownership;
pub(crate) mod patch;
pub(crate) mod validation;
