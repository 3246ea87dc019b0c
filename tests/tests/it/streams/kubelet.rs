//! The client, through a real API server, to the kubelet's own streaming handlers.

use std::io::{self, Read, Write};
use std::path::Path;
use std::process::Command;
use std::thread;

use k8s_openapi::api::core::v1::{Node, Pod};
use serde_json::{from_value, json};
use steadyloop::Context;
use steadyloop_kube::streams::Event;
use steadyloop_kube::{Api, ErrorKind};
use steadyloop_tests::{ControlPlane, Program, eventually};

use super::{commands_and_ports, in_main, input, key, pod, waiting_pod};

fn start(flags: &[&str]) -> (Api<Pod>, (Program, ControlPlane)) {
    let plane = ControlPlane::start_with(flags);
    let program = plane.folder().join("kubelet");
    let mut go = Command::new("go");
    go.current_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("go")).args(["build", "-o"]);
    assert!(go.arg(&program).arg("./kubelet").status().unwrap().success());
    let kubelet = Program::spawn(&mut Command::new(program), &plane.folder().join("kubelet.log"));
    let port: u16 = eventually("it listens", || {
        kubelet.output().split_once("listening on 127.0.0.1:")?.1.split_once('\n')?.0.parse().ok()
    });

    let (client, cx) = (plane.client(), &Context::background());
    let status = json!({
        "addresses": [{ "type": "InternalIP", "address": "127.0.0.1" }],
        "daemonEndpoints": { "kubeletEndpoint": { "Port": port } },
    });
    let node: Node =
        from_value(json!({ "metadata": { "name": "node" }, "status": status })).unwrap();
    client.api().create(cx, &node).unwrap();
    let mut placed = pod("db");
    placed["spec"]["nodeName"] = "node".into();
    for pod in [placed, waiting_pod()] {
        client.api::<Pod>().create(cx, &from_value(pod).unwrap()).unwrap();
    }
    (client.api(), (kubelet, plane))
}

#[test]
#[ignore = "needs Go, etcd and kube-apiserver"]
fn streams_work_with_the_kubelets_own_handlers() {
    let ((pods, (kubelet, _plane)), cx) = (start(&[]), &Context::background());
    commands_and_ports(&pods, cx);
    input(&pods, cx);
    let start = |cx: &Context, exec| pods.exec(cx, &key("db"), &exec).unwrap();

    let too_much = start(cx, in_main("zeroes 65")).output().unwrap_err();
    assert!(too_much.message().contains("use `pipe`"), "{too_much}");
    assert_eq!(
        start(cx, in_main("zeroes 65")).pipe(io::empty(), io::sink(), io::sink()).unwrap(),
        0
    );

    let mut terminal = start(cx, in_main("size").stdin().tty());
    terminal.input().unwrap().resize(80, 24).unwrap();
    assert_eq!(terminal.output().unwrap().success().unwrap(), "80x24");

    let (large, echo) = (vec![7; 20 << 20], &pods.port_forward(cx, &key("db"), 7).unwrap());
    thread::scope(|scope| {
        scope.spawn(|| { echo }.write_all(&large).unwrap());
        let mut echoed = vec![0; large.len()];
        { echo }.read_exact(&mut echoed).unwrap();
        assert!(echoed == large);
        let waiting = scope.spawn(|| { echo }.read(&mut [0]));
        echo.shutdown();
        assert!(waiting.join().unwrap().is_err());
    });

    let (trigger, stoppable) = cx.child();
    let [mut stopped, mut cut_off] = [&stoppable, cx].map(|cx| start(cx, in_main("hang")));
    for session in [&mut stopped, &mut cut_off] {
        assert_eq!(session.next().unwrap().unwrap(), Event::Stdout(b"hanging".into()));
    }
    thread::scope(|scope| {
        let waiting = scope.spawn(|| stopped.output());
        trigger.stop();
        assert_eq!(waiting.join().unwrap().unwrap_err().kind(), ErrorKind::Stopped);
    });
    drop(kubelet);
    assert_eq!(cut_off.output().unwrap_err().kind(), ErrorKind::Connection);
}

#[test]
#[ignore = "needs Go, etcd and kube-apiserver"]
fn a_server_that_cannot_end_an_input_says_so_and_does_the_rest() {
    let (pods, _programs) = start(&["--feature-gates=TranslateStreamCloseWebsocketRequests=false"]);
    let cx = &Context::background();
    commands_and_ports(&pods, cx);
    let refused = pods.exec(cx, &key("db"), &in_main("cat").stdin()).unwrap().output_with(b"text");
    assert!(refused.unwrap_err().message().contains("cannot end a command's input"));
}
