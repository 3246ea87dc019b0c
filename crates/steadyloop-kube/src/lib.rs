//! A blocking Kubernetes client, with informers, leases and events for steadyloop.
