//! Serving over HTTPS.

use std::io;
use std::net::ToSocketAddrs;
use std::sync::Arc;
use std::time::Duration;

use steadyloop::{Context, Manager};
use steadyloop_http::http::{Method, Request, Response, StatusCode};
use steadyloop_http::{Reply, Server};
use steadyloop_kube::Client;

use crate::certificates::{Files, Keeper, Keys, Serving};
use crate::hook::LONGEST_TIMEOUT;
use crate::manifests::{READINESS_PATH, conversion_path};
use crate::metrics;
use crate::review::{MAX_ADMISSION_REVIEW, MAX_CONVERSION_REVIEW, text};
use crate::webhooks::Webhooks;

const SLOW_CLIENT: Duration = Duration::from_secs(10);
/// Enough that a usual review which is sent to the wrong path is told so.
const MAX_STRAY_BODY: usize = 64 << 10;
/// Anyone who can reach the port can send reviews.
const MAX_TOTAL_REVIEWS: usize = 2 * MAX_CONVERSION_REVIEW;

impl Webhooks {
    /// Binds `address` now, and serves on it for as long as `manager` runs, on a standby too. In a
    /// pod that is `("0.0.0.0", Webhooks::PORT)`.
    ///
    /// It adds the task `webhooks`, and the controller `webhook-certificates`. That controller and
    /// the handlers use `client`.
    pub fn serve<'a>(
        &self,
        manager: Manager<'a>,
        client: &Client,
        address: impl ToSocketAddrs,
    ) -> io::Result<Manager<'a>> {
        let serving: Arc<Serving> = Arc::default();
        let manager = match &self.files {
            Some(paths) => manager.controller(Files::open(paths.clone(), &serving)?),
            None => manager.controller(Keeper::new(self, client, Keys::Secret, &serving)?),
        };
        let current = Arc::clone(&serving);
        let server = Server::bind(address)?
            .tls_with(move || current.identity())
            .max_body(MAX_STRAY_BODY)
            .max_total_bodies(MAX_TOTAL_REVIEWS)
            .read_timeout(SLOW_CLIENT)
            .write_timeout(SLOW_CLIENT)
            .handler_timeout(LONGEST_TIMEOUT);
        let admissions =
            self.hooks.iter().map(|(name, _)| (format!("/{name}"), MAX_ADMISSION_REVIEW));
        let conversions =
            self.conversions.iter().map(|each| (conversion_path(each), MAX_CONVERSION_REVIEW));
        let limits = admissions.chain(conversions);
        let paths: Vec<String> = limits.clone().map(|(path, _)| path).collect();
        let server = limits.fold(server, |server, (path, limit)| server.max_body_at(&path, limit));
        let (webhooks, client) = (self.clone(), client.clone());
        Ok(manager.task("webhooks", move |task| {
            metrics::start_at_zero(task, &paths);
            server.serve(task.stop(), |request, cx| {
                let cx = &cx.with_meters_of(task);
                let answer = || webhooks.route(&request, &serving, &client, cx).map(Reply::from);
                // Any other path is a stranger's text, and must not become a series.
                match paths.iter().find(|path| *path == request.uri().path()) {
                    Some(path) => metrics::measure(cx, path, answer),
                    None => answer(),
                }
            })
        }))
    }

    /// What [`serve`](Self::serve) asks of the cluster, with no socket, and with keys that anyone
    /// can guess so that a run repeats. It is for `TestCluster`, and no part of the API.
    #[doc(hidden)]
    pub fn simulated_manager(&self, client: &Client) -> io::Result<Manager<'static>> {
        Ok(match self.files {
            Some(_) => Manager::new(),
            None => Manager::new().controller(Keeper::new(
                self,
                client,
                Keys::Repeatable,
                &Arc::default(),
            )?),
        })
    }

    fn route(
        &self,
        request: &Request<Vec<u8>>,
        serving: &Serving,
        client: &Client,
        cx: &Context,
    ) -> Response<Vec<u8>> {
        match (request.method(), request.uri().path()) {
            (&Method::GET, READINESS_PATH) if serving.is_ready() => text(StatusCode::OK, "ok"),
            (&Method::GET, READINESS_PATH) => text(
                StatusCode::SERVICE_UNAVAILABLE,
                "the cluster does not trust the certificate yet",
            ),
            (&Method::POST, path) => self.answer(path, request.body(), client, cx),
            _ => text(StatusCode::METHOD_NOT_ALLOWED, "post a review, or get /readyz"),
        }
    }
}
