//! An embedded Kubernetes cluster in which controllers really run.
