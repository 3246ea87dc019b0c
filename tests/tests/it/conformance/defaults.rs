//! Defaults and canonical forms. Most of them are checked by comparing whole answers.

use super::session::{POD_SPEC, Session, job, workload};

super::cases! {
    a_pod_gets_its_defaults,
    zeroes_are_dropped_unless_they_mean_something,
    quantities_are_kept_in_one_form,
    times_are_kept_in_utc,
    workloads_get_their_defaults,
    a_job_selects_its_pods_by_its_uid,
    a_secret_takes_plain_strings,
    other_kinds_get_their_defaults,
}

fn a_pod_gets_its_defaults(s: &Session) {
    s.create(
        "pods",
        "{metadata: {name: a}, spec: {
          serviceAccountName: robot, hostNetwork: true,
          initContainers: [{name: init, image: 'example.com:5000/init'}],
          containers: [{
            name: web, image: 'web:1', ports: [{containerPort: 80}],
            resources: {limits: {cpu: 0.5, memory: 1024Mi}},
            env: [{name: A, valueFrom: {fieldRef: {fieldPath: metadata.name}}},
                  {name: B, valueFrom: {resourceFieldRef: {resource: limits.cpu}}},
                  {name: C, valueFrom: {secretKeyRef: {name: s, key: k}}}],
            readinessProbe: {httpGet: {port: 80}}, livenessProbe: {grpc: {port: 80}},
            lifecycle: {preStop: {httpGet: {port: 80}}}}],
          volumes: [{name: a}, {name: b, configMap: {name: b}}, {name: c, hostPath: {path: /c}},
                    {name: d, projected: {sources: [{serviceAccountToken: {path: t}}]}}]}}",
    )
    .has(
        "{spec: {restartPolicy: Always, initContainers: [{imagePullPolicy: Always}], containers: [{
            imagePullPolicy: IfNotPresent, ports: [{protocol: TCP, hostPort: 80}],
            resources: {requests: {cpu: 500m, memory: 1Gi}}, readinessProbe: {periodSeconds: 10}}]},
          status: {phase: Pending, qosClass: Burstable}}",
    );
}

fn zeroes_are_dropped_unless_they_mean_something(s: &Session) {
    s.create("replicasets", &workload("replicas: 0, minReadySeconds: 0"))
        .has("{spec: {replicas: 0, minReadySeconds: null}}");
    s.merge("replicasets/web/status", "{status: {replicas: 0, readyReplicas: 0, conditions: []}}")
        .has("{status: {replicas: 0, readyReplicas: null, conditions: null}}");
    s.create("jobs", &job("backoffLimit: 0"));
    s.merge("jobs/web/status", "{status: {active: 0, ready: 0, completedIndexes: ''}}")
        .has("{spec: {backoffLimit: 0}, status: {active: null, ready: 0, completedIndexes: null}}");
    s.create(
        "leases",
        "{metadata: {name: a, labels: {}}, spec: {holderIdentity: '', leaseTransitions: 0}}",
    )
    .has("{metadata: {labels: null}, spec: {holderIdentity: '', leaseTransitions: 0}}");
}

fn quantities_are_kept_in_one_form(s: &Session) {
    let texts = "0.5 1000m 1.5Gi 1024Mi 0.5Ki 1000 1024 1e3 12e-1 1.50M 0.001 100000m 1025Ki 1.1Ki 7Ei .5 0Gi";
    let each = texts.split(' ').enumerate().map(|(index, text)| format!("r{index}: '{text}'"));
    let capacity = each.collect::<Vec<_>>().join(", ");
    s.create(
        "nodes",
        &format!("{{metadata: {{name: $NS}}, status: {{capacity: {{{capacity}}}}}}}"),
    )
    .has("{status: {capacity: {r0: 500m, r1: '1', r2: 1536Mi}}}");
}

fn times_are_kept_in_utc(s: &Session) {
    s.create(
        "leases",
        "{metadata: {name: a}, spec: {renewTime: '2030-01-01T02:00:00.500000+02:00'}}",
    )
    .has("{spec: {renewTime: '2030-01-01T00:00:00.500000Z'}}");
}

