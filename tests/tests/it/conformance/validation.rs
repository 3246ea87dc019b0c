//! What is refused, and which field gets the blame.

use super::session::{Session, job, pod, workload};

super::cases! {
    times_ports_and_schedules_are_spelt_as_go_reads_them,
    a_field_selector_escapes_its_signs,
    unknown_fields_are_dropped_with_a_warning_or_refused,
    a_value_of_the_wrong_type_is_a_bad_request,
    metadata_is_checked,
    a_pod_is_checked,
    little_of_a_pod_can_change,
    a_workload_is_checked,
    every_part_of_a_template_is_checked,
    an_object_that_is_being_deleted_keeps_its_deadline,
    some_fields_never_change,
    a_job_is_checked,
    the_status_of_a_job_tells_a_possible_story,
    a_service_is_checked,
    endpoints_are_checked,
}

/// Each line is a field to blame, then a text in `body`, then what to put in its place.
#[track_caller]
fn refused(s: &Session, plural: &str, body: &str, table: &str) {
    s.create(&format!("{plural}?dryRun=All"), body);
    for line in table.trim().lines() {
        let [field, from, to] = line.split(" | ").map(str::trim).collect::<Vec<_>>()[..] else {
            panic!("{line}")
        };
        s.post(plural, &body.replacen(from, &to.replace("&&", from), 1)).blames(field);
    }
}

