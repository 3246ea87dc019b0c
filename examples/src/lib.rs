//! Examples of steadyloop.