fn workloads_get_their_defaults(s: &Session) {
    s.create("deployments", &workload(""))
        .has("{spec: {strategy: {rollingUpdate: {maxSurge: 25%}}}}");
    s.create("daemonsets", &workload("")).has("{spec: {updateStrategy: {type: RollingUpdate}}}");
    s.merge("daemonsets/web", "{spec: {template: {metadata: {labels: {a: b}}}}}").is(200);
    let claim = "{metadata: {name: data}, spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}}}";
    let set = workload(&format!("volumeClaimTemplates: [{claim}]"));
    s.create(
        "statefulsets",
        &set.replace("image:", "volumeMounts: [{name: data, mountPath: /d}], image:"),
    )
    .has("{spec: {podManagementPolicy: OrderedReady}}");
    let template = format!("{{metadata: {{labels: {{app: web}}}}, spec: {POD_SPEC}}}");
    s.create(
        "replicationcontrollers",
        &format!("{{metadata: {{name: a}}, spec: {{template: {template}}}}}"),
    )
    .has("{metadata: {labels: {app: web}}, spec: {replicas: 1, selector: {app: web}}}");
}

fn a_job_selects_its_pods_by_its_uid(s: &Session) {
    let made = s.create("jobs", &job("")).has("{spec: {completions: 1, backoffLimit: 6}}");
    let label = "batch.kubernetes.io~1controller-uid";
    for labels in ["/spec/selector/matchLabels", "/spec/template/metadata/labels"] {
        assert_eq!(made.text(&format!("{labels}/{label}")), made.text("/metadata/uid"));
    }
    let body = format!(
        "{{metadata: {{name: a}}, spec: {{schedule: '@daily', jobTemplate: {}}}}}",
        job("")
    );
    s.create("cronjobs", &body).has("{spec: {concurrencyPolicy: Allow, suspend: false}}");
}

fn a_secret_takes_plain_strings(s: &Session) {
    s.create("secrets", "{metadata: {name: a}, data: {a: eA==, b: eA==}, stringData: {a: hi}}")
        .has("{type: Opaque, data: {a: aGk=, b: eA==}, stringData: null}");
}

fn other_kinds_get_their_defaults(s: &Session) {
    let size = "accessModes: [ReadWriteOnce], resources: {requests: {storage: 1Gi}}";
    let volume = "accessModes: [ReadWriteOnce], capacity: {storage: 1Gi}, hostPath: {path: /a}";
    for (plural, fields, expected) in [
        ("persistentvolumeclaims", &*format!("spec: {{{size}}}"), "{status: {phase: Pending}}"),
        ("persistentvolumes", &format!("spec: {{{volume}}}"), "{spec: {volumeMode: Filesystem}}"),
        ("storageclasses", "provisioner: a.io/a", "{reclaimPolicy: Delete}"),
        ("csidrivers", "spec: {}", "{spec: {attachRequired: true}}"),
        (
            "volumeattachments",
            "spec: {attacher: a.io, nodeName: one, source: {persistentVolumeName: a}}",
            "{status: {attached: false}}",
        ),
        (
            "endpointslices",
            "addressType: IPv4, ports: [{port: 80}], endpoints: [{addresses: [192.0.2.1]}]",
            "{ports: [{name: '', protocol: TCP}]}",
        ),
        (
            "networkpolicies",
            "spec: {egress: [{ports: [{port: 53}]}]}",
            "{spec: {policyTypes: [Ingress, Egress]}}",
        ),
        (
            "rolebindings",
            "roleRef: {kind: Role, name: a}, subjects: [{kind: User, name: u}]",
            "{roleRef: {apiGroup: rbac.authorization.k8s.io}}",
        ),
        ("controllerrevisions", "data: {any: [thing]}", "{revision: 0}"),
    ] {
        s.create(plural, &format!("{{metadata: {{name: $NS}}, {fields}}}")).has(expected);
    }
}
