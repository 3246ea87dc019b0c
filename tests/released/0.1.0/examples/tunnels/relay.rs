//! Passes local connections on through a healthy tunnel.

use std::io::{self, ErrorKind};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

use steadyloop::{BoxError, Context, report};

use crate::set::Tunnels;

const DIAL_TIMEOUT: Duration = Duration::from_secs(10);

pub(crate) fn serve(listener: &TcpListener, tunnels: &Tunnels, cx: &Context) -> io::Result<()> {
    let address = listener.local_addr()?;
    // Only a connection ends an `accept`.
    let _wake = cx.stop().on_stop(move || drop(TcpStream::connect(address)));
    thread::scope(|scope| {
        while !cx.stop().is_stopped() {
            let started = listener.accept().and_then(|(client, _)| {
                thread::Builder::new().name("relay".into()).spawn_scoped(scope, move || {
                    if let Err(error) = relay(&client, tunnels, cx)
                        && !cx.stop().is_stopped()
                    {
                        log::warn!("a connection failed: {}", report(&*error));
                    }
                })
            });
            if let Err(error) = started {
                // Returning would wait for the open connections, and accept no more meanwhile.
                log::warn!("cannot take a connection: {error}");
                cx.sleep(Duration::from_secs(1)).ok();
            }
        }
    });
    Ok(())
}

fn relay(client: &TcpStream, tunnels: &Tunnels, cx: &Context) -> Result<(), BoxError> {
    let (_, service) = tunnels.dial(&cx.with_timeout(DIAL_TIMEOUT))?;
    let ((hang_up, cx), ends) = (cx.child(), (client.try_clone()?, service.try_clone()?));
    let _hook = cx.stop().on_stop(move || {
        let _ = (ends.0.shutdown(Shutdown::Both), ends.1.shutdown(Shutdown::Both));
    });
    // The end of one direction is passed on. A failure ends both.
    let upstream = || io::copy(&mut &*client, &mut &service).and(service.shutdown(Shutdown::Write));
    let downstream =
        || io::copy(&mut &service, &mut &*client).and(client.shutdown(Shutdown::Write));
    let directions: [&(dyn Fn() -> io::Result<()> + Sync); 2] = [&upstream, &downstream];
    match cx.fan_out(directions, 2, |copy, _| copy().inspect_err(|_| hang_up.stop())) {
        Err(error) if error.kind() != ErrorKind::NotConnected => Err(error.into()),
        _ => Ok(()),
    }
}
