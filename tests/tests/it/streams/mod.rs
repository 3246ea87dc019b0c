//! `exec`, `attach` and port forwarding. One scenario runs on scripts and on the kubelet's own code.

mod broken;
mod kubelet;
mod scripted;

use std::io::{Read, Write};
use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use serde_json::{Value, json};
use steadyloop::Context;
use steadyloop_kube::streams::{Attach, Event, Exec};
use steadyloop_kube::{Api, ErrorKind, ObjectKey};

fn key(name: &str) -> ObjectKey {
    ObjectKey::new("default", name)
}

fn pod(name: &str) -> Value {
    let containers = ["main", "side"].map(|name| json!({ "name": name, "image": "db" }));
    json!({ "apiVersion": "v1", "kind": "Pod", "metadata": { "name": name }, "spec": { "containers": containers } })
}

/// A pod that is given no node.
fn waiting_pod() -> Value {
    let mut pod = pod("waiting");
    pod["spec"]["schedulingGates"] = json!([{ "name": "never" }]);
    pod
}

fn in_main(command: &str) -> Exec {
    Exec::new(command.split(' ')).container("main")
}

/// What needs no end of an input, which older servers lack. The commands are those of tests/go/kubelet.
fn commands_and_ports(pods: &Api<Pod>, cx: &Context) {
    let run = |exec: Exec| pods.exec(cx, &key("db"), &exec)?.output();
    let words = ["echo", "a b", "", "&x=%2F+é;\n"];
    assert_eq!(
        run(Exec::new(words).container("side")).unwrap().success().unwrap(),
        "side: a b||&x=%2F+é;\n"
    );

    let failed = run(in_main("exit 3")).unwrap();
    assert_eq!(
        (failed.code, &*failed.stdout, &*failed.stderr),
        (3, &b""[..], &b"it went wrong"[..])
    );
    assert_eq!(
        failed.success().unwrap_err().message(),
        r#"the command exited with 3: "it went wrong""#
    );
    let events: Result<Vec<_>, _> =
        pods.exec(cx, &key("db"), &in_main("exit 3")).unwrap().collect();
    assert_eq!(events.unwrap(), [Event::Stderr(b"it went wrong".into()), Event::Exit(3)]);

    let refusals = [
        ("db", in_main("nothing"), ErrorKind::Server, "nothing: executable file not found"),
        ("gone", in_main("echo"), ErrorKind::NotFound, r#"pods "gone" not found"#),
        ("waiting", in_main("echo"), ErrorKind::Invalid, "does not have a host assigned"),
        ("db", Exec::new(["echo"]), ErrorKind::Invalid, "a container name must be specified"),
        (
            "db",
            in_main("echo").container("other"),
            ErrorKind::Invalid,
            "container other is not valid",
        ),
        ("db", Exec::new([""; 0]), ErrorKind::Invalid, "the command is empty"),
    ];
    for (name, exec, kind, words) in refusals {
        let error =
            pods.exec(cx, &key(name), &exec).and_then(|session| session.output()).unwrap_err();
        let (text, start) = (error.to_string(), format!("create pods/exec default/{name}"));
        assert!(error.kind() == kind && text.contains(words) && text.contains(&start), "{error:?}");
    }

    let limited = cx.with_timeout(Duration::from_millis(300));
    let overrun =
        pods.exec(&limited, &key("db"), &in_main("hang")).and_then(|session| session.output());
    assert_eq!(overrun.unwrap_err().kind(), ErrorKind::Stopped);

    let connect = |port: u16| pods.port_forward(cx, &key("db"), port).unwrap();
    let (mut echo, mut reply) = (connect(7), [0; 4]);
    for request in [b"ping", b"pong"] {
        echo.write_all(request).unwrap();
        echo.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, request);
    }
    assert_eq!(std::io::read_to_string(connect(13)).unwrap(), "noon");
    let mut closed = connect(9);
    for _ in 0..2 {
        assert!(closed.read(&mut reply).unwrap_err().to_string().contains("connection refused"));
    }
}

fn input(pods: &Api<Pod>, cx: &Context) {
    let start = |exec: Exec| pods.exec(cx, &key("db"), &exec).unwrap();
    // More than every buffer on the way holds, so it must be read while it is written.
    let large: Vec<u8> = (0..=250).collect::<Vec<u8>>().repeat(100_000);
    assert!(start(in_main("cat").stdin()).output_with(&large).unwrap().stdout == large);
    assert_eq!(start(in_main("cat").stdin()).output().unwrap().success().unwrap(), "");
    assert_eq!(start(in_main("echo")).output_with(b"lost").unwrap_err().kind(), ErrorKind::Invalid);

    let mut attached =
        pods.attach(cx, &key("db"), &Attach::new().container("side").stdin()).unwrap();
    let mut input = attached.input().unwrap();
    input.write_all(b"hello").unwrap();
    input.close().unwrap();
    assert_eq!(attached.output().unwrap().success().unwrap(), "side: hello");
}
