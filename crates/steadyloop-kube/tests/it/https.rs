//! The real transport, against a small TLS server on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::path::PathBuf;
use std::sync::Arc;
use std::thread::{self, JoinHandle};
use std::time::Duration;
use std::{fs, io};

use k8s_openapi::api::core::v1::Pod;
use parking_lot::Mutex;
use serde_json::{Value, json};
use steadyloop::{Context, Stop, Trigger};
use steadyloop_http::http::{Request, Response};
use steadyloop_http::{Identity, Reply, Server};
use steadyloop_kube::{Client, ClientConfig, ErrorKind, Kubeconfig, Result};
use tempfile::TempDir;

use crate::script::{key, virtual_time};

/// A server on loopback that notes each request.
pub(crate) struct Listener {
    pub(crate) url: String,
    /// Has the server's certificate as `ca.crt`.
    pub(crate) folder: TempDir,
    requests: Arc<Mutex<Vec<Request<Vec<u8>>>>>,
    running: Option<(Trigger, JoinHandle<io::Result<()>>)>,
}

impl Listener {
    /// Refuses tokens that start with `bad`, and keeps watches open and silent.
    pub(crate) fn start(scheme: &str) -> Self {
        Self::answering(scheme, answer)
    }

    pub(crate) fn answering(
        scheme: &str,
        answer: impl Fn(&Request<Vec<u8>>) -> Response<Reply> + Send + Sync + 'static,
    ) -> Self {
        let own = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
        let (pem, key) = (own.cert.pem(), own.signing_key.serialize_pem());
        let mut server = Server::bind("127.0.0.1:0").unwrap();
        if scheme == "https" {
            server = server.tls(Identity::from_pem(pem.as_bytes(), key.as_bytes()).unwrap());
        }
        let url = format!("{scheme}://{}", server.local_addr());
        let (requests, (trigger, stop)) = (Arc::new(Mutex::new(Vec::new())), Stop::new());
        let noted = requests.clone();
        let serving = thread::Builder::new().spawn(move || {
            server.serve(&stop, |request, _| {
                let response = answer(&request);
                noted.lock().push(request);
                response
            })
        });
        let running = Some((trigger, serving.unwrap()));
        let listener = Self { url, folder: tempfile::tempdir().unwrap(), requests, running };
        listener.write("ca.crt", &pem);
        listener
    }

    pub(crate) fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.folder.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        path
    }

    pub(crate) fn certificate(&self) -> String {
        fs::read_to_string(self.folder.path().join("ca.crt")).unwrap()
    }

    pub(crate) fn take_requests(&self) -> Vec<Request<Vec<u8>>> {
        std::mem::take(&mut self.requests.lock())
    }

    fn take_tokens(&self) -> Vec<String> {
        self.take_requests().iter().map(|request| token_of(request).to_owned()).collect()
    }

    pub(crate) fn config(&self, user: Value) -> ClientConfig {
        let cluster = json!({ "server": self.url, "certificate-authority": "ca.crt" });
        let kubeconfig = json!({
            "clusters": [{ "name": "c", "cluster": cluster }],
            "users": [{ "name": "u", "user": user }],
            "contexts": [{ "name": "x", "context": { "cluster": "c", "user": "u" } }],
        });
        let path = self.write("config", &kubeconfig.to_string());
        Kubeconfig::read([path]).unwrap().context("x").unwrap()
    }

    #[cfg(unix)]
    fn plugin_config(&self, script: &str) -> ClientConfig {
        self.config(json!({ "exec": {
            "apiVersion": "client.authentication.k8s.io/v1",
            "command": "sh",
            "args": ["-c", format!("cd \"$FOLDER\" && {script}")],
            "env": [{ "name": "FOLDER", "value": self.folder.path() }],
            "provideClusterInfo": true,
        }}))
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        let (trigger, serving) = self.running.take().unwrap();
        trigger.stop();
        serving.join().unwrap().unwrap();
    }
}

pub(crate) fn token_of(request: &Request<Vec<u8>>) -> &str {
    let header = request.headers().get("authorization");
    header.map_or("", |value| value.to_str().unwrap().trim_start_matches("Bearer "))
}

fn answer(request: &Request<Vec<u8>>) -> Response<Reply> {
    if token_of(request).starts_with("bad") {
        return Response::builder().status(401).body(Reply::default()).unwrap();
    }
    if token_of(request) == "endless" {
        let page = Reply::stream(|out, _| io::copy(&mut io::repeat(b'x'), out).map(drop));
        return Response::builder().status(403).body(page).unwrap();
    }
    if request.uri().query().is_none() {
        return Response::new("{}".into());
    }
    Response::new(Reply::stream(|_, cx| {
        cx.stop().wait();
        Ok(())
    }))
}

