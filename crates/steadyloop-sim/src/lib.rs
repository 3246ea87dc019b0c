//! Finds controller bugs in `cargo test`: runs unchanged controllers on virtual time, under faults
//! that one seed decides.
//!
//! A scenario starts controllers, says what must hold, and changes the world. A [`Simulation`] runs
//! it once for each seed. A failure is shrunk to the faults that matter, and printed as a timeline
//! with the line that replays it.
//!
//! ```
//! use std::sync::{Arc, Mutex};
//! use std::time::Duration;
//!
//! use steadyloop::{Action, BoxError, Context, Controller, Sources, source};
//! use steadyloop_sim::{Sim, Simulation, ensure};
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
//!     sim.always("a card is charged once", move || {
//!         let charges = *seen.charges.lock().unwrap();
//!         ensure!(charges <= 1, "it was charged {charges} times");
//!         Ok(())
//!     });
//! });
//!
//! // A test would call `simulation.check()`, which panics with this report.
//! let failure = simulation.run().unwrap_err();
//! assert!(failure.to_string().contains("it was charged 2 times"));
//! ```
//!
//! For Kubernetes controllers, `steadyloop-cluster` has the fakes ready.

mod call;
mod checks;
mod events;
mod failure;
mod fault;
mod hot_loop;
mod injector;
mod lock;
mod process;
mod scheduler;
mod settle;
mod shrink;
mod sim;
mod simulation;
mod store;
mod timeline;

pub use call::{Call, Injected};
pub use checks::Verdict;
pub use failure::{Failure, FailureKind};
pub use fault::Fault;
pub use process::Process;
pub use sim::{Sim, Standalone};
pub use simulation::{Report, Simulation};
pub use store::SimStore;
