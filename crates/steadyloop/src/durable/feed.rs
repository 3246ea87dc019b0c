//! The producer of a durable source: decides when to read, when to store, and when to count.
//!
//! One thread does the reading and the storing, so no read is older than an outcome that the
//! window has let go of. Counting can be slow, and has a thread of its own.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::intake::{Intake, PAGE, TimerPosition};
use super::ledger::{StoredKey, StoredQueue};
use super::store::Store;
use super::sweep::Sweep;
use crate::backoff::Backoff;
use crate::clock::{Alarm, FOREVER, after};
use crate::context::Context;
use crate::failure::{BoxError, report};
use crate::notify::Notify;
use crate::observe::SCHEDULED_SHOWN;
use crate::queue::{EnqueueReason, Priority, ReasonKind};
use crate::source::{Host, Producer, ProducerStatus, Sink};
use crate::stop::{Stop, StopHook};
use crate::term::Term;
use crate::thread_name::thread_name;
use crate::write_log::{BarrierEnd, WaitGroup};

/// A page is read only while no more than this many rows wait in memory.
const READ_AHEAD: usize = 2 * PAGE;
/// How often an outcome is sent again while another transaction holds its row.
const HELD_RETRY: Duration = Duration::from_millis(250);
/// Up to this many such outcomes take no room from other keys.
const MOST_HELD_BACK: usize = 20_000;
const SHORTEST_POLL: Duration = Duration::from_millis(1);
const FAILING_SHOWN: usize = 1024;
const SHORTEST_COUNT_GAP: Duration = Duration::from_millis(500);
const LONGEST_COUNT_GAP: Duration = Duration::from_secs(30);
/// So that counting takes about 2% of one connection's time.
const COUNT_GAP_PER_TIME_TAKEN: u32 = 50;

pub(super) struct Feed<'a, K> {
    queue: Arc<StoredQueue<K>>,
    host: Host<'a, K>,
    status: Arc<ProducerStatus>,
    is_hinted: Arc<AtomicBool>,
    reader: Mutex<Reader>,
    counter: Mutex<Pace>,
    count_wanted: Notify,
    /// The controller's, which gives outcomes on their way the same grace as a reconcile's write.
    cutoff: Stop,
}

struct Reader {
    changes: Sweep<u64>,
    timers: Sweep<TimerPosition>,
    next_timer: Option<SystemTime>,
    next_poll: Instant,
    next_held_retry: Instant,
    /// The terms that the window may have keys of. The end of each wakes the feed.
    terms: Vec<(Term, StopHook)>,
    pace: Pace,
    subscription: Option<Box<dyn Any + Send>>,
}

/// When a loop may next call the store.
struct Pace {
    failures: u32,
    not_before: Instant,
    alarm: Alarm,
}

impl Pace {
    fn new(notify: &Notify, cx: &Context) -> Self {
        Self { failures: 0, not_before: cx.now(), alarm: notify.alarm(cx.clock()) }
    }

    /// Returns false, and sets the alarm, if it is too early.
    fn is_open(&self, now: Instant) -> bool {
        if now < self.not_before {
            self.alarm.fire_by(self.not_before);
        }
        now >= self.not_before
    }

    fn back_off(&mut self, cx: &Context) {
        let backoff = Backoff::new(Duration::from_millis(20), Duration::from_secs(2)).jitter(0.2);
        self.failures = self.failures.saturating_add(1);
        self.not_before = after(cx.now(), backoff.delay(self.failures, cx.random()));
        self.alarm.fire_by(self.not_before);
    }
}

impl Reader {
    fn look_everywhere(&mut self) {
        self.changes.look_everywhere();
        self.timers.look_everywhere();
    }

    fn note_timer(&mut self, due: SystemTime) {
        if due <= self.timers.furthest().0 {
            self.timers.look_everywhere();
        }
        self.next_timer = Some(self.next_timer.map_or(due, |next| next.min(due)));
    }
}

impl<'a, K: StoredKey> Feed<'a, K> {
    pub(super) fn new(queue: Arc<StoredQueue<K>>, host: Host<'a, K>, cx: &Context) -> Self {
        let reader = Reader {
            changes: Sweep::new(0),
            timers: Sweep::new((UNIX_EPOCH, String::new())),
            next_timer: None,
            next_poll: cx.now(),
            next_held_retry: cx.now(),
            terms: Vec::new(),
            pace: Pace::new(&queue.notify, cx),
            subscription: None,
        };
        let count_wanted = Notify::default();
        queue.notify.notify();
        Self {
            host,
            status: Arc::new(ProducerStatus::awaiting_first_list()),
            is_hinted: Arc::default(),
            reader: Mutex::new(reader),
            counter: Mutex::new(Pace::new(&count_wanted, cx)),
            count_wanted,
            cutoff: cx.cutoff().clone(),
            queue,
        }
    }

