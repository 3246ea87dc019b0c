//! Tasks that wait for their turn, and can be replaced or withdrawn meanwhile.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use steadyloop::{Clock, Context, StopHook, WorkQueue};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Task {
    pub(crate) name: &'static str,
    pub(crate) cpus: u32,
}

/// The queue only says when to look at a name. The map says whether its task is still due.
pub(crate) struct Pending {
    tasks: Mutex<HashMap<&'static str, (Task, Instant)>>,
    names: Arc<WorkQueue<&'static str>>,
    clock: Clock,
    _shut_down: StopHook,
}

impl Pending {
    pub(crate) fn new(cx: &Context) -> Self {
        let names = Arc::new(WorkQueue::builder().context(cx).build());
        let queue = names.clone();
        let _shut_down = cx.stop().on_stop(move || queue.shut_down());
        Self { tasks: Mutex::default(), names, clock: cx.clock().clone(), _shut_down }
    }

    /// Replaces the task of the same name, and its delay.
    pub(crate) fn put(&self, task: Task, delay: Duration) {
        self.tasks.lock().unwrap().insert(task.name, (task, self.clock.deadline(delay)));
        self.names.add_after(task.name, delay);
    }

    pub(crate) fn withdraw(&self, name: &str) {
        self.tasks.lock().unwrap().remove(name);
    }

    /// Waits for a task that is due. `None` means that the context has stopped.
    pub(crate) fn next(&self) -> Option<Task> {
        loop {
            let name = *self.names.get()?;
            let (mut tasks, now) = (self.tasks.lock().unwrap(), self.clock.now());
            match tasks.get(name) {
                Some(&(_, due)) if due > now => self.names.add_after(name, due - now),
                Some(_) => return tasks.remove(name).map(|(task, _)| task),
                None => {}
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{SECOND, on_manual_clock};

    fn task(name: &'static str, cpus: u32) -> Task {
        Task { name, cpus }
    }

    #[test]
    fn a_replacement_brings_its_own_delay_whether_longer_or_shorter() {
        let (cx, time) = on_manual_clock();
        let pending = Pending::new(&cx);
        pending.put(task("postponed", 1), SECOND);
        pending.put(task("hurried", 1), 9 * SECOND);
        pending.put(task("postponed", 2), 3 * SECOND);
        pending.put(task("hurried", 2), 2 * SECOND);
        time.advance(2 * SECOND);
        assert_eq!(pending.next(), Some(task("hurried", 2)));
        time.advance(SECOND);
        assert_eq!(pending.next(), Some(task("postponed", 2)));
    }

    #[test]
    fn a_withdrawn_task_never_comes_out_and_a_stop_ends_the_wait() {
        let (trigger, cx) = Context::background().child();
        let pending = Pending::new(&cx);
        pending.put(task("withdrawn", 1), Duration::ZERO);
        pending.put(task("kept", 1), Duration::ZERO);
        pending.withdraw("withdrawn");
        assert_eq!(pending.next(), Some(task("kept", 1)));
        trigger.stop();
        assert_eq!(pending.next(), None);
    }
}
