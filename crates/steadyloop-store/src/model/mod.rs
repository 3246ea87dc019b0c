//! What the other layers speak of: objects, resources and statuses.

pub(crate) mod filter;
pub(crate) mod json;
pub(crate) mod object;
pub(crate) mod resources;
pub(crate) mod schema;
pub(crate) mod status;
