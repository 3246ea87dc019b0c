//! Running commands in pods, attaching to containers and forwarding ports. It needs the Cargo
//! feature `streams`.
//!
//! ```no_run
//! use std::time::Duration;
//! use steadyloop::Context;
//! use steadyloop_kube::k8s_openapi::api::core::v1::Pod;
//! use steadyloop_kube::streams::Exec;
//! use steadyloop_kube::{Client, ObjectKey};
//!
//! let (pods, pod) = (Client::infer()?.api::<Pod>(), ObjectKey::new("shop", "db-0"));
//! let cx = Context::background().with_timeout(Duration::from_secs(30));
//! let output = pods.exec(&cx, &pod, &Exec::new(["pg_isready"]))?.output()?;
//! println!("exit code {}", output.code);
//! # Ok::<(), steadyloop_kube::Error>(())
//! ```
//!
//! - A stream starts no thread, and every wait on it ends when its context stops.
//! - A command is never started twice, nor by a replica that has lost its leadership.
//! - A stream that breaks is an error, with [one exception](Exec::stdin).

#[doc(hidden)]
pub mod channel;
mod options;
mod port;
mod session;

use k8s_openapi::api::core::v1::Pod;
use steadyloop::Context;

pub use options::{Attach, Exec};
pub use port::PortStream;
pub use session::{Event, Input, Output, Session};

use crate::api::Api;
use crate::call::{Call, Verb};
use crate::error::{Error, Result};
use crate::key::ObjectKey;
use channel::{Link, V4, V5};

impl Api<Pod> {
    /// Starts a command in a running container. It ends with `cx`, so
    /// [`Context::with_timeout`] sets its time limit.
    ///
    /// Kubernetes does not kill a command whose client has left. After an error, it may have run.
    pub fn exec(&self, cx: &Context, pod: &ObjectKey, exec: &Exec) -> Result<Session> {
        let call = self.upgrade(pod, "exec");
        if exec.command.is_empty() {
            return Err(Error::invalid("the command is empty").during(&call));
        }
        let call = exec.command.iter().fold(call, |call, word| call.parameter("command", word));
        self.session(cx, call, &exec.streams)
    }

    /// Joins the streams of a container's own process, from now on.
    pub fn attach(&self, cx: &Context, pod: &ObjectKey, attach: &Attach) -> Result<Session> {
        self.session(cx, self.upgrade(pod, "attach"), attach)
    }

    /// Opens one TCP connection to a port of the pod. If nothing listens there, the first read fails.
    pub fn port_forward(&self, cx: &Context, pod: &ObjectKey, port: u16) -> Result<PortStream> {
        let call = self.upgrade(pod, "portforward").query("ports", &port.to_string());
        Link::open(&self.collection.client.connection, cx, &call, &[V4]).map(PortStream::new)
    }

    /// It is a create, so that it is fenced and never sent again.
    fn upgrade<'a>(&'a self, pod: &'a ObjectKey, subresource: &'a str) -> Call<'a> {
        self.collection.call(Verb::Create, pod, subresource)
    }

    fn session(&self, cx: &Context, call: Call<'_>, streams: &Attach) -> Result<Session> {
        // Only version 5 can end an input. But the API server translates it, and reports success
        // if the kubelet dies, so it is asked for only when it is needed.
        let protocols: &[&str] = if streams.has_stdin { &[V5, V4] } else { &[V4] };
        let link =
            Link::open(&self.collection.client.connection, cx, &streams.added_to(call), protocols)?;
        Ok(Session::new(link, streams.has_stdin))
    }
}
