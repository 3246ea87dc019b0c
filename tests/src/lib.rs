//! Tests that cross steadyloop's crates.

mod authority;
mod control_plane;
mod program;

pub use authority::{Authority, Certificate};
pub use control_plane::ControlPlane;
pub use program::{Program, eventually, free_port};
