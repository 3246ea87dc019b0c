//! Turning a request for a stream into a WebSocket.

use std::io;
use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use steadyloop::Context;
use steadyloop_http::WebSocket;

use super::{HttpsTransport, unsent, whole};
use crate::streams::channel::Messages;

impl HttpsTransport {
    /// The handshake is a `GET`, but it starts a command, so it is not sent again after a reset.
    pub(super) fn upgrade(
        &self,
        cx: &Context,
        mut request: Request<Vec<u8>>,
    ) -> io::Result<Response<Vec<u8>>> {
        *request.method_mut() = Method::GET;
        WebSocket::ask_for(request.headers_mut()).map_err(unsent)?;
        let mut response = self.attempt(cx, cx.stop(), &request, false)?;
        if let Some(socket) = response.extensions_mut().remove::<Arc<WebSocket>>() {
            response.extensions_mut().insert::<Arc<dyn Messages>>(socket);
            *response.status_mut() = StatusCode::OK;
        }
        whole(response)
    }
}