fn unknown_fields_are_dropped_with_a_warning_or_refused(s: &Session) {
    let body = pod("a").replace("image:", "colour: red, image:");
    let made = s.create("pods?dryRun=All", &body).has("{spec: {containers: [{colour: null}]}}");
    assert_eq!(made.warnings, [r#"299 - "unknown field "spec.containers[0].colour"""#]);
    assert!(s.create("pods?dryRun=All&fieldValidation=Ignore", &body).warnings.is_empty());
    s.post("pods?fieldValidation=Strict", &body)
        .fails(400, "BadRequest")
        .says("spec.containers[0].colour");
}

fn a_value_of_the_wrong_type_is_a_bad_request(s: &Session) {
    s.post("deployments", &workload("replicas: '3'"))
        .fails(400, "BadRequest")
        .says("spec.replicas");
    s.post("deployments", &workload("replicas: 3000000000")).is(400).says("spec.replicas");
    s.post("configmaps", "{metadata: {name: a}, data: {port: 80}}").is(400).says("data");
    s.post("secrets", "{metadata: {name: a}, data: {k: 'not base64'}}").is(400).says("base64");
    s.post("pods", &pod("a").replace("image:", "resources: {limits: {memory: 1GB}}, image:"))
        .is(400);
}

fn metadata_is_checked(s: &Session) {
    let table = "
        metadata.name | name: a | labels: {}
        metadata.name | name: a | name: Upper_Case
        metadata.labels | name: a | &&, labels: {'a b': c}
        metadata.labels | name: a | &&, labels: {a: 'b c'}
        metadata.annotations | name: a | &&, annotations: {a/b/c: d}
        metadata.finalizers[0] | name: a | &&, finalizers: [bare]
        metadata.ownerReferences.uid | name: a | &&, ownerReferences: [{apiVersion: v1, kind: Pod, name: p}]
        data[a/b] | k: v | a/b: v";
    refused(s, "configmaps", "{metadata: {name: a}, data: {k: v}}", table);
    let huge = format!("{{metadata: {{name: a, annotations: {{a: {}}}}}}}", "x".repeat(300_000));
    s.post("configmaps", &huge).blames("metadata.annotations");
}

fn a_pod_is_checked(s: &Session) {
    let table = "
        spec.containers | containers: | initContainers:
        spec.containers[0].name | name: web | name: Web
        spec.containers[1].name | {name: web | {name: web, image: a}, &&
        spec.containers[0].image | image: | workingDir:
        spec.containers[0].imagePullPolicy | image: | imagePullPolicy: always, &&
        spec.containers[0].ports[0].containerPort | image: | ports: [{containerPort: 70000}], &&
        spec.containers[0].ports[0].name | image: | ports: [{containerPort: 1, name: far-too-long-for-a-port}], &&
        spec.containers[0].ports[0].protocol | image: | ports: [{containerPort: 1, protocol: tcp}], &&
        spec.containers[0].env[0].name | image: | env: [{value: a}], &&
        spec.containers[0].env[0].valueFrom | image: | env: [{name: A, valueFrom: {}}], &&
        spec.containers[0].env[0].valueFrom.secretKeyRef.key | image: | env: [{name: A, valueFrom: {secretKeyRef: {name: a}}}], &&
        spec.containers[0].envFrom | image: | envFrom: [{prefix: A}], &&
        spec.containers[0].envFrom[0].configMapRef.name | image: | envFrom: [{configMapRef: {}}], &&
        spec.containers[0].volumeMounts[0].name | image: | volumeMounts: [{name: a, mountPath: /a}], &&
        spec.containers[0].resources.requests | image: | resources: {requests: {cpu: 2}, limits: {cpu: 1}}, &&
        spec.containers[0].resources.limits[ram] | image: | resources: {limits: {ram: 1}}, &&
        spec.containers[0].livenessProbe | image: | livenessProbe: {}, &&
        spec.restartPolicy | containers: | restartPolicy: Sometimes, &&
        spec.volumes[1].name | containers: | volumes: [{name: a}, {name: a}], &&
        spec.volumes[0].secret.items[0].path | containers: | volumes: [{name: a, secret: {secretName: a, items: [{key: k, path: ../up}]}}], &&
        spec.tolerations[0].operator | containers: | tolerations: [{value: a}], &&";
    refused(s, "pods", &pod("a"), table);
}

fn little_of_a_pod_can_change(s: &Session) {
    s.create("pods", &pod("a"));
    s.put("pods/a", &pod("a").replace("web:1", "web:2")).has("{metadata: {generation: 2}}");
    s.put("pods/a", &pod("a").replace("image:", "args: [a], image:")).blames("spec");
    s.merge("pods/a", "{spec: {activeDeadlineSeconds: 10}}").is(200);
    s.merge("pods/a", "{spec: {activeDeadlineSeconds: 20}}").blames("spec.activeDeadlineSeconds");
}

fn a_workload_is_checked(s: &Session) {
    let table = "
        spec.selector | selector: {matchLabels: {app: web}} | paused: true
        spec.selector | matchLabels: {app: web} | matchLabels: {}
        spec.template.metadata.labels | {app: web} | {app: other}
        spec.replicas | selector: | replicas: -1, &&
        spec.template.spec.restartPolicy | containers: | restartPolicy: Never, &&
        spec.template.spec.containers[0].image | image: | workingDir:
        spec.progressDeadlineSeconds | selector: | minReadySeconds: 600, &&
        spec.strategy.rollingUpdate.maxSurge | selector: | strategy: {rollingUpdate: {maxSurge: lots}}, &&
        spec.strategy.rollingUpdate.maxUnavailable | selector: | strategy: {rollingUpdate: {maxSurge: 0, maxUnavailable: 0%}}, &&";
    refused(s, "deployments", &workload(""), table);
    s.create("replicasets", &workload(""));
    s.merge("replicasets/web/status", "{status: {readyReplicas: 1}}")
        .blames("status.readyReplicas");
}

fn every_part_of_a_template_is_checked(s: &Session) {
    let container = "
        volumeMounts[1].mountPath | volumeMounts: [{name: a, mountPath: /a}, {name: a, mountPath: /a}]
        volumeDevices[0].name | volumeDevices: [{name: a, devicePath: /dev/a}]
        resources.limits | resources: {requests: {a.io/card: 1}}
        resources.limits[a.io/card] | resources: {limits: {a.io/card: 500m}}
        env[0].valueFrom.fieldRef.fieldPath | env: [{name: A, valueFrom: {fieldRef: {fieldPath: spec.color}}}]
        startupProbe.tcpSocket.port | startupProbe: {tcpSocket: {port: '80'}}
        startupProbe.successThreshold | startupProbe: {grpc: {port: 80}, successThreshold: 3}
        lifecycle.preStop | lifecycle: {preStop: {}}
        securityContext.runAsUser | securityContext: {runAsUser: -1}
        securityContext.seccompProfile.localhostProfile | securityContext: {seccompProfile: {type: Localhost}}";
    let pod = "
        initContainers[0].lifecycle | initContainers: [{name: i, image: i, lifecycle: {}}]
        dnsConfig | dnsPolicy: None
        hostAliases[0].ip | hostAliases: [{ip: somewhere}]
        topologySpreadConstraints[0].maxSkew | topologySpreadConstraints: [{topologyKey: a, whenUnsatisfiable: ScheduleAnyway}]
        affinity.nodeAffinity.preferredDuringSchedulingIgnoredDuringExecution[0].weight | affinity: {nodeAffinity: {preferredDuringSchedulingIgnoredDuringExecution: [{weight: 101}]}}
        securityContext.sysctls[0].name | hostNetwork: true, securityContext: {sysctls: [{name: net.a, value: '1'}]}";
    let body = workload("").replace("containers:", "volumes: [{name: a}], containers:");
    for (prefix, before, table) in
        [("containers[0].", "image:", container), ("", "containers:", pod)]
    {
        let lines = table.trim().lines().filter_map(|line| line.trim().split_once(" | "));
        let line =
            |(field, text)| format!("spec.template.spec.{prefix}{field} | {before} | {text}, &&\n");
        refused(s, "deployments", &body, &String::from_iter(lines.map(line)));
    }
}

fn an_object_that_is_being_deleted_keeps_its_deadline(s: &Session) {
    s.create("configmaps", "{metadata: {name: a, finalizers: [a.io/a]}}");
    let later = "{metadata: {deletionTimestamp: '2040-01-01T00:00:00Z'}}";
    s.merge("configmaps/a", later).blames("metadata.deletionTimestamp");
    let deleted = s.delete("configmaps/a", "").is(200);
    let deadline = "/metadata/deletionTimestamp";
    assert_eq!(s.merge("configmaps/a", later).text(deadline), deleted.text(deadline));
    s.merge("configmaps/a", "{metadata: {deletionGracePeriodSeconds: 5}}")
        .blames("metadata.deletionGracePeriodSeconds");
    s.merge("configmaps/a", "{metadata: {finalizers: [a.io/a, a.io/b]}}")
        .blames("metadata.finalizers");
}

fn some_fields_never_change(s: &Session) {
    let selector = "{spec: {selector: {matchExpressions: [{key: app, operator: Exists}]}}}";
    let secret = "{metadata: {name: web}}".to_owned();
    let frozen = "{metadata: {name: web}, immutable: true}".to_owned();
    let claim = "{metadata: {name: web}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1}}}}";
    for (plural, body, patch, field) in [
        ("deployments", workload(""), selector, "spec.selector"),
        ("statefulsets", workload(""), "{spec: {serviceName: other}}", "spec"),
        ("jobs", job(""), "{spec: {template: {spec: {hostname: a}}}}", "spec.template"),
        ("secrets", secret, "{type: other}", "type"),
        ("configmaps", frozen, "{data: {k: v}}", "data"),
        ("persistentvolumeclaims", claim.into(), "{spec: {accessModes: [ReadWriteMany]}}", "spec"),
    ] {
        s.create(plural, &body);
        s.merge(&format!("{plural}/web"), patch).blames(field);
    }
}

fn a_job_is_checked(s: &Session) {
    let table = "
        spec.template.spec.restartPolicy | restartPolicy: Never | hostname: a
        spec.parallelism | template: | parallelism: -1, &&
        spec.completions | template: | completionMode: Indexed, parallelism: 2, &&
        spec.backoffLimitPerIndex | template: | backoffLimitPerIndex: 1, &&
        spec.selector | template: | selector: {matchLabels: {a: b}}, &&";
    refused(s, "jobs", &job(""), table);
    let schedule = "schedule: '*/5 0-6,23 * jan MON'";
    let body = format!("{{metadata: {{name: a}}, spec: {{{schedule}, jobTemplate: {}}}}}", job(""));
    refused(s, "cronjobs", &body, "spec.schedule | 23 | 24\nspec.schedule | jan MON | *");
}

fn the_status_of_a_job_tells_a_possible_story(s: &Session) {
    let status = |fields: &str| s.merge("jobs/web/status", &format!("{{status: {{{fields}}}}}"));
    let (met, complete) =
        ("{type: SuccessCriteriaMet, status: 'True'}", "{type: Complete, status: 'True'}");
    let ended = "completionTime: '2030-01-01T00:01:00Z'";
    s.create("jobs", &job(""));
    status("startTime: '2030-01-01T00:00:00Z', active: 1, failed: 2").is(200);
    status("failed: 1").blames("status.failed");
    status("ready: 2").blames("status.ready");
    status(ended).blames("status.completionTime");
    status("active: 0, conditions: [{type: Failed, status: 'True'}]").blames("status.conditions");
    status(&format!("active: 0, {ended}, conditions: [{complete}]")).blames("status.conditions");
    status(&format!("{ended}, conditions: [{met}, {complete}]")).blames("status.active");
    status(&format!("active: 0, {ended}, conditions: [{met}, {complete}]")).is(200);
    status("conditions: null").blames("status.conditions");
}

fn a_service_is_checked(s: &Session) {
    let table = "
        metadata.name | name: a | name: 1a
        spec.ports | ports: [{port: 80}] | selector: {a: b}
        spec.ports[0].port | 80 | 0
        spec.ports[0].name | {port: 80} | &&, {port: 81}
        spec.ports[0].nodePort | port: 80 | &&, nodePort: 30001
        spec.ports[0].nodePort | ports: [{ | type: NodePort, &&nodePort: 80,
        spec.clusterIPs | ports: | clusterIP: 192.0.2.1, &&
        spec.type | ports: | type: Nodeport, &&";
    refused(s, "services", "{metadata: {name: a}, spec: {ports: [{port: 80}]}}", table);
}

fn endpoints_are_checked(s: &Session) {
    let table = "
        subsets[0].addresses[0].ip | 192.0.2.1 | 127.0.0.1
        subsets[0].addresses[0].ip | 192.0.2.1 | somewhere
        subsets[0].addresses[0].nodeName | ip: | nodeName: '', &&
        subsets[0] | addresses: [{ip: 192.0.2.1}] | ports: [{port: 80}]";
    refused(
        s,
        "endpoints",
        "{metadata: {name: a}, subsets: [{addresses: [{ip: 192.0.2.1}]}]}",
        table,
    );
    let slice = "{metadata: {name: a}, addressType: IPv4, endpoints: [{addresses: [192.0.2.1]}]}";
    let table = "
        endpoints[0].addresses[0] | 192.0.2.1 | 127.0.0.1
        addressType | addressType: IPv4 | ports: []";
    refused(s, "endpointslices", slice, table);
}

fn times_ports_and_schedules_are_spelt_as_go_reads_them(s: &Session) {
    let event = |time: &str| {
        let about = "metadata: {name: a}, involvedObject: {namespace: $NS}";
        s.post("events", &format!("{{{about}, lastTimestamp: '{time}'}}"))
    };
    for time in ["2026-01-02 15:04:05Z", "20260102T150405+0100", "2026-01-02T15:04:60Z"] {
        event(time).is(400);
    }
    event("2026-01-02T15:04:05.5+01:00").has("{lastTimestamp: '2026-01-02T14:04:05Z'}");
    s.post("services", "{metadata: {name: a}, spec: {ports: [{port: 1, targetPort: 3000000000}]}}")
        .is(400);
    s.create("resourcequotas", "{metadata: {name: a}, spec: {hard: {cpu: null}}}")
        .has("{spec: {hard: {cpu: '0'}}}");
    let pod = "{spec: {restartPolicy: Never, containers: [{name: a, image: a}]}}";
    for schedule in ["0 5-2 * * *", "@every soon"] {
        let spec = format!("schedule: '{schedule}', jobTemplate: {{spec: {{template: {pod}}}}}");
        s.post("cronjobs", &format!("{{metadata: {{name: a}}, spec: {{{spec}}}}}"))
            .blames("spec.schedule");
    }
}

fn a_field_selector_escapes_its_signs(s: &Session) {
    for (test, code) in [("=a%5C=b", 200), ("=a=b", 400), ("=a%5Cb", 400), ("!==a", 400)] {
        s.get(&format!("secrets?limit=-1&fieldSelector=metadata.name{test}")).is(code);
    }
}
