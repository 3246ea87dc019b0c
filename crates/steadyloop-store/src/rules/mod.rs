//! What an object may hold, and how a patch changes it. Every function here is pure.
//!
//! A rule for a built-in kind goes in a table of `defaults` or `validation`, and a check that a schema
//! asks for in `constraints`. One whose cost a user chooses must [pay](Field::spend) for it.

mod cel;
mod conform;
mod constraints;
mod conversion;
mod custom;
mod decoder;
mod defaults;
mod field;
mod formats;
mod ownership;
mod patch;
mod stored_form;
mod table;
mod validation;

pub(crate) use conform::Pass;
pub(crate) use decoder::Decoder;
pub(crate) use defaults::first_phase;
pub(crate) use field::{Field, MAX_CAUSES, Path, inspect};
pub(crate) use ownership::FieldManager;
pub(crate) use patch::merge_patch;
pub(crate) use stored_form::{inherit_stored_form, keep_stored_form};
pub(crate) use validation::{JOB_UID, validate};
