//! One `ssh` process, which forwards a private socket to the service.

use std::io::{self, Read};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use steadyloop::{BoxError, Context, Loop};
use steadyloop_process::{Process, Program};
use tempfile::TempDir;

use crate::route::Route;

const LOGIN_TIMEOUT: Duration = Duration::from_secs(30);

/// Never prompt, and stay one process of our own, whatever the user's configuration says.
const OPTIONS: [&str; 4] =
    ["BatchMode=yes", "ExitOnForwardFailure=yes", "ControlPath=none", "ForkAfterAuthentication=no"];

/// Dropping it ends the process, and removes the socket.
pub(crate) struct Tunnel {
    pub(crate) ssh: Process,
    socket: PathBuf,
    _folder: TempDir,
}

impl Tunnel {
    /// Returns once `ssh` has logged in. Without a `config`, it reads the user's own.
    pub(crate) fn open(
        route: &Route,
        config: Option<&Path>,
        cx: &Context,
    ) -> Result<Self, BoxError> {
        let folder = tempfile::tempdir()?;
        let mut command = Command::new("ssh");
        if let Some(config) = config {
            command.arg("-F").arg(std::path::absolute(config)?);
        }
        command.args(OPTIONS.iter().flat_map(|option| ["-o", option])).current_dir(&folder);
        command.args(["-N", "-L", &format!("./socket:{}", route.target), "--", &route.gateway]);
        let gateway = route.gateway.clone();
        let ssh = Program::new("ssh", command)
            .on_line(move |line| log::warn!("{gateway}: {}", line.trim_ascii().escape_ascii()))
            .start(cx)?;

        let socket = folder.path().join("socket");
        let has_settled = || (socket.exists() || ssh.status().is_some()).then_some(());
        Loop::every(Duration::from_millis(20))
            .until(&cx.with_timeout(LOGIN_TIMEOUT), has_settled)
            .map_err(|_| "ssh did not log in in time")?;
        match ssh.status() {
            Some(status) => Err(format!("ssh ended with {status}").into()),
            None => Ok(Self { ssh, socket, _folder: folder }),
        }
    }

    pub(crate) fn connect(&self) -> io::Result<UnixStream> {
        UnixStream::connect(&self.socket)
    }

    /// Connects and hangs up. A connection succeeds even when the gateway is gone, but the answer,
    /// be it a greeting, a refusal or the service hanging up too, must cross the tunnel.
    pub(crate) fn check(&self, timeout: Duration, cx: &Context) -> io::Result<()> {
        let mut stream = self.connect()?;
        let reader = stream.try_clone()?;
        let _interrupt = cx.stop().on_stop(move || drop(reader.shutdown(Shutdown::Read)));
        stream.set_read_timeout(Some(timeout))?;
        stream.shutdown(Shutdown::Write)?;
        match stream.read(&mut [0]) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                Err(io::Error::other(format!("no answer through the tunnel in {timeout:?}")))
            }
            answer => answer.map(drop),
        }
    }
}
