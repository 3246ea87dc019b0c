use std::fs;

use steadyloop::Context;
use steadyloop_kube::{Client, ErrorKind, Kubeconfig};

use crate::https::{Listener, get, token_of};

#[test]
fn the_first_file_wins_and_paths_start_at_the_file_that_names_them() {
    let server = Listener::start("https");
    let first = "\u{feff}# mine\r\ncurrent-context: work\r\nclusters: null\r\n\
        users: [{name: me, user: {tokenFile: token, as: boss, as-groups: [a, b]}}]\r\n";
    let second = format!(
        "current-context: other
clusters: [{{name: main, cluster: {{server: '{}/prefix/', certificate-authority: ../ca.crt}}}}]
users: [{{name: me, user: {{token: overridden}}}}]
contexts: [{{name: work, context: {{cluster: main, user: me, namespace: shop}}}}]",
        server.url
    );
    server.write("a/token", "mine");
    let files = [("empty", ""), ("a/config", first), ("b/config", &second)];
    let kubeconfig = Kubeconfig::read(files.map(|(name, text)| server.write(name, text))).unwrap();
    let client = Client::from_config(kubeconfig.current().unwrap()).unwrap();
    assert_eq!(client.namespace(), "shop");
    get(&client, &Context::background()).unwrap();
    let request = server.take_requests().remove(0);
    assert_eq!(request.uri().path(), "/prefix/api/v1/namespaces/default/pods/web");
    assert_eq!(token_of(&request), "mine");
    assert_eq!(request.headers()["impersonate-user"], "boss");
    assert_eq!(request.headers().get_all("impersonate-group").iter().count(), 2);
}

#[test]
fn a_mistake_names_the_file_and_the_field_and_no_secret() {
    let good = "current-context: x
contexts: [{name: x, context: {cluster: c, user: u}}]
clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]
users: [{name: u, user: {token: secret}}]";
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("broken");
    for (right, wrong, cause) in [
        ("current-context: x", "", "no current-context"),
        ("current-context: x", "current-context: z", r#"there is no context "z""#),
        ("current-context: x", "kind: Pod", r#"its kind is "Pod""#),
        ("user: u}", "user: v}", r#"there is no user "v""#),
        ("users: [", "users: [{name: u}, ", r#"user "u": defined twice"#),
        ("users:", "---\nusers:", "line 5: a second document"),
        ("{token: secret}", "secret", "users[0].user: expected a user"),
        ("{token: secret}", "{token: secret", "line 4"),
        ("token: secret", r#"token: "secret\nmore""#, "line break"),
        (
            "token: secret",
            "token: 12345",
            "users[0].user.token: expected a string; put it in quotes",
        ),
        ("token: secret", "tokenFile: absent", "cannot read"),
        (
            "token: secret",
            "client-certificate-data: secret!",
            "client-certificate-data is not base64",
        ),
        ("token: secret", "client-certificate: a", "needs a client-key"),
        ("token: secret", "auth-provider: {name: oidc}", "use an exec plugin"),
        ("token: secret", "exec: {command: login}", "exec.apiVersion"),
        ("https://", "https://me:secret@", r#"cluster "c": the server's address"#),
        ("server:", "certificate-authority-data: AAAA, server:", r#"cluster "c": "#),
        ("server:", "proxy-url: 'ftp://me:secret@127.0.0.1', server:", r#"cluster "c": "#),
        (good, "secret", "expected a mapping"),
    ] {
        fs::write(&path, good.replace(right, wrong)).unwrap();
        let error = Client::from_kubeconfig(&path).unwrap_err();
        let text = error.to_string();
        assert_eq!(error.kind(), ErrorKind::Config);
        assert!(
            text.contains("broken") && text.contains(cause) && !text.contains("secret"),
            "{text}"
        );
    }
}

#[test]
fn a_stray_dash_and_a_missing_token_file_beside_a_token_are_passed_over() {
    let server = Listener::start("https");
    let config = format!(
        "current-context: x
contexts: [null, {{name: x, context: {{cluster: c, user: u}}}}]
clusters: [{{name: c, cluster: {{server: '{}', certificate-authority: ca.crt}}}}]
users: [{{name: u, user: {{tokenFile: absent, token: 123e4567}}}}]",
        server.url
    );
    let client = Client::from_kubeconfig(server.write("config", &config)).unwrap();
    get(&client, &Context::background()).unwrap();
    assert_eq!(token_of(&server.take_requests()[0]), "123e4567");
}

#[test]
fn a_token_and_a_certificate_may_have_been_saved_by_powershell() {
    let server = Listener::start("https");
    let config = format!(
        "current-context: x
contexts: [{{name: x, context: {{cluster: c, user: u}}}}]
clusters: [{{name: c, cluster: {{server: '{}', certificate-authority: ca.crt}}}}]
users: [{{name: u, user: {{tokenFile: token}}}}]",
        server.url
    );
    let config = server.write("config", &config);
    for path in [&config, &server.write("token", "mine\n"), &config.with_file_name("ca.crt")] {
        let text = format!("\u{feff}{}", fs::read_to_string(path).unwrap().replace('\n', "\r\n"));
        fs::write(path, Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes))).unwrap();
    }
    get(&Client::from_kubeconfig(config).unwrap(), &Context::background()).unwrap();
    assert_eq!(token_of(&server.take_requests()[0]), "mine");
}
