//! What Linux says of processes and memory. Elsewhere, everything here finds nothing.

use std::fs;
use std::path::Path;

use rustix::param::{clock_ticks_per_second, page_size};

pub(super) struct Stat {
    pub(super) id: u32,
    pub(super) group: u32,
    /// In clock ticks since the boot.
    pub(super) started: u64,
    /// With that of the children that it has waited for.
    pub(super) cpu_seconds: f64,
    pub(super) resident_bytes: u64,
}

impl Stat {
    pub(super) fn of(id: u32) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{id}/stat")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        // The second field is the program's name, which may hold anything.
        let fields: Vec<_> = text.rsplit_once(") ")?.1.split(' ').collect();
        // Numbered as in proc_pid_stat(5).
        let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
        let ticks = field(14)? + field(15)? + field(16)? + field(17)?;
        Some(Self {
            id,
            group: field(5)?.try_into().ok()?,
            started: field(22)?,
            cpu_seconds: ticks as f64 / clock_ticks_per_second() as f64,
            resident_bytes: field(24)? * page_size() as u64,
        })
    }

    pub(super) fn all() -> impl Iterator<Item = Self> {
        let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
        entries.filter_map(|entry| Self::of(entry.file_name().to_str()?.parse().ok()?))
    }
}

pub(super) fn boot_id() -> Option<String> {
    Some(fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned())
}

pub(super) fn total_memory() -> Option<u64> {
    counter(Path::new("/proc/meminfo"), "MemTotal:").map(|kibibytes| kibibytes * 1024)
}

/// The number after `name` in a file that has a name and a number on each line.
pub(super) fn counter(file: &Path, name: &str) -> Option<u64> {
    let text = fs::read_to_string(file).ok()?;
    let mut lines = text.lines().map(str::split_whitespace);
    lines.find_map(|mut words| {
        words.next().filter(|word| *word == name).and(words.next()?.parse().ok())
    })
}
