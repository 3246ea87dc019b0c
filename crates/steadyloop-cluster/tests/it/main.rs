//! The test cluster, alone and under faults.

mod gallery;
mod operator;
mod permissions;
mod reconciler;
mod stock;
mod test_cluster;

const WORK: &str = include_str!("../../../../examples/manifests/simulate/replicas-and-jobs.yaml");
