//! Keys from a channel.

use std::fmt::Debug;
use std::hash::Hash;
use std::sync::Arc;

use crossbeam_channel::{Receiver, select_biased};

use super::{Producer, ProducerStatus, Source, SourceKind};
use crate::context::Context;
use crate::key::Key;
use crate::runtime::Sink;

/// How many keys are taken between looks at the stop signal.
const BATCH: usize = 1024;

/// Queues each key that arrives on `keys`. If the channel closes, the other sources go on.
pub fn channel<'a, K>(keys: Receiver<K>) -> Source<'a, K>
where
    K: Clone + Eq + Hash + Debug + Send + Sync + 'static,
{
    Source::one("channel", SourceKind::Producer(Arc::new(Channel(keys))))
}

struct Channel<K>(Receiver<K>);

impl<K: Key> Producer<K> for Channel<K> {
    fn run(&self, sink: &Sink<K>, cx: &Context) {
        loop {
            let first = select_biased! {
                recv(cx.stop().receiver()) -> _ => None,
                recv(self.0) -> key => key.ok(),
            };
            let Some(first) = first else {
                return;
            };
            sink.changed(std::iter::once(first).chain(self.0.try_iter().take(BATCH)));
        }
    }

    fn is_due(&self) -> bool {
        !self.0.is_empty()
    }

    fn step(&self, sink: &Sink<K>, _: &Context) {
        self.flush(sink);
    }

    fn flush(&self, sink: &Sink<K>) {
        sink.changed(self.0.try_iter().take(self.0.len()));
    }

    fn status(&self) -> Arc<ProducerStatus> {
        Arc::default()
    }
}
