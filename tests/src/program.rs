//! Outside programs that a test starts, and that end with it.

use std::fs::{self, File};
use std::net::TcpListener;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;
use std::{env, thread};

use rustix::process::{Pid, Signal, kill_process};
use steadyloop::{Context, Random};

/// Long enough for a badly overloaded machine. Only a failing test waits it out.
const PATIENCE: Duration = Duration::from_secs(180);

/// A running program, which is killed when this is dropped. If a test fails, the end of its output
/// is shown.
#[derive(Debug)]
pub struct Program {
    child: Child,
    log: PathBuf,
}

impl Program {
    /// A command for `name` in the folder `$STEADYLOOP_CONTROL_PLANE` or, without that, on `$PATH`.
    pub fn command(name: &str) -> Command {
        let folder = env::var_os("STEADYLOOP_CONTROL_PLANE").unwrap_or_default();
        Command::new(Path::new(&folder).join(name))
    }

    /// Starts `command`, appending all its output to the file `log`.
    pub fn spawn(command: &mut Command, log: &Path) -> Self {
        let output = || File::options().create(true).append(true).open(log).unwrap();
        let child = command.stdin(Stdio::null()).stdout(output()).stderr(output()).spawn();
        let name = command.get_program().display();
        let child = child.unwrap_or_else(|error| {
            panic!("cannot start {name}: {error}; run this test with `cargo xtask e2e`")
        });
        Self { child, log: log.to_owned() }
    }

    /// Its process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// All that it has printed.
    pub fn output(&self) -> String {
        String::from_utf8_lossy(&fs::read(&self.log).unwrap_or_default()).into_owned()
    }

    /// How it ended, if it has.
    pub fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().unwrap()
    }

    /// Sends SIGTERM, and waits for it to end.
    pub fn terminate(&mut self) -> ExitStatus {
        self.signal(Signal::TERM);
        eventually("the program ends", || self.exit_status())
    }

    /// Sends SIGSTOP, so that its sockets stay open and answer nothing.
    pub fn freeze(&mut self) {
        self.signal(Signal::STOP);
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&mut self) {
        self.signal(Signal::CONT);
    }

    fn signal(&mut self, signal: Signal) {
        // Once it has been waited for, its id may be another's.
        assert_eq!(self.exit_status(), None, "the program has ended");
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let output = self.output();
            let lines: Vec<_> = output.lines().collect();
            let last = lines[lines.len().saturating_sub(8)..].join("\n");
            eprintln!("--- the end of {}\n{last}", self.log.display());
        }
    }
}

/// Asks `probe` until it gives a value, and panics after three minutes. It is for states of outside
/// programs, which have no channel to wait on.
#[track_caller]
pub fn eventually<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let cx = Context::background().with_timeout(PATIENCE);
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(cx.sleep(Duration::from_millis(50)).is_ok(), "gave up waiting until {what}");
    }
}

/// A loopback port that is free now. It is below the ports that the system gives to outgoing
/// connections, so none of those takes it while a server starts or restarts.
pub fn free_port() -> u16 {
    let random = Random::new();
    let mut candidates = (0..1000).map(|_| 12_000 + random.below(20_000) as u16);
    candidates.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}
