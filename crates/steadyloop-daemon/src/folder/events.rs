//! The system's events for a folder, as hints of when to scan it.

use std::collections::BTreeSet;
use std::mem;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use notify::event::ModifyKind;
use notify::{
    Config, ErrorKind, Event, EventKind, EventKindMask, RecommendedWatcher, RecursiveMode, Watcher,
};
use parking_lot::Mutex;
use steadyloop::source::PollWaker;

use super::Root;

/// Long enough for the steps of an editor's save to count as one change.
const GATHER: Duration = Duration::from_millis(50);
/// Events gather for this many times the length of a scan, so that a busy folder takes no whole core.
const GATHER_PER_SCAN: u32 = 4;
/// More paths than this between two scans count as the whole folder.
const MOST_TOUCHED: usize = 10_000;
/// A try can take every watch that the user has left for a moment, so tries are rare.
const RETRY_PERIOD: Duration = Duration::from_secs(60);

pub(super) struct Events {
    mode: RecursiveMode,
    inbox: Arc<Mutex<Inbox>>,
    watch: Option<(Root, RecommendedWatcher)>,
    /// Why there is no watch, and when to try again.
    refusal: Option<(String, Instant)>,
}

/// What the watcher's thread has heard since the last scan.
#[derive(Default)]
struct Inbox {
    /// Paths below the folder. The empty one stands for all of it.
    touched: BTreeSet<PathBuf>,
    /// The watch may no longer cover the folder.
    is_stale: bool,
    last_scan_took: Duration,
}

impl Events {
    pub(super) fn new(is_recursive: bool) -> Self {
        Self {
            mode: if is_recursive { RecursiveMode::Recursive } else { RecursiveMode::NonRecursive },
            inbox: Arc::default(),
            watch: None,
            refusal: None,
        }
    }

    pub(super) fn take_touched(&self) -> BTreeSet<PathBuf> {
        mem::take(&mut self.inbox.lock().touched)
    }

    pub(super) fn pace(&self, scan_took: Duration) {
        self.inbox.lock().last_scan_took = scan_took;
    }

    /// Makes sure that `root` is watched, or says why it is not.
    pub(super) fn watch(
        &mut self,
        root: &Root,
        waker: PollWaker,
        now: Instant,
    ) -> Result<(), String> {
        let is_stale = mem::take(&mut self.inbox.lock().is_stale);
        self.watch.take_if(|(watched, _)| is_stale || watched != root);
        self.refusal.take_if(|(_, retry_at)| *retry_at <= now);
        if self.watch.is_none() && self.refusal.is_none() {
            match self.start(&root.path, waker) {
                Ok(watcher) => self.watch = Some((root.clone(), watcher)),
                // It went a moment ago, and may be back as soon.
                Err(error) if matches!(error.kind, ErrorKind::PathNotFound) => {
                    return Err(error.to_string());
                }
                Err(error) => self.refusal = Some((explain(&error), now + RETRY_PERIOD)),
            }
        }
        self.refusal.as_ref().map_or(Ok(()), |(problem, _)| Err(problem.clone()))
    }

    fn start(&self, root: &Path, waker: PollWaker) -> notify::Result<RecommendedWatcher> {
        let inbox = Arc::clone(&self.inbox);
        let watched = root.to_owned();
        let on_event = move |event: notify::Result<Event>| {
            let gather = inbox.lock().record(event, &watched);
            waker.wake_within(gather);
        };
        // Not reads, or each scan would cause the next.
        let config = Config::default().with_event_kinds(EventKindMask::CORE);
        let mut watcher = RecommendedWatcher::new(on_event, config)?;
        watcher.watch(root, self.mode)?;
        Ok(watcher)
    }
}

impl Inbox {
    /// Returns how soon to scan.
    fn record(&mut self, event: notify::Result<Event>, root: &Path) -> Duration {
        match event {
            // The events that were lost may have told of new subfolders.
            Ok(event) if event.need_rescan() => {
                self.is_stale = true;
                self.touched.insert(PathBuf::new());
            }
            Ok(Event { kind: EventKind::Modify(ModifyKind::Metadata(_)), .. }) => {}
            Ok(event) => {
                for path in event.paths.iter().filter_map(|path| path.strip_prefix(root).ok()) {
                    // A folder that is made again can get the inode of the one that was deleted.
                    self.is_stale |= path.as_os_str().is_empty();
                    let has_room = self.touched.len() < MOST_TOUCHED;
                    self.touched.insert(if has_room { path.to_owned() } else { PathBuf::new() });
                }
            }
            Err(_) => self.is_stale = true,
        }
        GATHER.max(self.last_scan_took * GATHER_PER_SCAN)
    }
}

fn explain(error: &notify::Error) -> String {
    match error.kind {
        ErrorKind::MaxFilesWatch => {
            "the limit on watches is reached (on Linux, raise fs.inotify.max_user_watches)".into()
        }
        _ => error.to_string(),
    }
}

#[cfg(test)]
mod tests {
    use notify::event::Flag;

    use super::*;

    #[test]
    fn an_overflow_renews_the_watch_and_touches_every_file() {
        let mut inbox = Inbox::default();
        inbox.record(Ok(Event::new(EventKind::Other).set_flag(Flag::Rescan)), "/in".as_ref());
        assert!(inbox.is_stale);
        assert_eq!(inbox.touched, BTreeSet::from([PathBuf::new()]));
    }

    #[test]
    fn a_storm_of_events_takes_bounded_memory() {
        let mut inbox = Inbox::default();
        for number in 0..2 * MOST_TOUCHED {
            let event = Event::new(EventKind::Any).add_path(format!("/in/{number}").into());
            inbox.record(Ok(event), "/in".as_ref());
        }
        assert_eq!(inbox.touched.len(), MOST_TOUCHED + 1);
        assert!(inbox.touched.contains(Path::new("")));
    }

    #[test]
    fn the_limit_on_watches_met_in_a_new_subfolder_renews_the_watch_and_names_the_remedy() {
        let limit = || notify::Error::new(ErrorKind::MaxFilesWatch);
        let mut inbox = Inbox::default();
        inbox.record(Err(limit()), "/in".as_ref());
        assert!(inbox.is_stale);
        assert!(explain(&limit()).contains("fs.inotify.max_user_watches"));
    }
}
