//! What a process holds, as Linux reports it, and whether that grows.

use std::time::Duration;
use std::{fmt, fs};

use steadyloop::{BoxError, Context};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Usage {
    threads: usize,
    descriptors: usize,
    heap_bytes: usize,
    /// Resident and anonymous. The program's own code is left out, since the system may drop it.
    kibibytes: usize,
}

impl Usage {
    /// The median of several looks, so that a manager that is just restarting does not count.
    pub(crate) fn measure(
        process: u32,
        cx: &Context,
        heap_bytes: impl Fn() -> Result<usize, BoxError>,
    ) -> Result<Self, BoxError> {
        let mut looks: Vec<Self> = Vec::new();
        for _ in 0..9 {
            cx.sleep(Duration::from_millis(500))?;
            looks.push(Self::of(process, heap_bytes()?)?);
        }
        Ok(Self::median(&looks))
    }

    pub(crate) fn check_flat_since(self, before: Self) -> Result<(), String> {
        let limits: [(&str, usize, usize, usize); 4] = [
            ("threads", before.threads, self.threads, 1),
            // One connection: its socket, and the pipe that interrupts it.
            ("descriptors", before.descriptors, self.descriptors, 3),
            ("bytes of heap", before.heap_bytes, self.heap_bytes, before.heap_bytes / 20),
            // The allocator goes on filling its caches, of which each thread has its own.
            ("resident KiB", before.kibibytes, self.kibibytes, before.kibibytes / 4),
        ];
        let grown = limits.into_iter().find(|(_, before, after, slack)| *after > before + slack);
        grown.map_or(Ok(()), |(what, before, after, _)| {
            Err(format!("the resident grew from {before} to {after} {what}"))
        })
    }

    fn of(process: u32, heap_bytes: usize) -> Result<Self, BoxError> {
        let count =
            |folder: &str| fs::read_dir(format!("/proc/{process}/{folder}")).map(Iterator::count);
        let status: String = fs::read_to_string(format!("/proc/{process}/status"))?;
        let memory =
            status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
        let kibibytes: usize = memory.ok_or("the process has ended")?.trim().parse()?;
        Ok(Self { threads: count("task")?, descriptors: count("fd")?, heap_bytes, kibibytes })
    }

    fn median(all: &[Self]) -> Self {
        let median = |field: fn(&Self) -> usize| {
            let mut values: Vec<usize> = all.iter().map(field).collect();
            values.sort_unstable();
            values[values.len() / 2]
        };
        Self {
            threads: median(|it| it.threads),
            descriptors: median(|it| it.descriptors),
            heap_bytes: median(|it| it.heap_bytes),
            kibibytes: median(|it| it.kibibytes),
        }
    }
}

impl fmt::Display for Usage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [heap, resident] =
            [self.heap_bytes / 1024, self.kibibytes].map(|it| it as f64 / 1024.0);
        write!(f, "{} | {} | {heap:.2} | {resident:.1}", self.threads, self.descriptors)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const BEFORE: Usage =
        Usage { threads: 200, descriptors: 80, heap_bytes: 1000, kibibytes: 30_000 };

    #[test]
    fn growth_of_each_kind_fails_and_one_connection_more_does_not() {
        let verdict = |after: Usage| after.check_flat_since(BEFORE);
        let threads = verdict(Usage { threads: 202, ..BEFORE });
        assert_eq!(threads.unwrap_err(), "the resident grew from 200 to 202 threads");
        assert!(verdict(Usage { descriptors: 84, ..BEFORE }).is_err());
        assert!(verdict(Usage { heap_bytes: 1051, ..BEFORE }).is_err());
        assert!(verdict(Usage { kibibytes: 37_501, ..BEFORE }).is_err());
        assert_eq!(
            verdict(Usage { threads: 201, descriptors: 83, heap_bytes: 1050, kibibytes: 37_500 }),
            Ok(())
        );
    }
}
