//! What a CustomResourceDefinition may say, and what a change of one does to its objects.

use super::session::{Answer, Session};

super::cases! {
    a_schema_must_be_structural,
    the_rest_of_a_definition_is_checked,
    a_stored_version_stays_until_it_is_taken_off_the_list,
    a_root_that_preserves_unknown_fields_needs_no_type,
    another_uid_is_ignored_in_a_patch_of_the_status,
    patterns_have_gos_syntax,
    strings_have_their_formats,
    an_embedded_resource_and_a_name_are_checked,
    defaults_reach_stored_objects_and_the_status,
    a_stricter_schema_spares_what_is_unchanged,
}

const JSON: &str = "application/json";
const DEFINITION: &str = "customresourcedefinitions/widgets.$NS.example.com";

/// Of widgets that have these `properties`, and a status subresource.
pub(super) fn definition(properties: &str) -> String {
    format!(
        "{{metadata: {{name: widgets.$NS.example.com}}, spec: {{
            group: $NS.example.com, scope: Namespaced, names: {{plural: widgets, kind: Widget}},
            versions: [{{name: v1, served: true, storage: true, subresources: {{status: {{}}}},
                schema: {{openAPIV3Schema: {{type: object, properties: {{{properties}}}}}}}}}]}}}}"
    )
}

/// A real server establishes a definition a moment later, so these answers are not compared.
pub(super) fn try_out(s: &Session, definition: &str) -> Answer {
    s.unrecorded("POST", "customresourcedefinitions?dryRun=All", JSON, definition)
}

/// Creates or replaces the definition, and waits until its schema is the one in use.
pub(super) fn define(s: &Session, properties: &str) {
    let known = s.unrecorded("GET", DEFINITION, JSON, "");
    let marker = format!("since{}", known.text("/metadata/resourceVersion"));
    let body = definition(&format!("{marker}: {{type: string}}, {properties}"));
    match known.code {
        404 => s.unrecorded("POST", "customresourcedefinitions", JSON, &body).is(201),
        _ => s.unrecorded("PATCH", DEFINITION, super::session::MERGE, &body).is(200),
    };
    let probe = widget("probe", &format!("{marker}: 1"));
    s.until("POST", "widgets?dryRun=All", &probe, |answer| {
        answer.text("/message").contains(&marker)
    });
}

pub(super) fn widget(name: &str, content: &str) -> String {
    format!(
        "{{apiVersion: $NS.example.com/v1, kind: Widget, metadata: {{name: {name}}}, {content}}}"
    )
}

/// Each line has the keyword that is blamed, or `-` for none, and then properties.
const SCHEMAS: &str = "
default a: {type: string, allOf: [{default: x}]}
type a: {type: object, properties: {p: {type: string}}, oneOf: [{properties: {p: {type: string}}}]}
nullable a: {type: string, anyOf: [{nullable: true}]}
description a: {type: string, not: {description: d}}
x-kubernetes-validations a: {type: string, allOf: [{x-kubernetes-validations: [{rule: 'true'}]}]}
- a: {x-kubernetes-int-or-string: true, anyOf: [{type: integer}, {type: string}]}
- a: {type: object, properties: {p: {type: string}}, oneOf: [{required: [p]}, {not: {required: [p]}}]}
type a: {description: d}
items a: {type: array}
items a: {type: array, items: [{type: string}]}
uniqueItems a: {type: array, uniqueItems: true, items: {type: string}}
- a: {type: array, uniqueItems: false, items: {type: string}}
additionalProperties a: {type: object, properties: {p: {type: string}}, additionalProperties: {type: string}}
$ref a: {$ref: '#/definitions/x'}
patternProperties a: {type: object, patternProperties: {p: {type: string}}}
x-kubernetes-preserve-unknown-fields a: {type: object, x-kubernetes-preserve-unknown-fields: false}
properties[metadata] metadata: {type: object, properties: {labels: {type: object}}}
type kind: {type: integer}
default metadata: {type: object, properties: {name: {type: string, default: a}}}
properties a: {type: object, x-kubernetes-embedded-resource: true}
type a: {type: string, x-kubernetes-embedded-resource: true, x-kubernetes-preserve-unknown-fields: true}
default a: {type: string, enum: [x], default: z}
default a: {type: object, properties: {p: {type: string}}, default: {q: 1}}
default a: {type: integer, default: 1, x-kubernetes-validations: [{rule: self > 1}]}
type a: {type: string, x-kubernetes-map-type: atomic}
x-kubernetes-list-type a: {type: array, items: {type: string}, x-kubernetes-list-type: bag}
x-kubernetes-map-type a: {type: array, x-kubernetes-list-type: set, items: {type: object}}
nullable a: {type: array, x-kubernetes-list-type: set, items: {type: string, nullable: true}}
x-kubernetes-list-map-keys a: {type: array, x-kubernetes-list-type: map, items: {type: object}}
x-kubernetes-list-map-keys a: {KEYED, items: {type: object}}
default a: {KEYED, items: {type: object, properties: {k: {type: string}}}}
type a: {KEYED, items: {type: object, required: [k], properties: {k: {type: object}}}}
- a: {KEYED, items: {type: object, properties: {k: {type: string, default: x}}}}
pattern a: {type: string, pattern: '^(?!a)'}
pattern a: {type: string, pattern: '(a{100}){100}'}
pattern a: {type: string, pattern: '(a)\\1'}
pattern a: {type: string, pattern: 'a**'}";

