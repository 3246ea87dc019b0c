//! etcd as a source and as a lock for steadyloop.
