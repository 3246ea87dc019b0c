//! Small parts for a daemon that is built on steadyloop.
//!
//! | to | see |
//! |---|---|
//! | queue a key on a cron schedule | [`Cron`], [`Schedule`] |
//! | queue the files of a folder as they change, on Unix | [`Folder`] |
//! | stop on SIGINT and SIGTERM, on Unix | [`stop_on_signals`] |

mod cron;
#[cfg(unix)]
mod folder;
#[cfg(unix)]
mod signals;

pub use cron::{Cron, Missed, Schedule, ScheduleError};
#[cfg(unix)]
pub use {folder::Folder, signals::stop_on_signals};
