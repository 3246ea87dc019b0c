//! Finds controller bugs in `cargo test`: runs unchanged controllers on virtual time, under faults
//! that one seed decides.
//!
//! A scenario starts controllers and changes the world. A [`Simulation`] runs it once for each seed,
//! and can compare how each run ends with how it ends under no faults, so that a bug is found
//! without a check of its own. A failure is shrunk to the faults that matter, and printed as a
//! timeline with the line that replays it.
//!
//! ```
//! use std::sync::{Arc, Mutex};
//! use std::time::Duration;
//!
//! use steadyloop::{Action, BoxError, Context, Controller, Sources, source};
//! use steadyloop_sim::{Sim, Simulation};
//!
//! /// A fake: it survives crashes, and marks the calls that can fail.
//! struct Shop {
//!     sim: Sim,
//!     charges: Mutex<u32>,
//!     paid: Mutex<bool>,
//! }
//!
//! struct Billing(Arc<Shop>);
//!
//! impl Controller for Billing {
//!     type Key = ();
//!     type Error = BoxError;
//!
//!     fn sources(&self) -> Sources<'_, ()> {
//!         Sources::new().with(source::every(Duration::from_secs(10), ()))
//!     }
//!
//!     fn reconcile(&self, _: &(), _: &Context) -> Result<Action, BoxError> {
//!         let Shop { sim, charges, paid } = &*self.0;
//!         if !*paid.lock().unwrap() {
//!             sim.write("charge the card", || *charges.lock().unwrap() += 1)?;
//!             sim.write("mark as paid", || *paid.lock().unwrap() = true)?;
//!         }
//!         Ok(Action::Done)
//!     }
//! }
//!
//! let simulation = Simulation::new(|sim| {
//!     let shop = Arc::new(Shop { sim: sim.clone(), charges: 0.into(), paid: false.into() });
//!     let seen = Arc::clone(&shop);
//!     sim.controller("billing", move || Billing(Arc::clone(&shop)));
//!     sim.offer_state("charges", move || *seen.charges.lock().unwrap());
//! });
//!
//! // A test would call `check()`, which panics with this report.
//! let failure = simulation.compare_with_fault_free().run().unwrap_err();
//! assert!(failure.to_string().contains("charges: found 2, expected 1"));
//! ```
//!
//! For Kubernetes controllers, `steadyloop-cluster` has the fakes ready.

mod budget;
mod call;
mod checks;
mod copies;
mod end_state;
mod ensure;
mod events;
mod failure;
mod fault;
mod freeze;
mod hot_loop;
mod injector;
mod lock;
mod process;
mod restart;
mod scheduler;
mod seeds;
mod settle;
mod shrink;
mod sim;
mod simulation;
mod state_tree;
mod store;
mod timeline;
mod trial;

pub use call::{Call, Injected};
pub use checks::Verdict;
pub use failure::{Failure, FailureKind};
pub use fault::Fault;
pub use process::Process;
pub use sim::{Sim, Standalone};
pub use simulation::{Report, Simulation};
#[doc(hidden)]
pub use state_tree::StateTree;
pub use store::SimStore;

#[doc(hidden)]
pub mod __operands {
    pub use crate::ensure::{Opaque, Printable};
}
