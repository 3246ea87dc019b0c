//! HTTP: parsing a request, and presenting its answer.

mod discovery;
mod duplicates;
mod options;
mod parse;
mod present;
mod removed;
mod table;
mod watch;

pub(crate) use discovery::discovery_document;
pub(crate) use parse::{Route, parse};
pub use present::{Body, List, StreamingBody};
pub(crate) use present::{Presenter, document, respond};
pub use watch::Watch;