pub(crate) fn get(client: &Client, cx: &Context) -> Result<()> {
    client.api::<Pod>().get(cx, &key("web")).map(drop)
}

#[test]
fn a_refusal_keeps_its_status_however_long_its_body_is() {
    let server = Listener::start("https");
    let client = Client::from_config(server.config(json!({ "token": "endless" }))).unwrap();
    assert_eq!(get(&client, &Context::background()).unwrap_err().kind(), ErrorKind::Forbidden);
}

#[test]
fn a_token_file_is_read_again_after_a_401_and_after_a_minute() {
    let (server, (time, cx)) = (Listener::start("https"), virtual_time());
    server.write("token", "bad\n");
    let client = Client::from_config(server.config(json!({ "tokenFile": "token" }))).unwrap();
    assert_eq!(get(&client, &cx).unwrap_err().kind(), ErrorKind::Unauthorized);
    for (content, seconds_later) in [("one\r\n", 0), ("two", 59), ("two", 1), ("", 60)] {
        server.write("token", content);
        time.advance(Duration::from_secs(seconds_later));
        get(&client, &cx).unwrap();
    }
    assert_eq!(server.take_tokens(), ["bad", "bad", "one", "one", "two", "two"]);
}

#[test]
#[cfg(unix)]
fn a_plugin_runs_again_on_expiry_and_on_a_401() {
    let (server, (time, cx)) = (Listener::start("https"), virtual_time());
    let script = r#"echo "$KUBERNETES_EXEC_INFO" > info && cat printed && mv next printed"#;
    let client = Client::from_config(server.plugin_config(script)).unwrap();
    let issue = |file, token: &str, hour| {
        let end = format!("2026-01-01T0{hour}:00:00Z");
        server.write(
            file,
            &json!({ "status": { "token": token, "expirationTimestamp": end } }).to_string(),
        )
    };
    issue("printed", "one", 1);
    issue("next", "two", 2);
    for minutes_later in [0, 59, 1] {
        time.advance(Duration::from_secs(60 * minutes_later));
        get(&client, &cx).unwrap();
        issue("next", "bad", 9);
    }
    assert_eq!(server.take_tokens(), ["one", "one", "two"]);
    let info = fs::read(server.folder.path().join("info")).unwrap();
    assert_eq!(
        serde_json::from_slice::<Value>(&info).unwrap()["spec"]["cluster"]["server"],
        *server.url
    );

    let client =
        Client::from_config(server.plugin_config("cat printed && cp next printed")).unwrap();
    issue("next", "three", 9);
    get(&client, &cx).unwrap();
    assert_eq!(server.take_tokens(), ["bad", "three"]);
}

