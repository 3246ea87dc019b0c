//! What the server itself does for storage and draining: resizing claims, and granting evictions.

use super::session::{POD_SPEC, Session};

super::cases! {
    a_bound_claim_grows_only_if_its_class_allows,
    an_eviction_heeds_the_pods_health_and_the_budgets_generation,
}

fn a_bound_claim_grows_only_if_its_class_allows(s: &Session) {
    let size = |size: &str| format!("resources: {{requests: {{storage: {size}}}}}");
    let resize = |to: &str| format!("{{spec: {{{}}}}}", size(to));
    for (name, may_grow) in [("fixed", false), ("elastic", true)] {
        let class = format!(
            "{{metadata: {{name: $NS-{name}}}, provisioner: example.com/none, allowVolumeExpansion: {may_grow}}}"
        );
        s.create("storageclasses", &class);
        let spec =
            format!("storageClassName: $NS-{name}, accessModes: [ReadWriteOnce], {}", size("1Gi"));
        s.create(
            "persistentvolumeclaims",
            &format!("{{metadata: {{name: {name}}}, spec: {{{spec}}}}}"),
        );
        let bound = "{status: {phase: Bound, capacity: {storage: 1Gi}}}";
        s.merge(&format!("persistentvolumeclaims/{name}/status"), bound).is(200);
    }
    s.merge("persistentvolumeclaims/fixed", &resize("2Gi"))
        .fails(403, "Forbidden")
        .says("must support resize");

    s.merge("persistentvolumeclaims/fixed", &resize("500Mi")).is(422);
    // A real server's cache of classes takes a moment.
    steadyloop_tests::eventually("the claim grows", || {
        let answer = s.unrecorded(
            "PATCH",
            "persistentvolumeclaims/elastic",
            super::session::MERGE,
            &resize("2Gi"),
        );
        (answer.code == 200).then_some(())
    });
}

fn an_eviction_heeds_the_pods_health_and_the_budgets_generation(s: &Session) {
    // A real server asks for a wait after some refusals, so these answers are not compared.
    let evict = |status: &str, name: &str| {
        s.create("pods", &format!("{{metadata: {{name: {name}}}, spec: {POD_SPEC}}}"));
        s.merge(&format!("pods/{name}/status"), &format!("{{status: {status}}}")).is(200);
        let body = format!("{{apiVersion: policy/v1, kind: Eviction, metadata: {{name: {name}}}}}");
        s.unrecorded("POST", &format!("pods/{name}/eviction"), "application/json", &body)
    };
    let budget = |name: &str, status: &str| {
        s.create(
            "poddisruptionbudgets",
            &format!("{{metadata: {{name: {name}}}, spec: {{minAvailable: 2, selector: {{}}}}}}"),
        );
        s.merge(
            &format!("poddisruptionbudgets/{name}/status"),
            &format!("{{status: {{observedGeneration: 1, {status}}}}}"),
        )
        .is(200);
    };
    let (ready, unready) =
        ("{phase: Running, conditions: [{type: Ready, status: 'True'}]}", "{phase: Running}");
    budget("first", "currentHealthy: 1, desiredHealthy: 2");
    evict("{phase: Pending}", "pending").is(201);
    let refusal = evict(unready, "needed").fails(429, "TooManyRequests").says("disruption budget");
    s.note("the cause", refusal.body["details"]["causes"].clone());
    s.merge("poddisruptionbudgets/first/status", "{status: {currentHealthy: 2}}").is(200);
    evict(unready, "spare").is(201);

    s.merge(
        "poddisruptionbudgets/first/status",
        "{status: {currentHealthy: 0, disruptionsAllowed: 1}}",
    )
    .is(200);
    s.merge("poddisruptionbudgets/first", "{spec: {unhealthyPodEvictionPolicy: AlwaysAllow}}")
        .is(200);
    evict(unready, "unhealthy").is(201);
    evict(ready, "early").is(429);
    budget("second", "disruptionsAllowed: 1");
    evict(ready, "contested").is(500).says("more than one");
}
