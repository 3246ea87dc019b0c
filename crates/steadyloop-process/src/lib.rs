//! Supervised child processes for steadyloop.
