//! Tests that cross steadyloop's crates.

mod authority;
mod control_plane;
mod etcd_cluster;
mod fleet;
mod program;
mod running;
mod stage;

pub use authority::{Authority, Certificate};
pub use control_plane::ControlPlane;
pub use etcd_cluster::EtcdCluster;
pub use fleet::Fleet;
pub use program::{Program, eventually, free_port};
pub use running::Running;
pub use stage::{Stage, includes, job, release, workload};

#[cfg(doctest)]
#[doc = include_str!("../../docs/etcd.md")]
struct EtcdGuide;

#[cfg(doctest)]
#[doc = include_str!("../../README.md")]
struct Readme;

#[cfg(doctest)]
#[doc = include_str!("../../docs/guide.md")]
struct Guide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/extending.md")]
struct ExtendingGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/replicas.md")]
struct ReplicasGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/daemons.md")]
struct DaemonsGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/observing.md")]
struct ObservingGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/kubernetes.md")]
struct KubernetesGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/client.md")]
struct ClientGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/informers.md")]
struct InformersGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/rbac.md")]
struct RbacGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/webhooks.md")]
struct WebhooksGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/streams.md")]
struct StreamsGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/migrating.md")]
struct MigrationGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/testing.md")]
struct TestingGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/embedded-cluster.md")]
struct EmbeddedClusterGuide;

#[cfg(doctest)]
#[doc = include_str!("../../docs/contributing.md")]
struct ContributingGuide;