    fn read_and_store(&self, sink: &dyn Sink<K>, cx: &Context) {
        let reader = &mut *self.reader.lock();
        self.queue.notify.handle(|| {
            reader.subscription.get_or_insert_with(|| self.subscribe(cx));
            let terms = (self.host.terms)();
            self.follow_terms(reader, &terms, sink, cx);
            if !reader.pace.is_open(cx.now()) {
                return;
            }
            self.note_reasons_to_look(reader, cx);
            let is_standby = is_standby(&terms);
            let busy = (!is_standby).then(|| self.status.activity.busy(cx.now()));
            let intake = Intake { queue: &self.queue, host: &self.host, terms: &terms, sink, cx };
            let read = if is_standby { Ok(()) } else { self.read(reader, &intake) };
            let result = read.and(self.store(reader, cx));
            drop(busy);
            match result {
                Ok(()) => {
                    reader.pace.failures = 0;
                    if !is_standby {
                        self.status.activity.clear_error();
                    }
                    self.plan_next_round(reader, is_standby, cx);
                    self.count_wanted.notify();
                }
                Err(error) => {
                    // A server that crashed may have brought back changes that were removed.
                    reader.look_everywhere();
                    reader.pace.back_off(cx);
                    self.queue.is_behind.store(true, Ordering::SeqCst);
                    self.report_failure(&error, reader.pace.failures, sink, cx);
                }
            }
        });
    }

    fn subscribe(&self, cx: &Context) -> Box<dyn Any + Send> {
        let (is_hinted, notify) = (Arc::clone(&self.is_hinted), self.queue.notify.clone());
        let hint = move || {
            is_hinted.store(true, Ordering::SeqCst);
            notify.notify();
        };
        self.queue.store.subscribe(&self.queue.name, Arc::new(hint), cx)
    }

    fn follow_terms(
        &self,
        reader: &mut Reader,
        terms: &[Option<Term>],
        sink: &dyn Sink<K>,
        cx: &Context,
    ) {
        let now = cx.now();
        for term in terms.iter().flatten().filter(|term| !term.is_over(now)) {
            if !reader.terms.iter().any(|(known, _)| known.is(term)) {
                reader.terms.push((term.clone(), self.queue.notify.notify_on(term.ended())));
                reader.look_everywhere();
            }
        }
        if reader.terms.extract_if(.., |(term, _)| term.is_over(now)).count() > 0 {
            let unstored = self.queue.window.lock().forget_ended_terms(now);
            // As sent keys, which no list brings back, but not as changes, which would revive them.
            let reason = EnqueueReason {
                priority: Priority::Resync,
                ..EnqueueReason::new(ReasonKind::Sent)
            };
            sink.add_all(&mut unstored.into_iter().map(|key| (key, reason)));
        }
    }

    fn note_reasons_to_look(&self, reader: &mut Reader, cx: &Context) {
        if self.is_hinted.swap(false, Ordering::SeqCst) {
            reader.changes.look_everywhere();
        }
        if reader.next_timer.take_if(|due| *due <= cx.wall()).is_some() {
            reader.timers.look_ahead();
        }
        if reader.next_poll <= cx.now() {
            reader.next_poll = after(cx.now(), self.queue.store.poll_period().max(SHORTEST_POLL));
            reader.look_everywhere();
        }
    }

    /// Whether there is room for a page of changes, and for one of timers.
    fn room(&self) -> [bool; 2] {
        let window = self.queue.window.lock();
        let limit = READ_AHEAD + self.host.workers + window.held_back().min(MOST_HELD_BACK);
        [window.changes(), window.others()].map(|rows| rows <= limit)
    }

    fn read(&self, reader: &mut Reader, intake: &Intake<'_, K>) -> Result<(), BoxError> {
        let [fits_changes, fits_timers] = self.room();
        let cx = intake.cx;
        if fits_changes && let Some(after) = reader.changes.next(cx.now()) {
            reader.changes.advance(intake.changes(after)?, cx.now());
        }
        if fits_timers && let Some(after) = reader.timers.next(cx.now()) {
            let (page, upcoming) = intake.timers(&after)?;
            reader.timers.advance(page, cx.now());
            reader.next_timer = reader.next_timer.into_iter().chain(upcoming).min();
        }
        Ok(())
    }

    fn store(&self, reader: &mut Reader, cx: &Context) -> Result<(), BoxError> {
        let with_held_back = reader.pace.failures > 0 || reader.next_held_retry <= cx.now();
        if with_held_back {
            reader.next_held_retry = after(cx.now(), HELD_RETRY);
        }
        let with_grace = Context { cutoff: self.cutoff.clone(), ..cx.clone() };
        if let Some(due) = self.queue.save(with_held_back, &with_grace)? {
            reader.note_timer(due);
        }
        Ok(())
    }

