//! Takes notices and log lines to users' code, which may block or panic.
//!
//! The logger and each observer have a [`Mailbox`] and a thread, so none can hold up another, or a
//! thread that keeps time or leadership. Under a stepper there are no threads, and all is inline.

use std::sync::Arc;
use std::time::Duration;

use super::mailbox::Mailbox;
use super::{Notice, NoticeKind, Observer, Reconciled};
use crate::clock::Clock;
use crate::failure::contain;

/// How long a stop waits for each consumer's backlog.
const FLUSH_LIMIT: Duration = Duration::from_secs(1);

/// Cheap to clone.
#[derive(Clone)]
pub(crate) struct Reporter(Arc<Consumers>);

struct Consumers {
    observers: Vec<(Arc<dyn Observer>, Arc<Mailbox>)>,
    log: Arc<Mailbox>,
    watchdog: Arc<Mailbox>,
    is_inline: bool,
}

pub(crate) struct OnNotice<F>(pub(crate) F);

impl Reporter {
    pub(crate) fn new(observers: &[Arc<dyn Observer>], clock: &Clock, is_inline: bool) -> Self {
        let with_mailbox = |(number, observer): (usize, &Arc<dyn Observer>)| {
            (Arc::clone(observer), Mailbox::new(&format!("observer-{number}"), clock))
        };
        Self(Arc::new(Consumers {
            observers: observers.iter().enumerate().map(with_mailbox).collect(),
            log: Mailbox::new("log", clock),
            watchdog: Mailbox::new("watchdog", clock),
            is_inline,
        }))
    }

    /// Calls the observers on this thread.
    pub(crate) fn reconciled(&self, reconciled: &Reconciled<'_>) {
        for (observer, _) in &self.0.observers {
            contain("an observer", || observer.reconciled(reconciled));
        }
    }

    /// Logs a notice, and tells the observers.
    pub(crate) fn announce(&self, kind: NoticeKind, name: &Arc<str>, keys: Vec<String>) {
        let notice = Notice { kind: kind.clone(), name: Arc::clone(name), keys: keys.clone() };
        self.log(move || {
            let is_error = matches!(notice.kind, NoticeKind::Panic(_) | NoticeKind::Ended(_));
            let level = if is_error { log::Level::Error } else { log::Level::Warn };
            let controller: &str = &notice.name;
            match notice.keys.first() {
                Some(key) => log::log!(level, controller, key = key.as_str(); "{notice}"),
                None => log::log!(level, controller; "{notice}"),
            }
        });
        self.tell(kind, name, keys);
    }

    /// Tells the observers of something that the caller logs in its own way.
    pub(crate) fn tell(&self, kind: NoticeKind, name: &Arc<str>, keys: Vec<String>) {
        let notice = Arc::new(Notice { kind, name: Arc::clone(name), keys });
        for (observer, mailbox) in &self.0.observers {
            let observer = Arc::clone(observer);
            let notice = Arc::clone(&notice);
            self.post(mailbox, move || observer.notice(&notice));
        }
    }

    /// Runs a logging call off this thread.
    pub(crate) fn log(&self, line: impl FnOnce() + Send + 'static) {
        self.post(&self.0.log, line);
    }

    /// Runs a check that an alarm may not make itself, because it clones or prints keys.
    pub(crate) fn on_watchdog(&self, check: impl FnOnce() + Send + 'static) {
        self.post(&self.0.watchdog, check);
    }

    /// Each needs a thread that calls [`serve`](Self::serve), in the order in which work flows.
    pub(crate) fn mailboxes(&self) -> impl Iterator<Item = &Arc<Mailbox>> {
        let of_observers = self.0.observers.iter().map(|(_, mailbox)| mailbox);
        [&self.0.watchdog].into_iter().chain(of_observers).chain([&self.0.log])
    }

    /// Runs until [`close`](Self::close).
    pub(crate) fn serve(&self, mailbox: &Arc<Mailbox>) {
        let owner = self.0.observers.iter().find(|(_, own)| Arc::ptr_eq(own, mailbox));
        let on_dropped = |count| {
            let kind = NoticeKind::NoticesDropped(count);
            let notice = Notice { kind, name: Arc::clone(mailbox.name()), keys: Vec::new() };
            if let Some((observer, _)) = owner {
                observer.notice(&notice);
            }
            self.log(move || log::warn!("{notice}"));
        };
        let (reporter, name) = (self.clone(), Arc::clone(mailbox.name()));
        mailbox.serve(on_dropped, move || reporter.announce(NoticeKind::Hung, &name, Vec::new()));
    }

    pub(crate) fn flush(&self) {
        self.mailboxes().for_each(|mailbox| mailbox.flush(FLUSH_LIMIT));
    }

    pub(crate) fn close(&self) {
        self.mailboxes().for_each(|mailbox| mailbox.close());
    }

    fn post(&self, mailbox: &Mailbox, job: impl FnOnce() + Send + 'static) {
        if self.0.is_inline {
            contain(mailbox.name(), job);
            return;
        }
        mailbox.post(Box::new(job));
    }
}

impl<F: Fn(&Notice) + Send + Sync> Observer for OnNotice<F> {
    fn notice(&self, notice: &Notice) {
        (self.0)(notice);
    }
}

macro_rules! forward_observer {
    ($($pointer:ty),*) => {$(
        impl<O: Observer + ?Sized> Observer for $pointer {
            fn reconciled(&self, reconciled: &Reconciled<'_>) {
                O::reconciled(self, reconciled);
            }

            fn notice(&self, notice: &Notice) {
                O::notice(self, notice);
            }
        }
    )*};
}

forward_observer!(&O, Arc<O>, Box<O>);