pub(super) const KEYED: &str =
    "type: array, x-kubernetes-list-type: map, x-kubernetes-list-map-keys: [k]";

/// A real server reports a schema that all versions share at another path, so only its end counts.
#[track_caller]
pub(super) fn is_judged(s: &Session, properties: &str, blamed: &str) -> Answer {
    let answer = try_out(s, &definition(&properties.replace("KEYED", KEYED)));
    let mut causes = answer.body["details"]["causes"].as_array().into_iter().flatten();
    let is_blamed = causes.any(|cause| cause["field"].as_str().unwrap().ends_with(blamed));
    assert!(
        if blamed == "-" { answer.code == 201 } else { is_blamed },
        "{properties}: {}",
        answer.body
    );
    answer
}

fn a_schema_must_be_structural(s: &Session) {
    for (blamed, properties) in SCHEMAS.lines().filter_map(|line| line.split_once(' ')) {
        is_judged(s, properties, blamed);
    }
    try_out(s, &definition("a: {type: string, maxLength: many}")).is(400);
    let misspelt = try_out(s, &definition("a: {type: string, maxLenght: 1}")).is(201);
    assert!(
        misspelt.warnings.concat().contains("maxLenght")
            && !misspelt.body["spec"].to_string().contains("maxLenght")
    );
}

fn the_rest_of_a_definition_is_checked(s: &Session) {
    let plain = definition("a: {type: object}");
    for (from, to) in [
        ("type: object, properties", "type: object, nullable: true, properties"),
        ("type: object, properties", "type: object, anyOf: [{required: [a]}], properties"),
        ("scope:", "preserveUnknownFields: true, scope:"),
        ("kind: Widget", "kind: Widget, listKind: Widget"),
        ("kind: Widget", "kind: Widget, shortNames: [W]"),
        ("example.com", "k8s.io"),
        ("served:", "deprecationWarning: old, served:"),
        ("served:", "additionalPrinterColumns: [{name: A, type: text, jsonPath: .a}], served:"),
        ("served:", "selectableFields: [{jsonPath: .a}], served:"),
        ("status: {}", "scale: {specReplicasPath: .spec.a, statusReplicasPath: .spec.a}"),
    ] {
        assert_eq!(try_out(s, &plain.replace(from, to)).code, 422, "{to}");
    }
}

fn a_stored_version_stays_until_it_is_taken_off_the_list(s: &Session) {
    define(s, "");
    let change =
        |path: &str, patch: &str| s.unrecorded("PATCH", path, super::session::MERGE, patch);
    let version = |name: &str, is_stored: bool| {
        format!(
            "{{name: {name}, served: true, storage: {is_stored}, schema: {{openAPIV3Schema: {{type: object}}}}}}"
        )
    };
    let both =
        format!("{{spec: {{versions: [{}, {}]}}}}", version("v1", false), version("v2", true));
    let only_new = format!("{{spec: {{versions: [{}]}}}}", version("v2", true));
    change(DEFINITION, &both).has("{status: {storedVersions: [v1, v2]}}");
    change(DEFINITION, &only_new).blames("status.storedVersions[0]");
    change(&format!("{DEFINITION}/status"), "{status: {storedVersions: [v2]}}").is(200);
    change(DEFINITION, &only_new).has("{status: {storedVersions: [v2]}}");
    for (sent, kept) in [("[v9]", "[v9]"), ("[]", "[v2]")] {
        let [sent, kept] =
            [sent, kept].map(|list| format!("{{status: {{storedVersions: {list}}}}}"));
        change(&format!("{DEFINITION}/status"), &sent).has(&kept);
    }
}