    fn plan_next_round(&self, reader: &Reader, is_standby: bool, cx: &Context) {
        let now = cx.now();
        let reads = [reader.changes.due(now), reader.timers.due(now)];
        let reads = reads.map(|due| due.filter(|_| !is_standby));
        self.queue.is_behind.store(reads != [None, None], Ordering::SeqCst);
        // With no room, the next outcome wakes the feed.
        let reads =
            reads.into_iter().zip(self.room()).filter_map(|(due, fits)| due.filter(|_| fits));
        let wait = |due: SystemTime| due.duration_since(cx.wall()).unwrap_or_default();
        let timer = reader.next_timer.map(|due| after(now, wait(due)));
        let held = (self.queue.window.lock().held_back() > 0).then_some(reader.next_held_retry);
        let next = reads.chain(timer).chain(held).fold(reader.next_poll, Instant::min);
        if next <= now { self.queue.notify.notify() } else { reader.pace.alarm.fire_by(next) }
    }

    fn count(&self, sink: &dyn Sink<K>, cx: &Context) {
        let pace = &mut *self.counter.lock();
        let began = cx.now();
        if !self.count_wanted.handle(|| pace.is_open(began)) {
            return;
        }
        let queue = &self.queue;
        // On a standby this is the only call, so it is what shows the store's health.
        let is_standby = is_standby(&(self.host.terms)());
        let saves = queue.saves.load(Ordering::SeqCst);
        let read = |store: &dyn Store, cx: &Context| {
            let summary = store.summary(&queue.name, FAILING_SHOWN, cx)?;
            let upcoming = match summary.timers {
                0 => Vec::new(),
                _ => store.timers(
                    &queue.name,
                    (UNIX_EPOCH, ""),
                    cx.wall() + FOREVER,
                    SCHEDULED_SHOWN,
                    cx,
                )?,
            };
            Ok((summary, upcoming))
        };
        match queue.call(cx, read) {
            Ok((summary, upcoming)) => {
                *queue.upcoming.lock() = upcoming;
                *queue.summary.lock() = (summary, saves);
                let gap = ((cx.now() - began) * COUNT_GAP_PER_TIME_TAKEN).max(SHORTEST_COUNT_GAP);
                pace.not_before = after(cx.now(), gap.min(LONGEST_COUNT_GAP));
                pace.failures = 0;
                if is_standby {
                    self.status.activity.clear_error();
                }
                if self.status.mark_synced() {
                    sink.synced();
                }
            }
            Err(error) => {
                pace.back_off(cx);
                if is_standby {
                    self.report_failure(&error, pace.failures, sink, cx);
                }
            }
        }
    }

    fn report_failure(&self, error: &BoxError, in_a_row: u32, sink: &dyn Sink<K>, cx: &Context) {
        if !cx.stop().is_stopped() {
            let problem = report(&**error).to_string();
            self.status.activity.fail(&problem, in_a_row);
            sink.log_failure(&problem, in_a_row);
        }
    }
}

impl<K: StoredKey> Producer<K> for Feed<'_, K> {
    fn run(&self, sink: &dyn Sink<K>, cx: &Context) {
        thread::scope(|scope| {
            // Dropping the trigger also ends the counting if this thread unwinds.
            let (end, counting) = cx.child();
            let builder = thread::Builder::new().name(thread_name(&self.queue.name, "count"));
            let counter = builder.spawn_scoped(scope, move || {
                whenever(&self.count_wanted, &counting, || self.count(sink, &counting));
            });
            whenever(&self.queue.notify, cx, || match counter {
                Ok(_) => self.read_and_store(sink, cx),
                Err(_) => self.step(sink, cx),
            });
            end.stop();
            let _ = counter.map(thread::ScopedJoinHandle::join);
        });
        self.reader.lock().subscription = None;
    }

    fn is_due(&self, _: &dyn Sink<K>) -> bool {
        let is_free = !self.reader.is_locked() && !self.counter.is_locked();
        is_free && (self.queue.notify.is_notified() || self.count_wanted.is_notified())
    }

    fn step(&self, sink: &dyn Sink<K>, cx: &Context) {
        if self.queue.notify.is_notified() {
            self.read_and_store(sink, cx);
        }
        if self.count_wanted.is_notified() {
            self.count(sink, cx);
        }
    }

    fn can_list(&self) -> bool {
        true
    }

    /// The store has all that a next holder needs. A new term is noticed by the round itself.
    fn list_again(&self, _: ReasonKind, group: Option<WaitGroup>) {
        self.queue.notify.notify();
        if let Some(group) = group {
            group.done(BarrierEnd::Reached);
        }
    }

    fn status(&self) -> Arc<ProducerStatus> {
        Arc::clone(&self.status)
    }
}

fn is_standby(terms: &[Option<Term>]) -> bool {
    !terms.is_empty() && terms.iter().flatten().all(Term::is_retiring)
}

/// Does `work`, which clears `notify`, after each notification until the stop.
fn whenever(notify: &Notify, cx: &Context, work: impl Fn()) {
    let _wake_on_stop = notify.notify_on(cx.stop());
    while !cx.stop().is_stopped() {
        notify.wait();
        if !cx.stop().is_stopped() {
            work();
        }
    }
}
