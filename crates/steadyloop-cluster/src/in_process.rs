//! The way from a client to the embedded store, with no network between.

use std::io;

use steadyloop::Context;
use steadyloop_controllers::StockControllers;
use steadyloop_kube::Kind;
use steadyloop_kube::transport::http::{Request, Response};
use steadyloop_kube::transport::{Lines, Transport, lines_of};
use steadyloop_store::{Body, Store, Watch};
use steadyloop_types::tree;

/// Hands each request to a store, on the caller's thread.
///
/// It is exported for steadyloop's own tests of the store, and is not part of the API.
#[derive(Clone, Debug)]
pub struct InProcess(pub Store);

impl Transport for InProcess {
    fn send(&self, _: &Context, request: Request<Vec<u8>>) -> io::Result<Response<Vec<u8>>> {
        match self.0.handle(&request).into_parts() {
            (head, Body::Bytes(bytes)) => Ok(Response::from_parts(head, bytes)),
            (_, Body::Watch(_)) => {
                Err(io::Error::new(io::ErrorKind::InvalidInput, "a watch has no whole answer"))
            }
        }
    }

    fn stream(
        &self,
        _: &Context,
        request: Request<Vec<u8>>,
    ) -> io::Result<Response<Box<dyn Lines>>> {
        Ok(self.0.handle(&request).map(|body| match body {
            Body::Bytes(bytes) => lines_of(bytes),
            Body::Watch(watch) => Box::new(Events { watch, line: None }),
        }))
    }
}

struct Events {
    watch: Watch,
    line: Option<Vec<u8>>,
}

impl Lines for Events {
    fn next(&mut self, cx: &Context) -> io::Result<Option<&[u8]>> {
        self.line = self.watch.next(cx.stop()).map_err(io::Error::other)?;
        Ok(self.line.as_deref())
    }

    fn is_ready(&mut self, _: &Context) -> bool {
        self.watch.is_ready()
    }

    fn next_tree(&mut self, cx: &Context) -> Option<tree::Value> {
        self.watch.next_tree(cx.stop())
    }
}

/// Tells `store` which controllers run, and spares them the many kinds of which it holds nothing.
pub(crate) fn fitted_to(store: &Store, controllers: StockControllers) -> StockControllers {
    store.set_controllers(controllers.selected().map(|entry| entry.name()).collect());
    let store = store.clone();
    controllers.kinds_in_use(move |listener| {
        store.on_kind_in_use(move |it| {
            let kind = if it.is_namespaced() { Kind::namespaced } else { Kind::cluster };
            listener(kind(it.api_version(), it.kind(), it.plural()))
        });
    })
}