fn a_root_that_preserves_unknown_fields_needs_no_type(s: &Session) {
    let preserves = "x-kubernetes-preserve-unknown-fields: true";
    for (root, code) in
        [(preserves, 201), ("description: d", 422), (&format!("type: string, {preserves}"), 422)]
    {
        try_out(s, &definition("").replace("type: object, properties: {}", root)).is(code);
    }
}

fn another_uid_is_ignored_in_a_patch_of_the_status(s: &Session) {
    define(s, "status: {type: object, properties: {a: {type: integer}}}");
    let created = s.unrecorded("POST", "widgets", JSON, &widget("a", "")).is(201);
    let uid: &str = created.text("/metadata/uid");
    for (a, media_type) in [super::session::MERGE, super::session::APPLY].into_iter().enumerate() {
        let patch = widget("a, uid: other", &format!("status: {{a: {a}}}"));
        let force = if a == 0 { "" } else { "&force=true" };
        s.unrecorded(
            "PATCH",
            &format!("widgets/a/status?fieldManager=m{force}"),
            media_type,
            &patch,
        )
        .has(&format!("{{metadata: {{uid: '{uid}'}}, status: {{a: {a}}}}}"));
    }
    s.merge("widgets/a", "{metadata: {uid: other}}").blames("metadata.uid");
}

/// Each row has what follows `keyword`, a string that fits, and one that does not.
fn strings_are_held_to(s: &Session, keyword: &str, rows: &[[&str; 3]]) {
    let properties = rows
        .iter()
        .enumerate()
        .map(|(n, [rule, ..])| format!("f{n}: {{type: string, {keyword}: '{rule}'}}"));
    define(s, &Vec::from_iter(properties).join(", "));
    for (n, [_, good, bad]) in rows.iter().enumerate() {
        s.create("widgets", &widget(&format!("w{n}"), &format!("f{n}: '{good}'")));
        s.post("widgets", &widget("bad", &format!("f{n}: '{bad}'"))).blames(&format!("f{n}"));
    }
}

fn patterns_have_gos_syntax(s: &Session) {
    strings_are_held_to(
        s,
        "pattern",
        &[
            [r"^[\p{L}\p{N}_]+$", "Größe_٣", "a b"],
            [r"^\p{^Greek}\PL$", "a1", "α1"],
            [r"^\Qa.b*\E+$", "a.b**", "axb"],
            ["(?i)^é$", "É", "e"],
            [r"^\d\w$", "1a", "٣é"],
            [r"^[a[&&\w-.]+$", "[&-.", "]"],
            [r"^a{,2}\<\101\x42}$", "a{,2}<AB}", "aa"],
        ],
    );
}

fn strings_have_their_formats(s: &Session) {
    strings_are_held_to(
        s,
        "format",
        &[
            ["uuid", "123e4567-e89b-42d3-a456-426614174000", "123e4567"],
            ["uri", "https://example.com/a", "example.com"],
            ["email", "a@example.com", "a"],
            ["hostname", "a.example.com", "-a"],
            ["cidr", "192.0.2.0/24", "192.0.2.0/33"],
            ["mac", "00:11:22:33:44:55", "00:11"],
            ["duration", "1h30m", "90"],
            ["date-time", "2024-01-02T10:00:00Z", "2024-01-02 10:00:00Z"],
            ["isbn", "978-0-306-40615-7", "978-0-306-40615-8"],
            ["byte", "aGk=", "a"],
        ],
    );
}

