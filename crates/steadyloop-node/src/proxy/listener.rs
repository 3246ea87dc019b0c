//! One port of a service, and the thread that serves it.

use std::io;
use std::net::UdpSocket;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;

use parking_lot::Mutex;
use steadyloop::{Context, Trigger};

use super::balancer::Balancer;
use super::routes::{Port, Protocol, Route};
use super::{tcp, udp};
use crate::alarm::Alarm;

/// Dropping it closes the port and its connections.
pub(super) struct Listener {
    shared: Arc<Shared>,
    close: Trigger,
    thread: Option<JoinHandle<()>>,
}

/// What the threads of one port have in common.
pub(super) struct Shared {
    pub(super) port: Port,
    pub(super) cx: Context,
    pub(super) alarm: Alarm,
    pub(super) balancer: Mutex<Balancer>,
}

type Serve = Box<dyn FnOnce(&Shared) -> io::Result<()> + Send>;

impl Listener {
    pub(super) fn open(
        cx: &Context,
        port: Port,
        route: Route,
        udp_idle: Duration,
    ) -> io::Result<Self> {
        let serve: Serve = match port.protocol {
            Protocol::Tcp => {
                let socket = tcp::listen(port.address)?;
                Box::new(move |shared| tcp::serve(&socket, shared))
            }
            Protocol::Udp => {
                let socket = UdpSocket::bind(port.address)?;
                Box::new(move |shared| udp::serve(&socket, shared, udp_idle))
            }
        };
        let (close, cx) = cx.detached().with_stop(cx.stop()).child();
        let alarm = Alarm::on(cx.stop())?;
        let shared = Arc::new(Shared { port, cx, alarm, balancer: Mutex::default() });
        shared.balancer.lock().reroute(route);

        let serving = Arc::clone(&shared);
        let thread = thread::Builder::new().name(format!("proxy-{port}")).spawn(move || {
            if let Err(error) = serve(&serving)
                && !serving.cx.stop().is_stopped()
            {
                log::error!("the proxy no longer serves {port}: {error}");
            }
        })?;
        Ok(Self { shared, close, thread: Some(thread) })
    }

    pub(super) fn reroute(&self, route: Route) {
        self.shared.balancer.lock().reroute(route);
    }

    pub(super) fn is_serving(&self) -> bool {
        let has_thread = self.thread.as_ref().is_some_and(|thread| !thread.is_finished());
        has_thread && !self.shared.cx.stop().is_stopped()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.close.stop();
        self.thread.take().map(JoinHandle::join);
    }
}
