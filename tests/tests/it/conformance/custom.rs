//! Custom resources.

use super::reads::row;
use super::session::{APPLY, STRATEGIC, Session};

super::cases! {
    a_definition_is_established_and_discovered,
    a_definition_is_checked,
    the_schema_prunes_and_defaults,
    the_schema_validates,
    status_is_a_subresource_only_when_declared,
    a_custom_object_needs_a_version_and_takes_no_strategic_patch,
    scale_columns_and_selectable_fields_follow_the_definition,
    apply_follows_the_list_types_of_the_schema,
    a_deleted_definition_waits_for_its_objects,
}

const DEFINITION: &str = "customresourcedefinitions/widgets.$NS.example.com";

const SCHEMA: &str = "{type: object, properties: {
    spec: {type: object, required: [size], properties: {
        size: {type: integer, minimum: 1, maximum: 9},
        color: {type: string, enum: [red, blue], default: red},
        code: {type: string, pattern: '^[a-z]+$', maxLength: 3},
        maybe: {type: string, nullable: true},
        either: {x-kubernetes-int-or-string: true},
        free: {type: object, x-kubernetes-preserve-unknown-fields: true},
        counts: {type: object, additionalProperties: {type: integer}},
        tags: {type: array, items: {type: string}, x-kubernetes-list-type: set},
        parts: {type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [name], items: {
            type: object, required: [name],
            properties: {name: {type: string}, weight: {type: integer, default: 1}}}}}},
    status: {type: object, properties: {size: {type: integer}, conditions: {type: array, items: {
        type: object, properties: {type: {type: string}, status: {type: string}}}}}}}}";

/// A definition with a version `v1`, which has these further fields, and a plain `v2`.
fn definition(v1: &str) -> String {
    let schema = format!("served: true, schema: {{openAPIV3Schema: {SCHEMA}}}");
    // A real server refuses selectable fields on one of two versions whose schemas are the same.
    let second = schema.replacen("type:", "description: newer, type:", 1);
    format!(
        "{{metadata: {{name: widgets.$NS.example.com}}, spec: {{
            group: $NS.example.com, scope: Namespaced, names: {{plural: widgets, kind: Widget}},
            versions: [{{name: v1, storage: true, {schema}, {v1}}}, {{name: v2, {second}}}]}}}}"
    )
}

fn install(s: &Session, v1: &str) {
    // The store establishes a definition in the same write, so this answer is not compared.
    s.unrecorded("POST", "customresourcedefinitions", "application/json", &definition(v1)).is(201);
    s.until("GET", "widgets", "", |answer| answer.code == 200);
}

fn widget(spec: &str) -> String {
    format!("{{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {{name: a}}, spec: {spec}}}")
}

fn a_definition_is_established_and_discovered(s: &Session) {
    s.unrecorded("GET", "widgets", "application/json", "").is(404);
    install(s, "");
    s.get(DEFINITION).has(
        "{spec: {names: {singular: widget}}, status: {storedVersions: [v1], conditions: [
            {type: NamesAccepted, status: 'True'}, {type: Established, status: 'True'}]}}",
    );
    s.until("GET", "/apis/$NS.example.com/v1", "", |answer| {
        answer.text("/resources/0/kind") == "Widget"
    });
    s.until("GET", "/apis/$NS.example.com", "", |answer| {
        answer.text("/preferredVersion/version") == "v2"
    });
}

fn a_definition_is_checked(s: &Session) {
    for (from, to, field) in [
        ("name: widgets.", "name: gadgets.", "metadata.name"),
        ("storage: true", "storage: false", "spec.versions"),
        ("scope: Namespaced", "scope: Global", "spec.scope"),
    ] {
        s.post("customresourcedefinitions", &definition("").replace(from, to)).blames(field);
    }
    let untyped = definition("").replace("type: string, nullable", "nullable");
    s.post("customresourcedefinitions", &untyped).is(422).says("properties[maybe].type");
}

fn the_schema_prunes_and_defaults(s: &Session) {
    install(s, "");
    let spec = "{size: 1, extra: 1, code: null, maybe: null, either: 50%, free: {any: {thing: 0}},
                 tags: [], parts: [{name: a, extra: 1}]}";
    let made = s.create("widgets", &widget(spec)).has(
        "{spec: {color: red, extra: null, free: {any: {thing: 0}}, tags: [], parts: [{weight: 1, extra: null}]}}",
    );
    assert!(made.body["spec"].get("maybe").is_some() && made.body["spec"].get("code").is_none());
    assert!(made.warnings.iter().any(|warning| warning.contains("spec.parts[0].extra")));
    s.post("widgets?fieldValidation=Strict", &widget(spec)).is(400);
}

