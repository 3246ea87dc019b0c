//! etcd as a source and as a lock for [`steadyloop`], with no async.
//!
//! A [`Prefix`] caches the keys under one prefix and writes to them with read-your-writes. A
//! [`LeaseLock`] elects a leader or divides shards. Both come from a [`Client`], which speaks to
//! etcd 3.4 or later through its JSON gateway.
//!
//! ```no_run
//! use steadyloop::{Action, Context, Controller, Manager, Sources, Stop};
//! use steadyloop_etcd::{Client, Prefix};
//!
//! /// Keeps every greeting in upper case.
//! struct Shout(Prefix);
//!
//! impl Controller for Shout {
//!     type Key = String;
//!     type Error = steadyloop_etcd::Error;
//!
//!     fn sources(&self) -> Sources<'_, String> {
//!         Sources::new().with(self.0.informer().keys())
//!     }
//!
//!     fn reconcile(&self, key: &String, cx: &Context) -> Result<Action, Self::Error> {
//!         let Some(entry) = self.0.informer().get(key)? else { return Ok(Action::Done) };
//!         let loud = entry.value.to_ascii_uppercase();
//!         if loud != entry.value {
//!             self.0.put_if(cx, key, entry.revision, loud)?;
//!         }
//!         Ok(Action::Done)
//!     }
//! }
//!
//! let etcd = Client::builder(["http://127.0.0.1:2379"]).build()?;
//! let (_shutdown, stop) = Stop::new();
//! Manager::new()
//!     .controller(Shout(etcd.prefix("/greetings/")))
//!     .election(etcd.election("shout"))
//!     .run_until(4, &stop)?;
//! # Ok::<(), steadyloop::BoxError>(())
//! ```

mod client;
mod error;
mod fault;
mod gateway;
mod lock;
mod prefix;
mod source;
mod wire;

pub use client::{Client, ClientBuilder};
pub use error::{Error, ErrorKind};
pub use lock::LeaseLock;
pub use prefix::{Entry, Prefix};
