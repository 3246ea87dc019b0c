//! The `process_` families, beside what the kernel says by other ways.

use std::fs::{self, File};
use std::time::UNIX_EPOCH;

use rustix::process::{Resource, getrlimit};
use steadyloop::{Clock, Manager};
use steadyloop_observe::Observe;

use super::Scrape;

fn status_bytes(field: &str) -> f64 {
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let value = status.lines().find_map(|line| line.strip_prefix(field)).unwrap();
    value.trim_end_matches("kB").trim().parse::<f64>().unwrap() * 1024.0
}

/// Other tests share the process, so the bounds are wide. A wrong unit is still far outside them.
#[test]
fn process_figures_are_in_bytes_and_seconds() {
    let _held: Vec<File> = (0..50).map(|_| File::open("/dev/null").unwrap()).collect();
    // CPU time is counted in ticks of 10 ms.
    (0..20_000_000u64).for_each(|number| _ = std::hint::black_box(number));
    let scrape = Scrape::of(&Observe::new().attach(Manager::new()).1);
    let value = |name: &str| scrape.value(&format!("process_{name}"));

    for (name, peak) in [("resident_memory_bytes", "VmHWM:"), ("virtual_memory_bytes", "VmPeak:")] {
        let share = value(name) / status_bytes(peak);
        assert!((0.01..2.0).contains(&share), "{name} is {share} of its peak");
    }
    let now = Clock::system().wall().duration_since(UNIX_EPOCH).unwrap().as_secs_f64();
    let age = now - value("start_time_seconds");
    assert!((-2.0..6.0 * 3600.0).contains(&age), "{age}");
    let cores = std::thread::available_parallelism().unwrap().get() as f64;
    assert!((0.001..=(age + 2.0) * cores * 2.0).contains(&value("cpu_seconds_total")));
    assert!(value("open_fds") >= 50.0 && value("threads") >= 1.0);
    assert_eq!(value("max_fds"), getrlimit(Resource::Nofile).current.unwrap() as f64);
}
