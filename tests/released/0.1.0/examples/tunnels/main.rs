//! Keeps a changing set of SSH tunnels to one service open, and dials through a healthy one.
//!
//! `tunnels LIST PORT [SSH_CONFIG]` follows the file `LIST` (see `route.rs`), and passes connections
//! to `127.0.0.1:PORT` on, until it is interrupted. With no arguments it starts its own `sshd`.

mod relay;
mod route;
mod set;
mod sshd;
mod tunnel;

use std::io::{self, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fs};

use rustix::process::{Pid, Signal, kill_process};
use steadyloop::service::Operation;
use steadyloop::{BoxError, Context, report};
use steadyloop_examples::{eventually, log_warnings, until_interrupted};

use set::Tunnels;

const GREETING: &str = "hello from behind the gateway";

fn main() -> Result<(), BoxError> {
    log_warnings();
    let cx = until_interrupted()?;
    let (list, port, ssh_config) = match &env::args().skip(1).collect::<Vec<_>>()[..] {
        [] => return demonstrate(&cx),
        [list, port, config @ ..] if config.len() <= 1 => {
            let port: u16 = port.parse().map_err(|_| format!("{port} is not a port"))?;
            (PathBuf::from(list), port, config.first().map(PathBuf::from))
        }
        _ => return Err("usage: tunnels [LIST PORT [SSH_CONFIG]]".into()),
    };
    route::read(&list)?;
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    println!("listening on {}", listener.local_addr()?);
    run(&Tunnels::new(list, ssh_config, Duration::from_secs(10)), &listener, &cx)
}

fn run(tunnels: &Tunnels, listener: &TcpListener, cx: &Context) -> Result<(), BoxError> {
    let manager = tunnels.manager().task("relay", |cx| relay::serve(listener, tunnels, cx));
    Ok(manager.run_until(1, cx.stop())?)
}

fn demonstrate(cx: &Context) -> Result<(), BoxError> {
    let scratch = tempfile::tempdir()?;
    let (service, entrance) =
        (TcpListener::bind("127.0.0.1:0")?, TcpListener::bind("127.0.0.1:0")?);
    let (target, address) = (service.local_addr()?, entrance.local_addr()?);
    let _greeting = Operation::start(cx, "service", move |cx| greet(&service, cx));
    let sshd = sshd::start(scratch.path(), target, cx)?;
    let ssh_config = sshd.ssh_config.clone();

    let (list, draft) = (scratch.path().join("list"), scratch.path().join("draft"));
    fs::write(&list, "")?;
    let tunnels = Arc::new(Tunnels::new(list.clone(), Some(ssh_config), Duration::from_secs(1)));
    let shared = tunnels.clone();
    let running = Operation::start(cx, "manager", move |cx| run(&shared, &entrance, cx));
    let ask_for = |gateways: &[&str]| -> Result<(), BoxError> {
        let lines: String = gateways.iter().map(|it| format!("{it} {target}\n")).collect();
        fs::write(&draft, lines).and_then(|()| fs::rename(&draft, &list))?;
        eventually(cx, "the tunnels to match the list", || {
            tunnels.healthy().keys().map(|route| &route.gateway).eq(gateways).then_some(())
        })?;
        println!("open and healthy: {gateways:?}");
        Ok(())
    };

    ask_for(&["east", "west"])?;
    assert_eq!(io::read_to_string(TcpStream::connect(address)?)?, GREETING);
    println!("a local client reads {GREETING:?}");

    let (route, frozen) = eventually(cx, "a tunnel", || {
        tunnels.healthy().pop_first().map(|(route, tunnel)| (route, tunnel.ssh.id()))
    })?;
    kill_process(Pid::from_raw(frozen.try_into()?).ok_or("no process id")?, Signal::STOP)?;
    eventually(cx, "the frozen ssh to be replaced", || {
        tunnels.healthy().get(&route).filter(|tunnel| tunnel.ssh.id() != frozen).map(drop)
    })?;
    println!("froze the ssh to {}: its health check failed, and it was replaced", route.gateway);

    ask_for(&["north"])?;
    let (route, stream) = tunnels.dial(&cx.with_timeout(Duration::from_secs(60)))?;
    assert_eq!((&*route.gateway, &*io::read_to_string(stream)?), ("north", GREETING));
    println!("a dial goes through {}", route.gateway);

    ask_for(&[])?;
    let refusal = tunnels.dial(&cx.with_timeout(Duration::from_millis(200))).unwrap_err();
    println!("a dial with a time-out: {}", report(&refusal));
    running.cancel();
    Ok(running.wait(cx)?)
}

/// The service behind the gateways.
fn greet(listener: &TcpListener, cx: &Context) -> io::Result<()> {
    let address = listener.local_addr()?;
    let _wake = cx.stop().on_stop(move || drop(TcpStream::connect(address)));
    while !cx.stop().is_stopped() {
        listener.accept()?.0.write_all(GREETING.as_bytes()).ok();
    }
    Ok(())
}
