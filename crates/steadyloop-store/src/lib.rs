//! The embedded Kubernetes API store, internal to steadyloop.
