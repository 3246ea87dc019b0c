//! Control loops on OS threads, with no async.
//!
//! A control loop compares the desired state with the actual state, and acts until they agree.
//! Implement [`Controller`], give it to a [`Manager`], and run that on a thread of your service.
//! The manager queues keys without duplicates, retries failures with backoff, and survives panics.
//!
//! ```
//! use std::{fs, io, path::PathBuf, thread};
//!
//! use steadyloop::crossbeam_channel::{Receiver, bounded, unbounded};
//! use steadyloop::{Action, Context, Controller, Manager, Sources, source};
//!
//! /// Keeps a home folder for every user it hears of.
//! struct Homes {
//!     root: PathBuf,
//!     signups: Receiver<String>,
//! }
//!
//! impl Controller for Homes {
//!     type Key = String;
//!     type Error = io::Error;
//!
//!     fn sources(&self) -> Sources<'_, String> {
//!         Sources::new().with(source::channel(self.signups.clone()))
//!     }
//!
//!     fn reconcile(&self, user: &String, _: &Context) -> io::Result<Action> {
//!         fs::create_dir_all(self.root.join(user))?;
//!         Ok(Action::Done)
//!     }
//! }
//!
//! let (signup, signups) = unbounded();
//! let (shutdown, stop) = bounded::<()>(0);
//! let manager = Manager::new().controller(Homes { root: std::env::temp_dir(), signups });
//! let running = thread::spawn(move || manager.run(4, stop));
//!
//! signup.send("ada".to_owned())?;
//!
//! drop(shutdown);
//! running.join().unwrap()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! | to | see |
//! |---|---|
//! | get keys from channels, timers and polls | [`source`] |
//! | cache a collection that can be watched | [`Informer`] |
//! | keep keys, retries and timers in a database | [`durable`] |
//! | run one replica at a time, or shard the keys | [`Election`] |
//! | find out why a key is stuck | [`observe`] |
//! | test without threads or sleeps | [`ManualClock`], [`step`] |
//! | use the parts on their own | [`WorkQueue`], [`Loop`], [`Stop`], [`Limiter`], [`service`] |
//!
//! A [`Context`] is the first argument of the functions that you call, and the last argument of the
//! trait methods that you implement.

mod action;
mod backoff;
mod clock;
mod context;
mod control_error;
mod controller;
pub mod durable;
pub mod election;
mod failure;
mod fan_out;
pub mod informer;
mod key;
mod loops;
mod manager;
mod notify;
mod nudge;
pub mod observe;
mod queue;
mod random;
mod rate;
mod run_error;
mod runtime;
pub mod service;
pub mod source;
mod stop;
mod term;
mod thread_name;
mod wait_error;
mod write_log;

pub use crossbeam_channel;

pub use action::{Action, Retry};
pub use backoff::Backoff;
pub use clock::{Clock, ManualClock};
pub use context::Context;
pub use control_error::ControlError;
pub use controller::{Config, Controller};
#[doc(inline)]
pub use election::Election;
pub use failure::{BoxError, Panic, report};
#[doc(inline)]
pub use informer::Informer;
pub use loops::{GaveUp, Loop};
pub use manager::{ControllerHandle, Manager, ManagerHandle, step};
pub use queue::{Claim, WorkQueue, WorkQueueBuilder};
pub use random::Random;
pub use rate::{Limiter, Rate};
pub use run_error::{RunError, RunErrorKind};
#[doc(inline)]
pub use source::{Source, Sources};
pub use stop::{Stop, StopHook, Stopped, Trigger};
pub use wait_error::WaitError;
