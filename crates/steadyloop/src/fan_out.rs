//! Running many items on a few threads.

use std::panic::resume_unwind;
use std::thread;

use parking_lot::Mutex;

use crate::context::Context;
use crate::stop::{Stopped, Trigger};

impl Context {
    /// Runs `work` on every item, on up to `workers` threads of which the caller's is one, and
    /// returns the results in the items' order.
    ///
    /// The first error stops the context that `work` is given, starts no further item, and is
    /// returned; requests in flight may finish. A panic does the same, and then goes on unwinding
    /// in the caller. To have every item run, return its failure inside `Ok`.
    ///
    /// ```
    /// use steadyloop::{Context, Stopped};
    ///
    /// let squares = Context::background().fan_out(1..=4, 2, |n, _| Ok::<_, Stopped>(n * n));
    /// assert_eq!(squares, Ok(vec![1, 4, 9, 16]));
    /// ```
    pub fn fan_out<I: Send, T: Send, E: From<Stopped> + Send>(
        &self,
        items: impl IntoIterator<Item = I>,
        workers: usize,
        work: impl Fn(I, &Self) -> Result<T, E> + Sync,
    ) -> Result<Vec<T>, E> {
        let items: Vec<I> = items.into_iter().collect();
        let count = items.len();
        if count.min(workers) <= 1 || self.clock.is_driven() {
            let in_turn =
                |item: I| self.stop.check().map_err(E::from).and_then(|()| work(item, self));
            return items.into_iter().map(in_turn).collect();
        }

        let (give_up, stop) = self.stop.child();
        let cx = Self { stop, ..self.clone() };
        let pending = Mutex::new(items.into_iter().enumerate());
        let finished: Mutex<Vec<(usize, T)>> = Mutex::new(Vec::with_capacity(count));
        let first_error: Mutex<Option<E>> = Mutex::new(None);
        let run_items = || {
            let _on_panic = StopOnPanic(&give_up);
            while !cx.stop.is_stopped() {
                let Some((position, item)) = pending.lock().next() else { break };
                match work(item, &cx) {
                    Ok(result) => finished.lock().push((position, result)),
                    Err(error) => {
                        first_error.lock().get_or_insert(error);
                        give_up.stop();
                    }
                }
            }
        };
        thread::scope(|scope| {
            // A thread that cannot be started leaves its share to the others.
            let helpers: Vec<_> = (1..count.min(workers))
                .map(|number| thread::Builder::new().name(format!("fan-out-{number}")))
                .filter_map(|builder| builder.spawn_scoped(scope, run_items).ok())
                .collect();
            run_items();
            for helper in helpers {
                helper.join().unwrap_or_else(|panic| resume_unwind(panic));
            }
        });

        let mut finished = finished.into_inner();
        match first_error.into_inner() {
            Some(error) => Err(error),
            None if finished.len() < count => Err(Stopped.into()),
            None => {
                finished.sort_unstable_by_key(|(position, _)| *position);
                Ok(finished.into_iter().map(|(_, result)| result).collect())
            }
        }
    }
}

struct StopOnPanic<'a>(&'a Trigger);

impl Drop for StopOnPanic<'_> {
    fn drop(&mut self) {
        if thread::panicking() {
            self.0.stop();
        }
    }
}
