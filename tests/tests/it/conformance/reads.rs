//! Lists, watches, views and discovery.

use serde_json::{Value, json};

use super::session::{Session, job, pod, workload};

super::cases! {
    a_list_is_sorted_and_keeps_to_its_namespace,
    label_selectors_choose,
    field_selectors_choose_by_the_fields_of_their_kind,
    pages_show_the_moment_of_the_first,
    a_list_can_be_of_an_exact_version_but_not_of_a_future_one,
    a_watch_replays_from_its_version_and_goes_on,
    a_watch_from_version_zero_begins_with_what_exists,
    entering_and_leaving_a_selector_are_an_addition_and_a_deletion,
    metadata_can_be_read_alone,
    tables_have_the_columns_of_kubectl,
    an_empty_table_has_its_headings,
    discovery_lists_every_kind_that_is_stored,
}

const TABLE: &str = "application/json;as=Table;v=v1;g=meta.k8s.io";

/// Creates ConfigMaps, each labelled with its name, and gives the last one's version.
fn config_maps(s: &Session, names: &str) -> u64 {
    let body = |name| format!("{{metadata: {{name: {name}, labels: {{name: {name}}}}}}}");
    names.split(' ').map(|name| s.create("configmaps", &body(name)).version()).max().unwrap()
}

fn names(s: &Session, path: &str) -> String {
    s.get(path).is(200).names()
}

fn a_list_is_sorted_and_keeps_to_its_namespace(s: &Session) {
    let version = config_maps(s, "b a c");
    s.create("namespaces", "{metadata: {name: $NS-more}}");
    s.create("/api/v1/namespaces/$NS-more/configmaps", "{metadata: {name: d}}");
    let list = s.get("configmaps").has("{kind: ConfigMapList}");
    assert!(list.names() == "a b c" && list.version() >= version);
    assert_eq!(names(s, "/api/v1/configmaps?fieldSelector=metadata.namespace%3D$NS-more"), "d");
    assert_eq!(names(s, "/api/v1/namespaces/absent/configmaps"), "");
}

fn label_selectors_choose(s: &Session) {
    config_maps(s, "a b c");
    s.create("configmaps", "{metadata: {name: bare}}");
    for (selector, expected) in [
        ("name%3Da", "a"),
        ("name!%3Da", "b bare c"),
        ("name+in+(a,c)", "a c"),
        ("name+notin+(a,c),name", "b"),
        ("!name", "bare"),
    ] {
        assert_eq!(names(s, &format!("configmaps?labelSelector={selector}")), expected);
    }
    s.get("configmaps?labelSelector=a+b").fails(400, "BadRequest");
}

fn field_selectors_choose_by_the_fields_of_their_kind(s: &Session) {
    s.create("pods", &pod("a"));
    s.create("pods", &pod("b").replace("spec: {", "spec: {nodeName: one, "));
    for (selector, expected) in [
        ("metadata.name%3D%3Db", "b"),
        ("spec.nodeName%3D", "a"),
        ("spec.nodeName!%3D,status.phase%3DPending", "b"),
        ("spec.hostNetwork%3Dfalse", "a b"),
    ] {
        assert_eq!(names(s, &format!("pods?fieldSelector={selector}")), expected);
    }
    s.get("configmaps?fieldSelector=spec.nodeName%3Done").is(400).says("spec.nodeName");
}

fn pages_show_the_moment_of_the_first(s: &Session) {
    config_maps(s, "a b c e");
    let first = s.get("configmaps?limit=2");
    config_maps(s, "d");
    s.delete("configmaps/c", "").is(200);
    s.merge("configmaps/e", "{data: {k: v}}").is(200);
    let rest = s.get(&format!("configmaps?limit=2&continue={}", first.text("/metadata/continue")));
    assert_eq!([first.names(), rest.names()], ["a b", "c e"]);
    assert_eq!(rest.version(), first.version());
    rest.has("{metadata: {continue: null}, items: [{data: null}, {data: null}]}");
    s.get("configmaps?limit=2&continue=nonsense").fails(400, "BadRequest");
}

