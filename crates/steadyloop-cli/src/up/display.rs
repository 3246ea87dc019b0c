//! Progress on stderr: a live table on a terminal, and a line for each change on a pipe.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use console::{style, truncate_str};
use steadyloop::Context;
use steadyloop_cluster::{Cluster, Progress, Standing};

use super::table;
use crate::output;

const FRAME: Duration = Duration::from_millis(100);
/// A frame of a large cluster takes a while, and the controllers need the processor more.
const REST_PER_FRAME_TIME: u32 = 20;

pub(super) struct Display {
    began: Instant,
    /// The line that was last written about each object.
    told: BTreeMap<String, String>,
    told_converged: bool,
}

impl Display {
    pub(super) fn new(cx: &Context) -> Self {
        Self { began: cx.now(), told: BTreeMap::new(), told_converged: false }
    }

    /// Shows the cluster until `cx` stops, and leaves no live table behind.
    pub(super) fn follow(&mut self, cluster: &Cluster, cx: &Context) {
        let mut pause = FRAME;
        while cx.sleep(pause).is_ok() {
            let frame_began = cx.now();
            let progress = cluster.progress();
            match output::terminal_size() {
                Some((rows, columns)) => output::show_live(frame(progress, rows, columns)),
                None => self.tell_changes(&progress),
            }
            pause = FRAME.max((cx.now() - frame_began) * REST_PER_FRAME_TIME);
        }
        output::show_live(Vec::new());
    }

    pub(super) fn conclusion(&self, progress: &Progress, cx: &Context) -> String {
        let word = if cx.stop().is_stopped() { "stopped" } else { "converged" };
        format!("{word} after {:.2}s: {}", (cx.now() - self.began).as_secs_f64(), pods(progress))
    }

    fn tell_changes(&mut self, progress: &Progress) {
        let entry =
            |it: &Standing| (format!("{} {}/{}", it.kind, it.namespace, it.name), it.to_string());
        let now: BTreeMap<_, _> = progress.objects.iter().map(entry).collect();
        let gone = self.told.keys().filter(|object| !now.contains_key(*object));
        gone.for_each(|object| output::note(format_args!("{object}: gone")));
        let changed = now.iter().filter(|(object, line)| self.told.get(*object) != Some(line));
        changed.for_each(|(_, line)| output::note(line));
        // Heartbeats are work too, so only a change that was told ends a converged spell.
        self.told_converged &= self.told == now;
        self.told = now;
        if progress.converged && !std::mem::replace(&mut self.told_converged, true) {
            output::note(format_args!("converged: {}", pods(progress)));
        }
    }
}

fn pods(progress: &Progress) -> String {
    format!("{} of {} pods ready", progress.ready_pods, progress.pods)
}

/// The table, cut to the terminal. If it is too long, what falls short is kept.
fn frame(mut progress: Progress, rows: usize, columns: usize) -> Vec<String> {
    let is_short = |object: &Standing| object.shortfall.is_some();
    let short = progress.objects.iter().filter(|object| is_short(object)).count();
    let mut footer = match (short, progress.failing.first()) {
        (0, None) => pods(&progress),
        (0, Some(failing)) => format!("{}; {}", pods(&progress), output::printable(failing)),
        (short, _) => format!("{}; waiting for {short}", pods(&progress)),
    };
    // The header, the footer and the cursor take a row each.
    let room = rows.saturating_sub(3);
    if progress.objects.len() > room {
        footer += &format!("; {} rows not shown", progress.objects.len() - room);
        progress.objects.sort_by_key(|object| !is_short(object));
        progress.objects.truncate(room);
    }
    footer += "; Ctrl-C stops";
    let lines = table::lines(&progress.objects).into_iter().chain([footer]);
    let paint = |(index, line): (usize, String)| {
        let line = style(truncate_str(&line, columns.saturating_sub(1), "…")).for_stderr();
        match index.checked_sub(1).and_then(|row| progress.objects.get(row)) {
            Some(object) if is_short(object) => line.yellow().to_string(),
            Some(_) => line.to_string(),
            None => line.bold().to_string(),
        }
    };
    lines.enumerate().map(paint).collect()
}
