//! A PostgreSQL server and a transaction pooler on loopback, which end when they are dropped.

use std::fs::{self, File, Permissions};
use std::net::{TcpListener, TcpStream};
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, thread};

use rustix::process::{Pid, Signal, geteuid, kill_process};
use steadyloop::Random;
use tempfile::TempDir;

use crate::{Session, eventually};

/// The server refuses to run as root.
const NOBODY: u32 = 65534;

/// A server whose superuser is `ada`, who logs in by SCRAM.
#[derive(Debug)]
pub struct Postgres {
    server: Option<Child>,
    frozen: Vec<Pid>,
    port: u16,
    folder: TempDir,
}

/// PgBouncer, pooling by transaction.
#[derive(Debug)]
pub struct Pooler {
    child: Child,
    port: u16,
}

/// A command for `name` in the folder `$STEADYLOOP_POSTGRES` or, without that, on `$PATH`.
pub fn program(name: &str) -> Command {
    Command::new(Path::new(&env::var_os("STEADYLOOP_POSTGRES").unwrap_or_default()).join(name))
}

impl Postgres {
    /// `ada`'s password.
    pub const PASSWORD: &str = "hunter2";

    /// Creates a cluster with PostgreSQL's default settings, and starts it.
    pub fn start() -> Self {
        let folder = tempfile::tempdir().unwrap();
        hand_over(folder.path());
        let mut postgres = Self { server: None, frozen: Vec::new(), port: free_port(), folder };
        postgres.write("password", Self::PASSWORD);
        let mut initdb = program("initdb");
        initdb.args(["--no-sync", "--encoding=UTF8", "--locale=C", "--auth=scram-sha-256"]);
        initdb.args(["--username=ada", "--pwfile=password", "data"]);
        assert!(postgres.spawn(&mut initdb).wait().unwrap().success());
        postgres.restart();
        postgres
    }

    /// The URL of its database `postgres`, with the password.
    pub fn url(&self) -> String {
        url_at(self.port)
    }

    /// Its port, on 127.0.0.1 and on the Unix socket in its [folder](Self::folder).
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The id of its first process, whose children the others are, while it runs.
    pub fn process_id(&self) -> Option<u32> {
        self.server.as_ref().map(Child::id)
    }

    /// The folder that holds `data`, the log and the Unix socket.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// Writes a file in its folder that only the server's user may read.
    pub fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder().join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, Permissions::from_mode(0o600)).unwrap();
        hand_over(&path);
        path
    }

    /// Ends it by `signal`: `INT` is a clean shutdown, and `QUIT` and `KILL` are crashes.
    pub fn stop(&mut self, signal: Signal) {
        self.thaw();
        if let Some(mut server) = self.server.take() {
            let _ = kill_process(Pid::from_child(&server), signal);
            let _ = server.wait();
        }
    }

    /// Starts it, after a clean shutdown if it runs, and waits until it takes connections.
    pub fn restart(&mut self) {
        self.stop(Signal::INT);
        let port = format!("--port={}", self.port);
        eventually("the server is ready", || {
            // After a KILL it refuses to start until its old sessions have ended.
            if self.server.as_mut().is_none_or(|server| server.try_wait().unwrap().is_some()) {
                let mut postgres = program("postgres");
                postgres.args(["-D", "data", "-h", "127.0.0.1", &port, "-k"]).arg(self.folder());
                self.server = Some(self.spawn(&mut postgres));
            }
            let mut is_ready = program("pg_isready");
            let status = is_ready.args(["--quiet", "--host=127.0.0.1", &port]).status().unwrap();
            status.success().then_some(())
        });
    }

    /// Sends SIGSTOP to the server and its sessions, whose sockets stay open and answer nothing.
    pub fn freeze(&mut self) {
        let mut session = Session::new(&self.url());
        session.run("SELECT 1");
        self.frozen = Vec::from_iter(self.server.as_ref().map(Pid::from_child));
        kill_process(self.frozen[0], Signal::STOP).unwrap();
        let pids = session.run("SELECT pid FROM pg_stat_activity");
        self.frozen.extend(pids.iter().filter_map(|pid| Pid::from_raw(pid.parse().unwrap())));
        self.signal_frozen(Signal::STOP);
    }

    /// Undoes [`freeze`](Self::freeze).
    pub fn thaw(&mut self) {
        self.signal_frozen(Signal::CONT);
        self.frozen.clear();
    }

    /// Starts `pgbouncer`, from `$PATH` or `/usr/sbin`, in front of it.
    pub fn pooler(&self) -> Pooler {
        let port = free_port();
        self.write("users.txt", &format!("\"ada\" \"{}\"\n", Self::PASSWORD));
        let settings = format!(
            "[databases]\npostgres = host=127.0.0.1 port={}\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
             listen_port = {port}\nunix_socket_dir =\nauth_type = scram-sha-256\n\
             auth_file = users.txt\npool_mode = transaction\ndefault_pool_size = 3\n\
             server_round_robin = 1\n",
            self.port
        );
        let mut pgbouncer = Command::new("pgbouncer");
        pgbouncer.env("PATH", env::var("PATH").unwrap_or_default() + ":/usr/sbin");
        let child = self.spawn(pgbouncer.arg(self.write("pooler.ini", &settings)));
        let pooler = Pooler { child, port };
        eventually("the pooler listens", || TcpStream::connect(("127.0.0.1", port)).ok());
        pooler
    }

    fn signal_frozen(&self, signal: Signal) {
        for pid in &self.frozen {
            let _ = kill_process(*pid, signal);
        }
    }

    fn spawn(&self, command: &mut Command) -> Child {
        let log = || File::options().create(true).append(true).open(self.folder().join("log"));
        if geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.current_dir(self.folder()).stdin(Stdio::null());
        command.stdout(log().unwrap()).stderr(log().unwrap()).spawn().unwrap_or_else(|error| {
            let name = command.get_program().display();
            panic!("cannot start {name}: {error}; run this through `cargo xtask`")
        })
    }
}

impl Pooler {
    /// The URL of the server's database, through the pooler.
    pub fn url(&self) -> String {
        url_at(self.port)
    }
}

impl Drop for Postgres {
    fn drop(&mut self) {
        self.stop(Signal::QUIT);
        if thread::panicking() {
            let log = fs::read_to_string(self.folder().join("log")).unwrap_or_default();
            let lines: Vec<&str> = log.lines().collect();
            eprintln!(
                "--- the server's log ends\n{}",
                lines[lines.len().saturating_sub(12)..].join("\n")
            );
        }
    }
}

impl Drop for Pooler {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn url_at(port: u16) -> String {
    format!("postgres://ada:{}@127.0.0.1:{port}/postgres", Postgres::PASSWORD)
}

fn hand_over(path: &Path) {
    if geteuid().is_root() {
        chown(path, Some(NOBODY), Some(NOBODY)).unwrap();
    }
}

/// Below the ports of outgoing connections, so that none takes it while the server restarts.
fn free_port() -> u16 {
    let random = Random::new();
    let mut candidates = (0..1000).map(|_| 12_000 + random.below(20_000) as u16);
    candidates.find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok()).expect("a free port")
}
