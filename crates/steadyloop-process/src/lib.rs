//! Supervised child processes, on Unix.
//!
//! - A [`Program`] runs in a process group of its own, and its output goes to the log line by line.
//! - A stop sends TERM to the whole group, and KILL after a grace period.
//! - A [`Signal`] goes to the first process alone, and never to another that has taken its id.
//! - The group ends with its first process, with its [`Process`] value, and with this process, even
//!   under `kill -9`. Only a descendant that leaves the group, as a daemon does, can outlive it.
//!
//! ```
//! use std::{process::Command, time::Duration};
//! use steadyloop::Context;
//! use steadyloop_process::Program;
//!
//! let mut command = Command::new("sh");
//! command.args(["-c", "echo working; sleep 600"]);
//! let mut worker = Program::new("worker", command).grace(Duration::from_secs(5));
//!
//! // Keeps it running, with backoff between restarts, until the context stops.
//! worker.supervise(&Context::background().with_timeout(Duration::from_millis(50)));
//!
//! // Or start it once, and keep the handle.
//! let process = worker.start(&Context::background())?;
//! assert!(process.status().is_none());
//! process.stop();
//! # Ok::<(), std::io::Error>(())
//! ```
#![cfg(unix)]

mod group;
mod output;
mod process;
mod program;
mod signal;

pub use process::Process;
pub use program::Program;
pub use signal::{Signal, Signaller};
