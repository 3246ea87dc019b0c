//! A process group that cannot outlive this process.
//!
//! Its leader is a shell that waits on a pipe from us, and kills the group when the pipe closes,
//! which the kernel does however we die. Unlike a parent-death signal, that reaches grandchildren
//! too. And until the leader is reaped its number cannot be reused, so no signal goes astray.

use std::io::{self, Read};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;
use rustix::process::{Pid, Signal, kill_process_group};

const GUARD: &str = "trap '' HUP INT QUIT TERM USR1 USR2 PIPE; echo; read -r _; kill -s KILL 0";

pub(crate) struct Group {
    id: Pid,
    leader: Mutex<Option<Child>>,
}

impl Group {
    pub(crate) fn new() -> io::Result<Self> {
        let mut leader = Command::new("/bin/sh")
            .args(["-c", GUARD, "steadyloop-guard"])
            .env_clear()
            .current_dir("/")
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .map_err(|error| io::Error::new(error.kind(), format!("/bin/sh: {error}")))?;
        let greeting = leader.stdout.take();
        let group = Self { id: Pid::from_child(&leader), leader: Mutex::new(Some(leader)) };
        // A TERM before the greeting would end the guard.
        greeting.map_or(Ok(()), |mut greeting| greeting.read_exact(&mut [0]))?;
        Ok(group)
    }

    pub(crate) fn id(&self) -> i32 {
        self.id.as_raw_pid()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        if let Some(_unreaped) = &*self.leader.lock() {
            // It fails only if nobody is left to signal.
            kill_process_group(self.id, signal).ok();
        }
    }

    /// Kills every member, and gives the group's number up.
    pub(crate) fn dissolve(&self) {
        if let Some(mut leader) = self.leader.lock().take() {
            kill_process_group(self.id, Signal::KILL).ok();
            leader.wait().ok();
        }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.dissolve();
    }
}
