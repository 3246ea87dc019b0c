//! One controller at run time, in parts that neither start threads nor choose what runs next.
//!
//! The manager's threads and the stepper both drive these through [`Instance`].

mod failures;
mod hot;
mod instance;
mod route;
mod router;
mod shards;
mod sink;
mod waiters;
mod work;
mod worker;

use std::fmt::Debug;
use std::hash::Hash;

pub(crate) use instance::{AnyController, Instance, Launch};
pub(crate) use route::FeedJob;
pub(crate) use sink::Sink;
pub(crate) use waiters::Waiter;
pub(crate) use work::Monitor;

/// The bounds of [`Controller::Key`](crate::Controller::Key), under one name.
pub(crate) trait Key: Clone + Eq + Hash + Debug + Send + Sync + 'static {}

impl<K: Clone + Eq + Hash + Debug + Send + Sync + 'static> Key for K {}