fn a_list_can_be_of_an_exact_version_but_not_of_a_future_one(s: &Session) {
    let version = config_maps(s, "a");
    config_maps(s, "b");
    let exact = format!("configmaps?resourceVersion={version}&resourceVersionMatch=Exact");
    assert_eq!(names(s, &exact), "a");
    let future = s.get("configmaps?resourceVersion=999999999").fails(504, "Timeout");
    assert_eq!(future.text("/details/causes/0/reason"), "ResourceVersionTooLarge");
}

fn a_watch_replays_from_its_version_and_goes_on(s: &Session) {
    let version = config_maps(s, "a");
    config_maps(s, "b");
    let mut watch = s.watch(&format!("configmaps?resourceVersion={version}"));
    let changed = s.merge("configmaps/a", "{data: {k: v}}");
    s.delete("configmaps/a", "").is(200);
    watch.expect("ADDED", "b");
    assert_eq!(watch.expect("MODIFIED", "a"), changed.body);
    let deleted = watch.expect("DELETED", "a");
    assert_eq!(deleted["data"], changed.body["data"]);
    assert_ne!(deleted["metadata"]["resourceVersion"], changed.body["metadata"]["resourceVersion"]);
}

fn a_watch_from_version_zero_begins_with_what_exists(s: &Session) {
    config_maps(s, "a");
    let mut watch = s.watch("configmaps?resourceVersion=0");
    watch.expect("ADDED", "a");
    config_maps(s, "b");
    watch.expect("ADDED", "b");
}

fn entering_and_leaving_a_selector_are_an_addition_and_a_deletion(s: &Session) {
    let version = config_maps(s, "a");
    let mut watch = s.watch(&format!("configmaps?labelSelector=chosen&resourceVersion={version}"));
    s.merge("configmaps/a", "{metadata: {labels: {chosen: it}}}").is(200);
    let left = s.merge("configmaps/a", "{metadata: {labels: {chosen: null}}}");
    watch.expect("ADDED", "a");
    let last = watch.expect("DELETED", "a");
    assert_eq!(last["metadata"]["labels"]["chosen"], "it");
    assert_eq!(last["metadata"]["resourceVersion"], left.version().to_string());
}

fn metadata_can_be_read_alone(s: &Session) {
    let view = |kind| format!("application/json;as={kind};g=meta.k8s.io;v=v1");
    s.create("configmaps", "{metadata: {name: a}, data: {k: v}}");
    s.request("GET", "configmaps/a", &view("PartialObjectMetadata"), "")
        .has("{kind: PartialObjectMetadata, metadata: {name: a}, data: null}");
    s.request("GET", "configmaps", &view("PartialObjectMetadataList"), "")
        .has("{kind: PartialObjectMetadataList, items: [{metadata: {name: a}, data: null}]}");
    s.request("GET", "configmaps", "text/csv", "").fails(406, "NotAcceptable");
}

/// A table's only row, as the names and texts of the columns that `kubectl get` shows.
pub(super) fn row(s: &Session, path: &str) -> String {
    let table = s.unrecorded("GET", path, TABLE, "").body;
    let columns = table["columnDefinitions"].as_array().unwrap_or_else(|| panic!("{table}"));
    let shown = columns.iter().zip(table["rows"][0]["cells"].as_array().unwrap());
    let cells = shown.filter(|(column, _)| column["priority"] == 0).map(|(column, cell)| {
        let name = column["name"].as_str().unwrap();
        let text = cell.as_str().map_or_else(|| cell.to_string(), String::from);
        if name == "Age" { name.to_owned() } else { format!("{name}={text}") }
    });
    assert_eq!(table["rows"][0]["object"]["kind"], "PartialObjectMetadata");
    cells.collect::<Vec<_>>().join(" ")
}

