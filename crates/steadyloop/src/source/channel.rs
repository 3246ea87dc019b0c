//! Keys from a channel.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use crossbeam_channel::{Receiver, select_biased};

use super::{Producer, ProducerStatus, Sink, Source, SourceKind};
use crate::context::Context;
use crate::key::Key;
use crate::queue::{EnqueueReason, ReasonKind};

/// How many keys are taken between looks at the stop signal.
const BATCH: usize = 1024;

/// Queues each key that arrives on `keys`. If the channel closes, the other sources go on.
///
/// For backpressure on the senders of a bounded channel, set
/// [`Config::max_waiting`](crate::Config::max_waiting).
pub fn channel<'a, K>(keys: Receiver<K>) -> Source<'a, K>
where
    K: Clone + Eq + Hash + Debug + Send + Sync + 'static,
{
    Source::one("channel", SourceKind::Producer(Arc::new(Channel { keys, status: Arc::default() })))
}

struct Channel<K> {
    keys: Receiver<K>,
    status: Arc<ProducerStatus>,
}

fn send<K>(keys: impl Iterator<Item = K>, sink: &dyn Sink<K>) {
    sink.add_all(&mut keys.map(|key| (key, EnqueueReason::new(ReasonKind::Sent))));
}

impl<K: Key> Producer<K> for Channel<K> {
    fn run(&self, sink: &dyn Sink<K>, cx: &Context) {
        loop {
            let room = sink.wait_for_room(cx);
            let first = select_biased! {
                recv(cx.stop().receiver()) -> _ => None,
                recv(self.keys) -> key => key.ok(),
            };
            let Some(first) = first else {
                return;
            };
            send([first].into_iter().chain(self.keys.try_iter()).take(room.clamp(1, BATCH)), sink);
        }
    }

    fn is_due(&self, sink: &dyn Sink<K>) -> bool {
        !self.keys.is_empty() && sink.room() > 0
    }

    fn step(&self, sink: &dyn Sink<K>, _: &Context) {
        send(self.keys.try_iter().take(self.keys.len().min(sink.room())), sink);
    }

    fn flush(&self, sink: &dyn Sink<K>) {
        send(self.keys.try_iter().take(self.keys.len()), sink);
    }

    fn status(&self) -> Arc<ProducerStatus> {
        Arc::clone(&self.status)
    }
}
