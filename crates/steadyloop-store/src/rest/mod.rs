//! Parsing a request, and presenting its answer.

pub(crate) mod discovery;
pub(crate) mod present;
pub(crate) mod request;
pub(crate) mod table;
pub(crate) mod watch;
