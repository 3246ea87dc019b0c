//! What a process has used, as Linux reports it.

use std::fs;
use std::path::Path;

use rustix::time::{ClockId, clock_gettime};
use steadyloop::BoxError;

/// Seconds of CPU that this process has used.
pub(crate) fn cpu_seconds() -> f64 {
    let used = clock_gettime(ClockId::ProcessCPUTime);
    used.tv_sec as f64 + used.tv_nsec as f64 / 1e9
}

/// Seconds of CPU that another process has used, to the nearest clock tick.
pub(crate) fn cpu_seconds_of(process: u32) -> Result<f64, BoxError> {
    let stat = fs::read_to_string(format!("/proc/{process}/stat"))?;
    // User and system time are the 12th and 13th fields after the name, which may hold spaces.
    let fields = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    let ticks: f64 = fields.map(str::parse::<f64>).sum::<Result<f64, _>>()?;
    Ok(ticks / rustix::param::clock_ticks_per_second() as f64)
}

pub(crate) fn peak_mebibytes(process: u32) -> Result<f64, BoxError> {
    Ok(status_field(Path::new(&format!("/proc/{process}")), "VmHWM")? / 1024.0)
}

pub(crate) fn resident_bytes() -> Result<f64, BoxError> {
    Ok(status_field(Path::new("/proc/self"), "VmRSS")? * 1024.0)
}

/// How often the threads other than the main one have gone to sleep.
pub(crate) fn sleeps_of_other_threads() -> Result<f64, BoxError> {
    let main_thread = std::process::id().to_string();
    let mut sleeps = 0.0;
    for thread in fs::read_dir("/proc/self/task")? {
        let thread = thread?;
        if thread.file_name() != *main_thread {
            sleeps += status_field(&thread.path(), "voluntary_ctxt_switches")?;
        }
    }
    Ok(sleeps)
}

/// A number from the `status` file in a process's or a thread's folder under `/proc`.
fn status_field(folder: &Path, name: &str) -> Result<f64, BoxError> {
    let status = fs::read_to_string(folder.join("status"))?;
    let value = status.lines().find_map(|line| line.strip_prefix(name)?.strip_prefix(':'));
    let number = value.and_then(|value| value.split_whitespace().next());
    Ok(number.ok_or_else(|| format!("{} has no {name}", folder.display()))?.parse()?)
}
