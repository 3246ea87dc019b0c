//! State that one thread owns, and that others change by sending it actions.

use steadyloop::crossbeam_channel::{Sender, TrySendError, bounded, select_biased};
use steadyloop::service::Operation;
use steadyloop::{Context, Panic, Stopped};

type Letter<S> = Box<dyn FnOnce(&mut S) + Send>;

/// Runs actions one at a time, in order. It ends when it is dropped or its context stops.
pub(crate) struct Actor<S> {
    mailbox: Sender<Letter<S>>,
    _thread: Operation<()>,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum ActorError {
    #[error("the mailbox is full")]
    Full,
    #[error("the actor has ended, or the wait was stopped")]
    Ended,
    #[error(transparent)]
    Panicked(Panic),
}

impl<S: Send + 'static> Actor<S> {
    /// `clean_up` runs once, after the last action.
    pub(crate) fn start(
        cx: &Context,
        capacity: usize,
        mut state: S,
        clean_up: impl FnOnce(S) + Send + 'static,
    ) -> Self {
        let (mailbox, letters) = bounded::<Letter<S>>(capacity);
        let _thread = Operation::start(cx, "actor", move |cx| {
            let next = || {
                select_biased! {
                    recv(cx.stop().receiver()) -> _ => None,
                    recv(letters) -> letter => letter.ok(),
                }
            };
            while let Some(action) = next() {
                if let Err(panic) = Panic::catch(|| action(&mut state)) {
                    log::error!("an action {panic}");
                }
            }
            drop(letters);
            clean_up(state);
            Ok::<_, Stopped>(())
        });
        Self { mailbox, _thread }
    }

    /// Posts `action`, and never blocks.
    pub(crate) fn tell(
        &self,
        action: impl FnOnce(&mut S) + Send + 'static,
    ) -> Result<(), ActorError> {
        self.mailbox.try_send(Box::new(action)).map_err(|error| match error {
            TrySendError::Full(_) => ActorError::Full,
            TrySendError::Disconnected(_) => ActorError::Ended,
        })
    }

    /// Posts `action`, and waits for its result.
    pub(crate) fn ask<T: Send + 'static>(
        &self,
        cx: &Context,
        action: impl FnOnce(&mut S) -> T + Send + 'static,
    ) -> Result<T, ActorError> {
        let (reply, answer) = bounded(1);
        self.tell(move |state| drop(reply.send(Panic::catch(|| action(state)))))?;
        select_biased! {
            recv(answer) -> answer => answer.or(Err(ActorError::Ended))?.map_err(ActorError::Panicked),
            recv(cx.stop().receiver()) -> _ => Err(ActorError::Ended),
        }
    }
}

#[cfg(test)]
mod tests {
    use steadyloop::crossbeam_channel::unbounded;

    use super::*;

    #[test]
    fn actions_run_in_order_past_a_panic_and_the_clean_up_runs_once() {
        let (cx, (report, cleaned)) = (Context::background(), unbounded());
        let actor = Actor::start(&cx, 8, Vec::new(), move |seen| report.send(seen).unwrap());
        actor.tell(|seen| seen.push(1)).unwrap();
        actor.tell(|_| panic!("told")).unwrap();
        let asked: Result<(), _> = actor.ask(&cx, |_| panic!("asked"));
        assert_eq!(asked.unwrap_err().to_string(), "panicked: asked");
        actor.ask(&cx, |seen| seen.push(2)).unwrap();
        drop(actor);
        assert_eq!(Vec::from_iter(cleaned), [[1, 2]]);
    }

    #[test]
    fn a_full_mailbox_refuses_and_so_does_an_actor_that_has_ended() {
        let ((trigger, cx), (report, events)) = (Context::background().child(), unbounded());
        let (busy, stop) = (report.clone(), cx.stop().clone());
        let actor = Actor::start(&cx, 1, (), move |()| report.send("cleaned").unwrap());
        let block = move |(): &mut ()| {
            busy.send("busy").unwrap();
            stop.wait();
        };
        actor.tell(block).unwrap();
        assert_eq!(events.recv(), Ok("busy"));
        assert_eq!([actor.tell(|()| {}), actor.tell(|()| {})], [Ok(()), Err(ActorError::Full)]);
        trigger.stop();
        assert_eq!(events.recv(), Ok("cleaned"));
        assert_eq!(actor.tell(|()| {}), Err(ActorError::Ended));
    }
}
