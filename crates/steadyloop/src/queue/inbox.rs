//! Where an add leaves its key when the queue's lock is taken, so that its caller need not wait.
//!
//! Whoever takes the lock next moves the keys into the queue. That is soon, unless every worker that
//! could do so sleeps. A worker says that it may sleep and then empties the inbox, and an add pushes
//! and then asks, so one of the two always sees the other.

use std::sync::atomic::{AtomicBool, Ordering, fence};

use crossbeam_channel::{Receiver, Sender};

pub(super) struct Inbox<T> {
    sender: Sender<T>,
    receiver: Receiver<T>,
    needs_wake_up: AtomicBool,
}

impl<T> Inbox<T> {
    pub(super) fn new() -> Self {
        let (sender, receiver) = crossbeam_channel::unbounded();
        Self { sender, receiver, needs_wake_up: AtomicBool::new(false) }
    }

    /// Returns whether the caller must take the lock after all, to wake a worker.
    pub(super) fn push(&self, item: T) -> bool {
        let _ = self.sender.send(item);
        fence(Ordering::SeqCst);
        self.needs_wake_up.load(Ordering::Relaxed)
    }

    /// To be called under the queue's lock, and if `is_needed` to be followed by [`take`](Self::take).
    pub(super) fn set_needs_wake_up(&self, is_needed: bool) {
        self.needs_wake_up.store(is_needed, Ordering::Relaxed);
        fence(Ordering::SeqCst);
    }

    pub(super) fn is_empty(&self) -> bool {
        self.receiver.is_empty()
    }

    /// What is there now, and no more, so that adds cannot keep the caller here.
    pub(super) fn take(&self) -> impl Iterator<Item = T> {
        self.receiver.try_iter().take(self.receiver.len())
    }
}
