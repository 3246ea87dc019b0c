//! How manifests are read and refused.

use std::fs;

use tempfile::TempDir;

use crate::command::{Ran, WIDGET_DEFINITION, run, steadyloop, web};

const UP: &str = "up --nodes 0 --controllers= --until-converged --timeout 3m -o json -f";

fn up(stdin: impl AsRef<[u8]>) -> Ran {
    run(steadyloop(UP).arg("-"), stdin)
}

fn config_map(name: &str) -> String {
    format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n")
}

#[test]
fn folders_lists_json_and_standard_input_are_read_together() {
    let folder = TempDir::new().unwrap();
    let write = |name: &str, text: &str| fs::write(folder.path().join(name), text).unwrap();
    fs::create_dir(folder.path().join("inner")).unwrap();
    write("inner/deep.yaml", &config_map("deep"));
    write("windows.YML", &format!("\u{feff}---\n---\n{}", config_map("a")).replace('\n', "\r\n"));
    let list = r#"{"apiVersion":"v1","kind":"ConfigMapList","items":[
        {"metadata":{"name":"b","resourceVersion":"7","uid":"exported","managedFields":[{}]}},
        {"metadata":{"generateName":"c-"}}]}"#;
    write("list.json", list);
    write("comments.yaml", "# nothing yet\n");
    write("README.md", "not: [yaml");
    write(".#lock.yaml", "not: [yaml");
    for (flags, count) in [(&["-"][..], 4), (&["-", "-R"], 5)] {
        let ran = run(steadyloop(UP).arg(folder.path()).args(flags), config_map("d")).exits(0);
        assert_eq!(ran.objects("ConfigMap").len(), count);
    }
}

#[test]
fn namespaces_and_definitions_may_come_after_what_needs_them() {
    let widget = "apiVersion: example.com/v1\nkind: Widget\nmetadata: {name: a, namespace: shop}\n";
    let namespace = "apiVersion: v1\nkind: Namespace\nmetadata: {name: shop}\n";
    let ran = up([widget, WIDGET_DEFINITION, namespace].join("---\n")).exits(0);
    assert_eq!(ran.objects("Widget").len(), 1);
    up(widget).exits(2).says("add its CustomResourceDefinition");
    up([widget, WIDGET_DEFINITION].join("---\n")).exits(2).says("add a Namespace");
}

#[test]
fn every_refusal_is_told_with_its_place_object_and_field() {
    let ran = (up(web(1, "").replace("replicas: 1", "replicas: one").replace("80", "70000")))
        .exits(2)
        .says("error: standard input:1: ReplicaSet web: spec.replicas: ")
        .says("error: standard input:11: Service web: spec.ports[0].port: ");
    assert_eq!(ran.stdout, "");
}

#[test]
fn what_is_no_manifest_is_refused_with_the_cause() {
    for (text, words) in [
        ("", "standard input: there are no objects"),
        ("a: 1\nb: c: d\n", "standard input:2: "),
        ("just words", "expected an object"),
        ("apiVersion: v1\n", "kind is missing"),
        ("{apiVersion: v1, kind: List, items: [{kind: Pod}]}", ":1 items[0]: Pod: apiVersion is"),
        ("{apiVersion: v1, kind: Pod, metadata: 3}", "metadata.name is missing"),
        (&config_map("7"), "put it in quotes"),
        (&config_map("\"a?b/\\e[2J\""), "ConfigMap a?b/ [2J: "),
        (&config_map("\"a\\nb\""), "standard input:1: ConfigMap a b: "),
        (&(config_map("a") + &config_map("b")), "put a line of --- between them"),
        ("{apiVersion: v1, kind: list, items: []}", "its kind must end in List"),
        (&config_map("a").replace("ConfigMap", "configmap"), "is spelt ConfigMap"),
        (&web(1, "").replace("apps/v1", "extensions/v1beta1"), "use apps/v1"),
    ] {
        up(text).exits(2).says(words);
    }
    run(steadyloop(UP).arg("no-such.yaml"), "").exits(2).says("error: no-such.yaml: ");
}

#[test]
fn unknown_fields_and_repeated_objects_are_warnings() {
    (up(config_map("a") + "dat: {}\n---\n" + &config_map("a")).exits(0))
        .says("warning: standard input:1: ConfigMap a: unknown field \"dat\"")
        .says("warning: standard input:6: ConfigMap a: replaces the one at standard input:1");
}

#[test]
fn a_repeated_key_is_told_whether_or_not_the_rest_is_sound() {
    (up(config_map("a") + "data: {a: x}\ndata: {b: x}\n").exits(0))
        .says("warning: standard input:1: \"data\" is given twice");
    up(config_map("a") + "data: {a: x}\ndata: 1\n").exits(2).says("\"data\" is given twice");
}

#[test]
fn oversized_deep_and_expanding_input_is_refused() {
    up(vec![b'#'; (64 << 20) + 1]).exits(2).says("larger than 64 MiB");
    up(format!("{}data: {}", config_map("a"), "[".repeat(100_000))).exits(2).says("input:4: ");
    let mut laughs = format!("a0: &a0 {}\n", "x".repeat(10_000));
    for level in 1..20 {
        laughs += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
    }
    up(config_map("a") + &laughs).exits(2).says("error: standard input");
}