#[test]
#[cfg(unix)]
fn a_plugin_that_hangs_or_fails_is_an_error_that_keeps_its_secrets() {
    let (server, cx) = (Listener::start("https"), Context::background());
    let fail = |config, cx: &Context| get(&Client::from_config(config).unwrap(), cx).unwrap_err();
    let (hanging, moment) = (server.plugin_config("sleep 600; true"), Duration::from_millis(50));
    assert_eq!(fail(hanging.clone(), &cx.with_timeout(moment)).kind(), ErrorKind::Stopped);
    for (config, cause) in [
        (hanging.timeout(moment), "did not finish within 50ms"),
        (server.plugin_config("exit 3"), "exit status: 3"),
        (server.plugin_config(r#"echo '{"status": "secret"}'"#), "did not print an ExecCredential"),
        (server.plugin_config(r#"echo '{"status": {}}'"#), "gave no credential"),
    ] {
        let error = fail(config, &cx);
        assert_eq!(error.kind(), ErrorKind::Config, "{error}");
        assert!(
            error.message().contains(cause) && !format!("{error:?}").contains("secret"),
            "{error}"
        );
    }
}

#[test]
#[cfg(unix)]
fn a_plugin_outlives_the_requests_that_give_up_on_it_and_its_answer_is_kept() {
    let (server, cx) = (Listener::start("https"), Context::background());
    let script = "echo >> runs; until [ -e printed ]; do sleep 0.01; done; cat printed";
    let client = Client::from_config(server.plugin_config(script)).unwrap();
    for _ in 0..3 {
        let hasty = cx.with_timeout(Duration::from_millis(100));
        assert_eq!(get(&client, &hasty).unwrap_err().kind(), ErrorKind::Stopped);
    }
    let draft = server.write("draft", r#"{"status": {"token": "slow"}}"#);
    fs::rename(&draft, draft.with_file_name("printed")).unwrap();
    get(&client, &cx).unwrap();
    get(&client, &cx).unwrap();
    assert_eq!(server.take_tokens(), ["slow", "slow"]);
    assert_eq!(fs::read_to_string(draft.with_file_name("runs")).unwrap(), "\n");
}

#[test]
#[cfg(unix)]
fn a_plugin_ends_with_its_client() {
    let (server, cx) = (Listener::start("https"), Context::background());
    let pipe = server.folder.path().join("pipe");
    assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());
    let config = server.plugin_config("sleep 600 > pipe; true").timeout(Duration::MAX);
    let client = Client::from_config(config).unwrap();
    let (trigger, stoppable) = cx.child();
    let held_by_plugin = thread::scope(|scope| {
        scope.spawn(|| get(&client, &stoppable).unwrap_err());
        let opened = fs::File::open(&pipe).unwrap();
        trigger.stop();
        opened
    });
    drop(client);
    assert_eq!(io::read_to_string(held_by_plugin).unwrap(), "");
}

#[test]
fn the_authority_file_is_read_again_after_a_failed_handshake_and_after_a_minute() {
    let (server, (time, cx)) = (Listener::start("https"), virtual_time());
    let (right, wrong) = (server.certificate(), Listener::start("https").certificate());
    server.write("ca.crt", &wrong);
    let client = Client::from_config(server.config(json!({}))).unwrap();
    for (content, seconds_later, is_trusted) in [
        (&*wrong, 0, false),
        (&right, 0, true),
        ("half of a certificate", 60, true),
        ("", 60, true),
        (&wrong, 59, true),
        (&wrong, 1, false),
    ] {
        server.write("ca.crt", content);
        time.advance(Duration::from_secs(seconds_later));
        assert_eq!(get(&client, &cx).is_ok(), is_trusted, "at {:?}", time.elapsed());
    }
}

/// Hangs up on so many requests, and then says `last` to one more.
fn after_hang_ups(count: usize, last: &'static str) -> Client {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let config = ClientConfig::new(&format!("http://{}", listener.local_addr().unwrap()));
    let serving = thread::Builder::new().spawn(move || {
        for (number, stream) in listener.incoming().take(count + 1).enumerate() {
            let mut stream = stream.unwrap();
            if number == count {
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
                stream.write_all(last.as_bytes()).unwrap();
            } else if number % 2 == 0 {
                // Closing with the request unread sends a reset.
                stream.peek(&mut [0]).unwrap();
            } else {
                BufReader::new(&stream).lines().find(|line| line.as_ref().unwrap().is_empty());
            }
        }
    });
    serving.unwrap();
    Client::from_config(config).unwrap()
}

#[test]
fn only_a_read_is_sent_again_after_a_reset_once_a_second_and_ten_times() {
    const OK: &str = "HTTP/1.1 200 OK\r\ncontent-length: 2\r\n\r\n{}";
    type Attempt = fn(&Client, &Context) -> Result<()>;
    let delete: Attempt = |client, cx| client.api::<Pod>().delete(cx, &key("web")).map(drop);
    let watch: Attempt = |client, cx| client.api::<Pod>().watch(cx, "1").map(drop);
    let broken = Err(ErrorKind::Connection);
    for (attempt, hang_ups, last, expected, seconds) in [
        (get as Attempt, 10, OK, Ok(()), 10),
        (get, 11, OK, broken, 10),
        (get, 0, "SSH-2.0\r\n", broken, 0),
        (watch, 1, OK, Ok(()), 1),
        (delete, 1, OK, broken, 0),
    ] {
        let (time, cx) = virtual_time();
        let outcome = attempt(&after_hang_ups(hang_ups, last), &cx).map_err(|error| error.kind());
        assert_eq!((outcome, time.elapsed().as_secs()), (expected, seconds), "{hang_ups}");
    }
}

#[test]
fn a_silent_watch_ends_by_the_idle_timeout_or_by_a_stop() {
    let (server, cx) = (Listener::start("https"), Context::background());
    let watch =
        |config, cx| Client::from_config(config).unwrap().api::<Pod>().watch(cx, "1").unwrap();
    let config = server.config(json!({}));
    assert!(watch(config.clone().idle_timeout(Duration::from_millis(20)), &cx).next().is_none());

    let (trigger, stoppable) = cx.child();
    let mut endless = watch(config.idle_timeout(Duration::MAX), &stoppable);
    thread::scope(|scope| {
        let waiting = scope.spawn(|| endless.next().unwrap().unwrap_err().kind());
        trigger.stop();
        assert_eq!(waiting.join().unwrap(), ErrorKind::Stopped);
    });
}

#[test]
fn credentials_are_neither_sent_in_the_clear_nor_printed() {
    let server = Listener::start("http");
    let config = server.config(json!({ "token": "secret" }));
    assert!(!format!("{config:?}").contains("secret"));
    get(&Client::from_config(config).unwrap(), &Context::background()).unwrap();
    assert_eq!(server.take_tokens(), [""]);
}
