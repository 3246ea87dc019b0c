//! One run of a program.

use std::io::PipeWriter;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{Child, ExitStatus, Stdio};
use std::sync::{Arc, OnceLock};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{fmt, io};

use rustix::process::Signal;
use steadyloop::{Clock, Context, Stop, Stopped, Trigger};

use crate::group::Group;
use crate::output::{LineHook, read_lines};
use crate::program::Program;
use crate::signal::{self, FirstProcess};

/// A running [`Program`] and its descendants. Dropping it kills them, or
/// [stops](Program::stop_on_drop) them, and waits for that.
#[must_use = "dropping a process kills it"]
pub struct Process {
    id: u32,
    run: Arc<Run>,
    ended: Stop,
    stops_on_drop: bool,
    waiter: Option<JoinHandle<()>>,
}

struct Run {
    first: Arc<FirstProcess>,
    group: Group,
    clock: Clock,
    grace: Duration,
    stop_signal: Signal,
    /// Set by the first TERM.
    grace_ends: OnceLock<Instant>,
    kill: Trigger,
    killed: Stop,
    status: OnceLock<ExitStatus>,
}

/// The thread that reads the output.
struct Reader {
    /// Fires once no process can write any more.
    drained: Stop,
    finish: PipeWriter,
    thread: JoinHandle<()>,
}

impl Process {
    pub(crate) fn start(program: &mut Program, clock: Clock) -> io::Result<Self> {
        let group = Group::new()?;
        let (output, sink) = io::pipe()?;
        let command = program.command.process_group(group.id());
        let spawned = command.stdin(Stdio::null()).stdout(sink.try_clone()?).stderr(sink).spawn();
        // The command would otherwise keep the pipe open after the group has closed it.
        command.stdout(Stdio::null()).stderr(Stdio::null());
        let child = spawned?;
        let reader = Reader::start(&program.name, output, Arc::clone(&program.on_line))?;

        let (id, grace, on_exit) = (child.id(), program.grace, program.on_exit.clone());
        let ((kill, killed), (end, ended)) = (Stop::new(), Stop::new());
        let run = Arc::new(Run {
            first: program.signaller.follow(&child),
            group,
            clock,
            grace,
            stop_signal: program.stop_signal.raw(),
            grace_ends: OnceLock::new(),
            kill,
            killed,
            status: OnceLock::new(),
        });
        let watched = Arc::clone(&run);
        let waiter =
            thread::Builder::new().name(format!("{}-wait", program.name)).spawn(move || {
                let status = watched.see_out(child, reader);
                end.stop();
                on_exit.inspect(|hook| hook(status));
            })?;
        Ok(Self { id, run, ended, stops_on_drop: program.stops_on_drop, waiter: Some(waiter) })
    }

    /// The id of its first process.
    pub fn id(&self) -> u32 {
        self.id
    }

    /// The id of its process group, which also holds a small shell that guards against orphans.
    pub fn group_id(&self) -> u32 {
        self.run.group.id().unsigned_abs()
    }

    /// How its first process ended, once the whole group has and the output has been handed over.
    pub fn status(&self) -> Option<ExitStatus> {
        self.run.status.get().copied()
    }

    /// Blocks until it has a [`status`](Self::status), or until `cx` stops, which leaves it running.
    pub fn wait(&self, cx: &Context) -> Result<ExitStatus, Stopped> {
        self.ended.or(cx.stop()).wait();
        self.status().ok_or(Stopped)
    }

    /// Sends `signal` to its first process. Returns false if that has ended.
    pub fn signal(&self, signal: signal::Signal) -> io::Result<bool> {
        self.run.first.signal(signal)
    }

    /// Sends TERM, or the [stop signal](Program::stop_signal), to the group, unless that has been
    /// done, and returns at once.
    pub fn terminate(&self) {
        self.run.terminate();
    }

    /// Sends KILL to the group, and returns at once.
    pub fn kill(&self) {
        self.run.group.signal(Signal::KILL);
        self.run.kill.stop();
    }

    /// Sends TERM, then KILL after the [grace period](Program::grace), and blocks until it has ended.
    pub fn stop(&self) -> ExitStatus {
        self.terminate();
        self.run.wait_out_grace(&self.ended);
        self.kill();
        *self.run.status.wait()
    }
}

impl Run {
    /// Returns when the grace period that the first call began ends.
    fn terminate(&self) -> Instant {
        *self.grace_ends.get_or_init(|| {
            self.group.signal(self.stop_signal);
            // A suspended process would not act on TERM.
            self.group.signal(Signal::CONT);
            self.clock.deadline(self.grace)
        })
    }

    fn wait_out_grace(&self, done: &Stop) {
        if !done.is_stopped() {
            done.with_deadline(&self.clock, self.clock.deadline(self.grace)).wait();
        }
    }

    /// Waits for the first process, and then ends what it left behind.
    fn see_out(&self, child: Child, reader: Reader) -> ExitStatus {
        // This fails only in a program that ignores SIGCHLD, where the status is lost.
        let status =
            self.first.reap(child).unwrap_or_else(|_| ExitStatus::from_raw(Signal::KILL.as_raw()));
        self.terminate();
        // No portable call waits for a group to empty, but its members share the output pipe.
        self.wait_out_grace(&reader.drained.or(&self.killed));
        self.group.dissolve();
        drop(reader.finish);
        reader.thread.join().ok();
        *self.status.get_or_init(|| status)
    }
}

impl Reader {
    fn start(name: &str, output: io::PipeReader, hook: LineHook) -> io::Result<Self> {
        let (finished, finish) = io::pipe()?;
        let (reading, drained) = Stop::new();
        let name = format!("{name}-output");
        let thread = thread::Builder::new().name(name.clone()).spawn(move || {
            if let Err(error) = read_lines(output, &finished, &hook) {
                log::error!("{name} cannot be read: {error}");
            }
            reading.stop();
        })?;
        Ok(Self { drained, finish, thread })
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if self.stops_on_drop && !self.ended.is_stopped() {
            self.ended.with_deadline(&self.run.clock, self.run.terminate()).wait();
        }
        self.kill();
        // The exit hook may be what drops the process.
        let waiter = self.waiter.take().filter(|it| it.thread().id() != thread::current().id());
        waiter.map(JoinHandle::join);
    }
}

impl fmt::Debug for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Process").field("id", &self.id).field("status", &self.status()).finish()
    }
}
