//! One sender, many subscribers, and no waiting for the slow.

use std::error::Error;
use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crossbeam_channel::{Receiver, Sender, TrySendError, select_biased};
use parking_lot::Mutex;

use crate::context::Context;

/// Sends each value to every subscriber, in one order, and never blocks. Clones share their subscribers.
///
/// A subscriber whose buffer is full is disconnected: it receives the values in its buffer, and
/// then an error.
///
/// ```
/// use steadyloop::Context;
/// use steadyloop::service::{Broadcaster, RecvError};
///
/// let (news, cx) = (Broadcaster::new(1), Context::background());
/// let slow = news.subscribe();
/// news.send("first");
/// news.send("second");
/// assert_eq!([slow.recv(&cx), slow.recv(&cx)], [Ok("first"), Err(RecvError::TooSlow)]);
/// ```
pub struct Broadcaster<T>(Arc<Mutex<Subscribers<T>>>);

struct Subscribers<T> {
    buffer: usize,
    high_water: usize,
    subscribers: Vec<(Sender<T>, Arc<AtomicBool>)>,
}

/// Receives what a [`Broadcaster`] sends from the moment it was made.
pub struct Subscriber<T> {
    values: Receiver<T>,
    was_cut_off: Arc<AtomicBool>,
}

/// Why a [`Subscriber`] has no next value.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum RecvError {
    /// Its buffer was full, so it has missed values. It should subscribe again and reload the
    /// state.
    TooSlow,
    /// Every clone of the broadcaster was dropped.
    Closed,
    /// The context stopped. The subscriber can still be used.
    Stopped,
}

impl<T: Clone> Broadcaster<T> {
    /// A broadcaster whose subscribers may each fall `buffer` values behind, and at least one.
    pub fn new(buffer: usize) -> Self {
        let shared = Subscribers { buffer: buffer.max(1), high_water: 0, subscribers: Vec::new() };
        Self(Arc::new(Mutex::new(shared)))
    }

    /// Adds a subscriber.
    pub fn subscribe(&self) -> Subscriber<T> {
        let mut shared = self.0.lock();
        shared.subscribers.retain(|(_, was_cut_off)| Arc::strong_count(was_cut_off) > 1);
        let (sender, values) = crossbeam_channel::bounded(shared.buffer);
        let was_cut_off: Arc<AtomicBool> = Arc::default();
        shared.subscribers.push((sender, Arc::clone(&was_cut_off)));
        Subscriber { values, was_cut_off }
    }

    /// Sends `value` to every subscriber that has room, and disconnects the others.
    pub fn send(&self, value: T) {
        let Subscribers { subscribers, high_water, .. } = &mut *self.0.lock();
        subscribers.retain(|(sender, was_cut_off)| {
            let sent = sender.try_send(value.clone());
            was_cut_off.store(matches!(sent, Err(TrySendError::Full(_))), Ordering::Release);
            *high_water = sender.len().max(*high_water);
            sent.is_ok()
        });
    }

    /// The furthest that any subscriber has fallen behind, for choosing the buffer's size.
    pub fn high_water(&self) -> usize {
        self.0.lock().high_water
    }
}

impl<T> Subscriber<T> {
    /// Blocks for the next value.
    pub fn recv(&self, cx: &Context) -> Result<T, RecvError> {
        select_biased! {
            recv(cx.stop().receiver()) -> _ => Err(RecvError::Stopped),
            recv(self.values) -> value => value.map_err(|_| {
                if self.was_cut_off() { RecvError::TooSlow } else { RecvError::Closed }
            }),
        }
    }

    /// The values as a channel, for `select!`. Once it closes, ask [`was_cut_off`](Self::was_cut_off).
    pub fn receiver(&self) -> &Receiver<T> {
        &self.values
    }

    /// Whether it fell too far behind, and so has missed values.
    pub fn was_cut_off(&self) -> bool {
        self.was_cut_off.load(Ordering::Acquire)
    }
}

impl<T> Clone for Broadcaster<T> {
    fn clone(&self) -> Self {
        Self(Arc::clone(&self.0))
    }
}

impl<T> fmt::Debug for Broadcaster<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Broadcaster").finish_non_exhaustive()
    }
}

impl<T> fmt::Debug for Subscriber<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscriber").field("behind", &self.values.len()).finish_non_exhaustive()
    }
}

impl fmt::Display for RecvError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TooSlow => "the subscriber fell too far behind, and was cut off",
            Self::Closed => "the broadcaster is gone",
            Self::Stopped => "stopped",
        })
    }
}

impl Error for RecvError {}
