//! What a probe or a lifecycle hook does. Nothing here connects to an address that is not loopback.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use k8s_openapi::api::core::v1::{HTTPGetAction, LifecycleHandler, Probe};
use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use steadyloop::{BoxError, Context, report};
use steadyloop_http::http::Request;
use steadyloop_http::{Client, Proxy};

use super::launch::Launch;
use crate::agent::tenant::seconds;
use crate::alarm::Alarm;

#[derive(Clone)]
pub(super) enum Action {
    Exec(Vec<String>),
    Get(HTTPGetAction),
    Connect { host: Option<String>, port: IntOrString },
    Sleep(Duration),
}

/// A gRPC probe is a connect.
impl From<&Probe> for Action {
    fn from(probe: &Probe) -> Self {
        let Probe { exec, http_get, tcp_socket, grpc, .. } = probe.clone();
        (exec.map(|exec| Self::Exec(exec.command.unwrap_or_default())))
            .or(http_get.map(Self::Get))
            .or(tcp_socket.map(|tcp| Self::Connect { host: tcp.host, port: tcp.port }))
            .or(grpc.map(|grpc| Self::Connect { host: None, port: IntOrString::Int(grpc.port) }))
            .unwrap_or(Self::Sleep(Duration::ZERO))
    }
}

impl From<&LifecycleHandler> for Action {
    fn from(hook: &LifecycleHandler) -> Self {
        let LifecycleHandler { exec, http_get, tcp_socket, sleep } = hook.clone();
        let probe = Probe { exec, http_get, tcp_socket, ..Probe::default() };
        sleep.map_or_else(|| Self::from(&probe), |sleep| Self::Sleep(seconds(sleep.seconds)))
    }
}

impl Action {
    /// Gives up when `cx` stops. The error is for an event.
    pub(super) fn perform(&self, cx: &Context, launch: &Launch) -> Result<(), String> {
        let outcome = match self {
            Self::Exec(words) => exec(cx, launch, words),
            Self::Get(action) => get(cx, launch, action),
            Self::Connect { host, port } => connect(cx, launch, host.as_deref(), port),
            Self::Sleep(duration) => cx.sleep(*duration).map_err(Into::into),
        };
        outcome.map_err(|error| match cx.stop().check() {
            Ok(()) => report(&*error).to_string(),
            Err(_) => "timed out".to_owned(),
        })
    }
}

fn exec(cx: &Context, launch: &Launch, words: &[String]) -> Result<(), BoxError> {
    let first_line = Arc::new(OnceLock::new());
    let noted = Arc::clone(&first_line);
    let note =
        move |line: &[u8]| drop(noted.set(format!(": {:.200}", String::from_utf8_lossy(line))));
    let status = launch.program(words).grace(Duration::ZERO).on_line(note).start(cx)?.wait(cx)?;
    if status.success() {
        return Ok(());
    }
    Err(format!("{status}{}", first_line.get().map_or("", String::as_str)).into())
}

fn get(cx: &Context, launch: &Launch, action: &HTTPGetAction) -> Result<(), BoxError> {
    let address = target(launch, action.host.as_deref(), &action.port)?;
    let scheme = if action.scheme.as_deref() == Some("HTTPS") { "https" } else { "http" };
    let path = action.path.as_deref().unwrap_or_default().trim_start_matches('/');
    let mut request = Request::get(format!("{scheme}://{address}/{path}"));
    for header in action.http_headers.iter().flatten() {
        request = request.header(&header.name, &header.value);
    }
    // Kubernetes does not check a probed server's certificate either.
    let client = Client::builder().proxy(Proxy::none()).insecure_skip_verify(true).build()?;
    let request = request.header("connection", "close").body([])?;
    match client.send(request, Duration::MAX, cx.stop())?.status() {
        status if (200..400).contains(&status.as_u16()) => Ok(()),
        status => Err(format!("GET /{path} answered {status}").into()),
    }
}

fn connect(
    cx: &Context,
    launch: &Launch,
    host: Option<&str>,
    port: &IntOrString,
) -> Result<(), BoxError> {
    let address = target(launch, host, port)?;
    let dialled = Alarm::on(cx.stop())?.dial(address, Duration::MAX);
    Ok(dialled.map(drop).map_err(|error| format!("{address}: {error}"))?)
}

fn target(launch: &Launch, host: Option<&str>, port: &IntOrString) -> Result<SocketAddr, String> {
    let number = match port {
        IntOrString::Int(number) => *number,
        IntOrString::String(name) => {
            let named = launch.ports.iter().find(|port| port.name.as_ref() == Some(name));
            named
                .ok_or_else(|| format!("the container has no port called {name:?}"))?
                .container_port
        }
    };
    let port = number.try_into().map_err(|_| format!("{number} is not a port"))?;
    Ok(SocketAddr::new(loopback_host(host.unwrap_or_default(), launch.address)?, port))
}

fn loopback_host(host: &str, pod_address: Ipv4Addr) -> Result<IpAddr, String> {
    match host {
        "" => Ok(pod_address.into()),
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        host => (host.parse().ok().filter(IpAddr::is_loopback))
            .ok_or_else(|| format!("host {host:?} is not a loopback address")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_probe_cannot_name_a_host_beyond_loopback() {
        for host in ["192.0.2.7", "0.0.0.0", "example.invalid"] {
            assert!(loopback_host(host, Ipv4Addr::LOCALHOST).is_err(), "{host}");
        }
    }
}
