//! Runs steadyloop controllers on virtual time under seeded faults.