fn an_embedded_resource_and_a_name_are_checked(s: &Session) {
    let name = "metadata: {type: object, properties: {name: {type: string, maxLength: 5}}}";
    define(
        s,
        &format!(
            "{name}, inner: {{type: object, x-kubernetes-embedded-resource: true, properties: {{a: {{type: string}}}}}}"
        ),
    );
    let post = |inner: &str| s.post("widgets", &widget("a", &format!("inner: {{{inner}}}")));
    post("apiVersion: v1").blames("inner.kind");
    post("apiVersion: a/b/c, kind: Pod").blames("inner.apiVersion");
    post("apiVersion: v1, kind: Pod, metadata: {labels: {a: '-'}}").blames("inner.metadata.labels");
    post("apiVersion: v1, kind: Pod, b: 1, metadata: {name: p, c: 1}")
        .has("{inner: {b: null, metadata: {name: p, c: null}}}");
    s.post("widgets", &widget("too-long", "")).blames("metadata.name");
}

fn defaults_reach_stored_objects_and_the_status(s: &Session) {
    define(s, "spec: {type: object, properties: {old: {type: integer}}}");
    let created = s.create("widgets", &widget("a", "spec: {old: 1}")).version();
    let status =
        "status: {type: object, default: {}, properties: {phase: {type: string, default: New}}}";
    let list = "list: {type: array, items: {type: string, default: x}}";
    define(
        s,
        &format!(
            "spec: {{type: object, properties: {{size: {{type: integer, default: 3}}, {list}}}}}, {status}"
        ),
    );
    let expected = "{spec: {old: null, size: 3}, status: {phase: New}, metadata: {generation: 1}}";
    assert_eq!(s.get("widgets/a").has(expected).version(), created);
    s.get("widgets").has(&format!("{{items: [{expected}]}}"));
    assert_eq!(s.watch("widgets?resourceVersion=0").expect("ADDED", "a")["spec"]["size"], 3);
    s.merge("widgets/a", "{metadata: {labels: {a: b}}}").has(expected);
    s.create("widgets", &widget("b", "spec: {list: [a, null]}, status: {phase: Old}"))
        .has("{spec: {list: [a, x]}, status: {phase: New}}");
    s.merge("widgets/b/status", "{status: {phase: null}}").has("{status: {phase: New}}");
}

fn a_stricter_schema_spares_what_is_unchanged(s: &Session) {
    let schema = |text: &str, other: &str, list: &str| {
        let item = format!(
            "{{type: object, required: [k], properties: {{k: {{type: string}}, m: {text}}}}}"
        );
        let part = format!(
            "{{type: object, properties: {{a: {{type: integer}}, m: {text}, t: {other},
                keyed: {{{KEYED}, items: {item}}}, whole: {{type: array, {list} items: {{type: string}}}},
                plain: {{type: array, items: {text}}}}}}}"
        );
        format!("spec: {part}, status: {part}")
    };
    define(s, &schema("{type: string}", "{type: string}", ""));
    let spec = "spec: {m: old, t: text, keyed: [{k: a, m: old}], plain: [old], whole: [a, a]}";
    s.create("widgets", &widget("a", spec));
    s.merge("widgets/a/status", "{status: {m: old}}").is(200);
    define(
        s,
        &schema("{type: string, enum: [new]}", "{type: integer}", "x-kubernetes-list-type: set,"),
    );
    for patch in [
        "{spec: {a: 1}}",
        "{metadata: {finalizers: [example.com/a]}}",
        "{spec: {keyed: [{k: b, m: new}, {k: a, m: old}]}}",
        "{spec: {whole: [a, a, b]}}",
    ] {
        s.merge("widgets/a", patch).is(200);
    }
    s.merge("widgets/a/status", "{status: {a: 1}}").is(200);
    s.merge("widgets/a", "{spec: {m: worse}}").blames("spec.m");
    s.merge("widgets/a", "{spec: {t: other}}").blames("spec.t");
    s.merge("widgets/a", "{spec: {keyed: [{k: c, m: old}]}}").blames("spec.keyed[0].m");
    s.merge("widgets/a", "{spec: {plain: [old, new]}}").blames("spec.plain[0]");
    s.post("widgets", &widget("b", spec)).blames("spec.m");
    s.delete("widgets/a", "").is(200);
    s.merge("widgets/a", "{metadata: {finalizers: null}}").is(200);
    s.get("widgets/a").is(404);
}
