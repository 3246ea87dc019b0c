//! The CPU time of other processes, from Linux's `/proc`.

use std::fs;

use rustix::param::clock_ticks_per_second;

struct Stat {
    parent: u32,
    own_ticks: u64,
    /// Those of the children that it has waited for.
    ended_ticks: u64,
}

/// The seconds used so far by the process `id` and its children, running or ended.
pub(crate) fn seconds_used(id: u32) -> Option<f64> {
    loop {
        let before = stat(&id.to_string())?;
        let all = fs::read_dir("/proc").ok()?.flatten();
        let all = all.filter_map(|entry| stat(entry.file_name().to_str()?));
        let running: u64 = all.filter(|stat| stat.parent == id).map(|stat| stat.own_ticks).sum();
        // A child that ended meanwhile may have been missed.
        if stat(&id.to_string())?.ended_ticks == before.ended_ticks {
            let ticks = before.own_ticks + before.ended_ticks + running;
            return Some(ticks as f64 / clock_ticks_per_second() as f64);
        }
    }
}

fn stat(id: &str) -> Option<Stat> {
    let text = fs::read_to_string(format!("/proc/{id}/stat")).ok()?;
    let fields: Vec<&str> = text.rsplit_once(") ")?.1.split(' ').collect();
    // As proc_pid_stat(5) numbers them.
    let field = |number: usize| fields.get(number - 3)?.parse::<u64>().ok();
    Some(Stat {
        parent: field(4)? as u32,
        own_ticks: field(14)? + field(15)?,
        ended_ticks: field(16)? + field(17)?,
    })
}