fn the_schema_validates(s: &Session) {
    install(s, "");
    for (spec, field) in [
        ("{}", "spec.size"),
        ("{size: big}", "spec.size"),
        ("{size: 10}", "spec.size"),
        ("{size: 1, color: green}", "spec.color"),
        ("{size: 1, code: A}", "spec.code"),
        ("{size: 1, code: abcd}", "spec.code"),
        ("{size: 1, either: true}", "spec.either"),
        ("{size: 1, tags: [a, a]}", "spec.tags[1]"),
        ("{size: 1, parts: [{name: a}, {name: a}]}", "spec.parts[1]"),
    ] {
        s.post("widgets", &widget(spec)).blames(field);
    }
}

fn status_is_a_subresource_only_when_declared(s: &Session) {
    install(s, "subresources: {status: {}}");
    s.create("widgets", &widget("{size: 1}, status: {size: 1}")).has("{status: null}");
    s.merge("widgets/a/status", "{metadata: {labels: {a: b}}, spec: {size: 2}, status: {size: 3}}")
        .has("{metadata: {generation: 1, labels: null}, spec: {size: 1}, status: {size: 3}}");
    let v2 = "/apis/$NS.example.com/v2/namespaces/$NS/widgets/a";
    s.merge(&format!("{v2}/status"), "{}").is(404);
    s.merge(v2, "{status: {size: 4}}")
        .has("{apiVersion: $NS.example.com/v2, metadata: {generation: 2}, status: {size: 4}}");
}

fn a_custom_object_needs_a_version_and_takes_no_strategic_patch(s: &Session) {
    install(s, "");
    s.create("widgets", &widget("{size: 1}"));
    s.put("widgets/a", &widget("{size: 2}")).blames("metadata.resourceVersion");
    s.request("PATCH", "widgets/a", STRATEGIC, "{}").is(415);
}

fn scale_columns_and_selectable_fields_follow_the_definition(s: &Session) {
    install(
        s,
        r#"subresources: {scale: {specReplicasPath: .spec.size, statusReplicasPath: .status.size}},
        selectableFields: [{jsonPath: .spec.color}],
        additionalPrinterColumns: [{name: Size, type: integer, jsonPath: .spec.size},
            {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}]"#,
    );
    s.create(
        "widgets",
        &widget("{size: 1}, status: {conditions: [{type: A}, {type: Ready, status: 'True'}]}"),
    );
    s.merge("widgets/a/scale", "{spec: {replicas: 4}}").has("{kind: Scale, spec: {replicas: 4}}");
    assert_eq!(row(s, "widgets"), "Name=a Size=4 Ready=True");
    assert_eq!(s.get("widgets?fieldSelector=spec.color%3Dred").names(), "a");
    assert_eq!(s.get("widgets?fieldSelector=spec.color%3Dblue").names(), "");
}

fn apply_follows_the_list_types_of_the_schema(s: &Session) {
    install(s, "");
    let apply = |manager: &str, spec| {
        s.request("PATCH", &format!("widgets/a?fieldManager={manager}"), APPLY, &widget(spec))
    };
    apply("one", "{size: 1, tags: [a], parts: [{name: a}], counts: {a: 1}}").is(201);
    apply("two", "{tags: [b], parts: [{name: b}], counts: {b: 2}}")
        .has("{spec: {tags: [a, b], parts: [{name: a}, {name: b}], counts: {a: 1, b: 2}}}");
    apply("one", "{size: 1}").has("{spec: {tags: [b], parts: [{name: b}], counts: {a: null}}}");
    apply("two", "{size: 2}").is(409);
}

fn a_deleted_definition_waits_for_its_objects(s: &Session) {
    install(s, "");
    s.create("widgets", &widget("{size: 1}").replace("name: a", "name: a, finalizers: [a.io/a]"));
    s.unrecorded("DELETE", DEFINITION, "application/json", "").is(200);
    s.until("GET", "widgets/a", "", |answer| {
        !answer.text("/metadata/deletionTimestamp").is_empty()
    });
    let another = widget("{size: 1}").replace("name: a", "name: b");
    s.until("POST", "widgets?dryRun=All", &another, |answer| matches!(answer.code, 403 | 405));
    s.merge("widgets/a", "{metadata: {finalizers: null}}").is(200);
    s.until("GET", DEFINITION, "", |answer| answer.code == 404);
    s.until("GET", "widgets", "", |answer| answer.code == 404);
}
