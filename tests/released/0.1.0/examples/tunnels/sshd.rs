//! A throw-away `sshd` on loopback, which allows one key to forward to one address.

use std::env;
use std::fs::{self, DirBuilder};
use std::net::{SocketAddr, TcpListener};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use steadyloop::crossbeam_channel::unbounded;
use steadyloop::{BoxError, Context};
use steadyloop_examples::eventually;
use steadyloop_process::{Process, Program};

/// Under root, `sshd` needs this empty folder, which the system makes only when it starts its own.
const JAIL: &str = "/run/sshd";

/// Dropping it ends the server.
pub(crate) struct Sshd {
    /// With this, `ssh` finds the server under any name, and reads nothing of the user's.
    pub(crate) ssh_config: PathBuf,
    _server: Process,
    _jail: Option<BorrowedJail>,
}

/// Removes the folder, which was not there before.
struct BorrowedJail;

impl Drop for BorrowedJail {
    fn drop(&mut self) {
        fs::remove_dir(JAIL).ok();
    }
}

pub(crate) fn start(folder: &Path, target: SocketAddr, cx: &Context) -> Result<Sshd, BoxError> {
    for key in ["host_key", "client_key"] {
        let arguments = ["-q", "-t", "ed25519", "-N", "", "-f", key];
        output(Command::new("ssh-keygen").args(arguments).current_dir(folder))?;
    }
    let mut sshd = Command::new(find_sshd()?);
    let user = output(Command::new("id").arg("-un"))?;
    let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
    let here = folder.display();
    let client = format!(
        "HostName 127.0.0.1\nPort {port}\nUser {user}\nHostKeyAlias demo\nLogLevel ERROR\n\
         IdentityFile \"{here}/client_key\"\nIdentitiesOnly yes\nIdentityAgent none\n\
         UserKnownHostsFile \"{here}/known_hosts\"\nGlobalKnownHostsFile /dev/null\n\
         KexAlgorithms curve25519-sha256\n"
    );
    let host_key = fs::read_to_string(folder.join("host_key.pub"))?;
    fs::write(folder.join("known_hosts"), format!("demo {host_key}"))?;
    fs::write(folder.join("ssh_config"), client)?;

    let settings = format!(
        "ListenAddress 127.0.0.1:{port}\nHostKey \"{here}/host_key\"\nPidFile none\n\
         AuthorizedKeysFile \"{here}/client_key.pub\"\nStrictModes no\n\
         AuthenticationMethods publickey\nMaxSessions 0\nPermitOpen {target}\nPermitListen none\n\
         AllowStreamLocalForwarding no"
    );
    sshd.args(["-D", "-e", "-f", "/dev/null"]).args(settings.lines().flat_map(|it| ["-o", it]));
    let is_root = rustix::process::geteuid().is_root();
    let made = is_root.then(|| DirBuilder::new().mode(0o755).create(JAIL));
    let _jail = made.and_then(Result::ok).map(|()| BorrowedJail);
    Ok(Sshd { ssh_config: folder.join("ssh_config"), _server: listen(sshd, cx)?, _jail })
}

fn listen(sshd: Command, cx: &Context) -> Result<Process, BoxError> {
    let (say, lines) = unbounded();
    let server = Program::new("sshd", sshd)
        .on_line(move |line| drop(say.send(String::from_utf8_lossy(line).into_owned())))
        .start(cx)?;
    let mut said = String::new();
    let is_listening = eventually(cx, "sshd to listen", || {
        let has_ended = server.status().is_some();
        said.extend(lines.try_iter());
        (has_ended || said.contains("Server listening")).then_some(!has_ended)
    })?;
    if is_listening { Ok(server) } else { Err(format!("sshd ended: {said}").into()) }
}

/// It must be started by its whole path, and is seldom on a user's `PATH`.
fn find_sshd() -> Result<PathBuf, &'static str> {
    let path = env::var_os("PATH").unwrap_or_default();
    let folders = env::split_paths(&path).chain(["/usr/sbin".into()]);
    (folders.map(|folder| folder.join("sshd")))
        .find(|sshd| sshd.is_absolute() && sshd.is_file())
        .ok_or("cannot find sshd: install the OpenSSH server (openssh-server on Debian)")
}

fn output(command: &mut Command) -> Result<String, BoxError> {
    let program = command.get_program().display().to_string();
    let output = command.output().map_err(|error| format!("cannot run {program}: {error}"))?;
    if !output.status.success() {
        return Err(format!("{program}: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8(output.stdout)?.trim().to_owned())
}
