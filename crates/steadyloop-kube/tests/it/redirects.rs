//! Redirects, and what follows them.

use k8s_openapi::api::core::v1::Pod;
use serde_json::json;
use steadyloop::Context;
use steadyloop_http::Reply;
use steadyloop_http::http::{Request, Response};
use steadyloop_kube::{Client, Patch, Result};

use crate::https::{Listener, get, token_of};
use crate::script::key;

fn redirect(code: u16, location: &str) -> Response<Reply> {
    Response::builder().status(code).header("location", location).body(Reply::default()).unwrap()
}

/// Answers at `/moved`, and sends every other request to `location`.
fn redirecting(code: u16, location: &str) -> Listener {
    let location = location.to_owned();
    Listener::answering("https", move |request| match request.uri().path() {
        "/moved" => Response::new("{}".into()),
        _ => redirect(code, &location),
    })
}

fn client_of(server: &Listener) -> Client {
    Client::from_config(server.config(json!({ "token": "secret", "as": "boss" }))).unwrap()
}

fn patch(client: &Client, cx: &Context) -> Result<()> {
    client.api::<Pod>().patch(cx, &key("web"), Patch::Merge(json!({ "a": 1 }))).map(drop)
}

fn has_credentials(request: &Request<Vec<u8>>) -> bool {
    !token_of(request).is_empty() || request.headers().contains_key("impersonate-user")
}

#[test]
fn a_read_follows_every_redirect_and_a_write_only_those_that_keep_its_method() {
    let cx = Context::background();
    for code in [301, 302, 303, 307, 308] {
        let server = redirecting(code, "/moved");
        let client = client_of(&server);
        get(&client, &cx).unwrap();
        assert_eq!(token_of(&server.take_requests()[1]), "secret");

        let outcome = patch(&client, &cx);
        let requests = server.take_requests();
        if code < 307 {
            assert_eq!((outcome.unwrap_err().status().unwrap().code, requests.len()), (code, 1));
        } else {
            outcome.unwrap();
            assert_eq!(requests[1].method(), "PATCH");
            assert_eq!(requests[1].body(), br#"{"a":1}"#);
            assert_eq!(requests[1].headers(), requests[0].headers());
        }
    }
}

#[test]
fn no_credential_follows_a_redirect_to_another_host() {
    let other = redirecting(307, "/moved");
    let server = redirecting(307, &format!("{}/first", other.url));
    server.write("ca.crt", &(server.certificate() + &other.certificate()));
    patch(&client_of(&server), &Context::background()).unwrap();
    let followed = other.take_requests();
    assert_eq!(followed.len(), 2);
    assert!(!followed.iter().any(has_credentials));
    assert_eq!(followed[1].body(), br#"{"a":1}"#);
}

#[test]
fn a_redirect_loop_and_a_redirect_out_of_tls_end_with_an_error() {
    let cx = Context::background();
    let looping = redirecting(307, "/again");
    let error = get(&client_of(&looping), &cx).unwrap_err();
    assert_eq!((error.status().unwrap().code, looping.take_requests().len()), (307, 11));

    let plain = Listener::start("http");
    let downgrading = redirecting(307, &plain.url);
    assert_eq!(patch(&client_of(&downgrading), &cx).unwrap_err().status().unwrap().code, 307);
    assert!(plain.take_requests().is_empty());
}
