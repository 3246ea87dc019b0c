//! Small parts for the service around a controller. Each is stoppable and survives panics.
//!
//! | to | use |
//! |---|---|
//! | share connections among workers | [`Pool`] |
//! | give each key a thread, and never lose its teardown | [`KeyedWorkers`] |
//! | run something slow in the background | [`Operation`], or [`Operations`] for one per key |
//! | call code that cannot be stopped | [`DeadlineCalls`] |
//! | tell many subscribers, without waiting for any | [`Broadcaster`] |
//! | end a backoff early | [`Nudge`] |
//!
//! See also [`Limiter`](crate::Limiter), [`Context::fan_out`](crate::Context::fan_out) and
//! [`Manager::task`](crate::Manager::task). The parts that start threads run outside the control of
//! a [`Stepper`](crate::step::Stepper).

mod broadcast;
mod deadline;
mod keyed;
mod operation;
mod operations;
mod pool;

pub use crate::nudge::Nudge;
pub use broadcast::{Broadcaster, RecvError, Subscriber};
pub use deadline::DeadlineCalls;
pub use keyed::{KeyedWorkers, Order};
pub use operation::{Operation, OperationError};
pub use operations::{OperationStatus, Operations};
pub use pool::Pool;