fn tables_have_the_columns_of_kubectl(s: &Session) {
    let service = "{metadata: {name: web}, spec: {clusterIP: None, ports: [{port: 80}]}}";
    let endpoints =
        "{metadata: {name: web}, subsets: [{addresses: [{ip: 192.0.2.1}], ports: [{port: 80}]}]}";
    for (plural, body, expected) in [
        ("pods", pod("web"), "Ready=0/1 Status=Pending Restarts=0 Age"),
        ("deployments", workload("replicas: 2"), "Ready=0/2 Up-to-date=0 Available=0 Age"),
        ("replicasets", workload(""), "Desired=1 Current=0 Ready=0 Age"),
        ("statefulsets", workload(""), "Ready=0/1 Age"),
        (
            "daemonsets",
            workload(""),
            "Desired=0 Current=0 Ready=0 Up-to-date=0 Available=0 Node Selector=<none> Age",
        ),
        ("jobs", job("parallelism: 2"), "Status=Running Completions=0/1 of 2 Duration= Age"),
        (
            "services",
            service.into(),
            "Type=ClusterIP Cluster-IP=None External-IP=<none> Port(s)=80/TCP Age",
        ),
        ("endpoints", endpoints.into(), "Endpoints=192.0.2.1:80 Age"),
        ("secrets", "{metadata: {name: web}, stringData: {a: b}}".into(), "Type=Opaque Data=1 Age"),
    ] {
        s.create(plural, &body);
        assert_eq!(row(s, plural), format!("Name=web {expected}"));
    }
    let waiting = "{name: web, restartCount: 2, state: {waiting: {reason: CrashLoopBackOff}}}";
    s.merge("pods/web/status", &format!("{{status: {{containerStatuses: [{waiting}]}}}}")).is(200);
    assert_eq!(row(s, "pods/web"), "Name=web Ready=0/1 Status=CrashLoopBackOff Restarts=2 Age");
}

fn an_empty_table_has_its_headings(s: &Session) {
    let plurals = "configmaps controllerrevisions cronjobs customresourcedefinitions endpointslices events \
        horizontalpodautoscalers ingresses leases limitranges namespaces networkpolicies nodes \
        persistentvolumeclaims persistentvolumes poddisruptionbudgets priorityclasses \
        replicationcontrollers resourcequotas rolebindings roles serviceaccounts storageclasses \
        volumeattachments";
    for plural in plurals.split(' ') {
        let table = s
            .unrecorded("GET", &format!("{plural}?labelSelector=absent"), TABLE, "")
            .has("{kind: Table}")
            .body;
        let columns = table["columnDefinitions"].as_array().unwrap().iter();
        s.note(
            plural,
            columns.filter(|it| it["priority"] == 0).map(|it| it["name"].clone()).collect(),
        );
    }
}

fn discovery_lists_every_kind_that_is_stored(s: &Session) {
    let get = |path: &str| s.unrecorded("GET", path, "application/json", "").is(200).body;
    assert_eq!(get("/api")["versions"], json!(["v1"]));
    assert_eq!(get("/apis/autoscaling")["preferredVersion"]["version"], "v2");
    let groups = get("/apis")["groups"].take();
    let versions =
        groups.as_array().unwrap().iter().flat_map(|it| it["versions"].as_array().unwrap());
    let paths = versions.map(|each| format!("/apis/{}", each["groupVersion"].as_str().unwrap()));
    let mut stored = Vec::new();
    for path in paths.chain(["/api/v1".into()]).filter(|path| !path.contains("example.com")) {
        let resources = get(&path)["resources"].take();
        let watchable = |it: &&Value| it["verbs"].as_array().unwrap().contains(&"watch".into());
        for resource in resources.as_array().unwrap().iter().filter(watchable) {
            let traits = ["name", "singularName", "kind", "namespaced", "shortNames", "categories"];
            stored.push(format!("{path} {}", json!(traits.map(|name| &resource[name]))));
        }
    }
    stored.sort();
    assert!(stored.contains(&r#"/api/v1 ["pods","pod","Pod",true,["po"],["all"]]"#.to_owned()));
    s.note("the stored kinds", stored.into());
    s.unrecorded("GET", "/apis/extensions/v1beta1/deployments", "application/json", "").is(404);
}
