//! The node agent and service proxy, internal to steadyloop.
