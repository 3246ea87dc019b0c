//! The bounds on CEL rules, and data folders from before rules were checked.

use std::path::Path;

use serde_json::{Value, json};
use steadyloop_store::{Body, Store};

use crate::resources::definition;
use crate::rest::{Rest, drain, options};

const DEFINITIONS: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions";
const DEFINITION: &str = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/boxes.a.io";
const BOXES: &str = "/apis/a.io/v1/boxes";

fn ruled(rule: &str) -> Value {
    definition(
        json!({ "type": "string", "maxLength": 9, "x-kubernetes-validations": [{ "rule": rule, "message": "m" }] }),
    )
}

/// What is said of a definition with `rule`, or else of an object of it. The stack is a small one.
fn verdict(rule: &str) -> String {
    let judge = || {
        let store = Store::new(options());
        let (code, answer) = store.send("POST", DEFINITIONS, &ruled(rule));
        let object = json!({ "metadata": { "name": "a" }, "field": "abc" });
        if code == 201 { store.send("POST", BOXES, &object).1 } else { answer }
    };
    let small = std::thread::Builder::new().stack_size(512 << 10);
    std::thread::scope(|scope| {
        small.spawn_scoped(scope, judge).unwrap().join().unwrap()["message"].to_string()
    })
}

#[test]
fn a_deep_or_long_rule_overflows_no_stack() {
    for (start, repeated, count) in [
        ("", "(", 16_000),
        ("", "[", 16_000),
        ("1", "+1", 8000),
        ("self", ".a", 8000),
        ("", "true||", 9000),
    ] {
        let rule = format!("{start}{}", repeated.repeat(count));
        assert!(verdict(&rule).contains("compilation failed"), "{repeated}");
    }
    assert_eq!(verdict(&format!("self{} == 'abc'", ".trim()".repeat(90))), "null");
    assert_eq!(verdict(&format!("{}true{}", "[1].all(a, ".repeat(40), ")".repeat(40))), "null");
}

#[test]
fn a_rule_runs_out_of_steps_before_it_takes_much_time_or_memory() {
    // `dyn` hides the sizes from the estimate.
    let grown = |step: &str, times: usize| {
        format!("[dyn(self)]{}.size() > 0 || true", format!(".map(a, dyn({step}))").repeat(times))
    };
    let hundred = format!("dyn({:?})", [0; 100]);
    let long = format!("dyn('{}')", "a".repeat(5000));
    for rule in [
        grown("a + a", 50),
        grown("a.replace('', a)", 9),
        grown("a.split('').join(a)", 9),
        grown("'%s%s'.format([a, a])", 50),
        format!("{}true{}", format!("{hundred}.all(a, ").repeat(5), ")".repeat(5)),
        format!("{long}.findAll('a{{1,900}}b|a').size() > 0"),
        format!("self.matches(dyn('(?i){}'))", r"\\pL".repeat(3000)),
    ] {
        let verdict: String = verdict(&rule);
        assert!(verdict.contains("call cost exceeds limit"), "{rule}: {verdict}");
    }
}

#[test]
fn a_watch_ends_when_its_definition_changes_and_the_next_has_the_new_defaults() {
    let store = Store::new(options());
    store.ok("POST", DEFINITIONS, &definition(json!({ "type": "string" })));
    store.ok("POST", BOXES, &json!({ "metadata": { "name": "a" } }));
    let watch = || match store.raw("GET", &format!("{BOXES}?watch=1"), "", Vec::new()).into_body() {
        Body::Watch(watch) => watch,
        Body::Bytes(_) => panic!("not a watch"),
    };
    let mut first = watch();
    store.ok("PATCH", DEFINITION, &json!({ "metadata": { "labels": { "a": "b" } } }));
    assert!(drain(&mut first).len() == 1 && !first.is_ready());
    store.ok("PATCH", DEFINITION, &definition(json!({ "type": "string", "default": "new" })));
    assert!(first.try_next() == std::task::Poll::Ready(None));
    let std::task::Poll::Ready(Some(line)) = watch().try_next() else { panic!("no event") };
    assert!(String::from_utf8(line).unwrap().contains(r#""field":"new""#));
}

/// Edits a stored definition behind the store's back, as a release that checked less would have left it.
fn rewrite_schema(folder: &Path, field: &Value) {
    let database = rusqlite::Connection::open(folder.join("cluster.db")).unwrap();
    let query = "SELECT CAST(json AS TEXT) FROM objects WHERE key = '/boxes.a.io'";
    let mut stored: Value = serde_json::from_str(
        &database.query_row(query, [], |row| row.get::<_, String>(0)).unwrap(),
    )
    .unwrap();
    stored["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["field"] =
        field.clone();
    let json: Vec<u8> = stored.to_string().into_bytes();
    let update = "UPDATE objects SET json = ?1, crc32 = ?2 WHERE key = '/boxes.a.io'";
    assert_eq!(database.execute(update, (&json, crc32fast::hash(&json))).unwrap(), 1);
}

#[test]
fn what_an_old_folder_holds_against_the_rules_opens_and_can_be_edited_and_deleted() {
    let folder = tempfile::tempdir().unwrap();
    let store = Store::open(folder.path(), options()).unwrap();
    store.ok(
        "POST",
        DEFINITIONS,
        &definition(json!({ "x-kubernetes-preserve-unknown-fields": true })),
    );
    let field = json!({ "low": 2, "high": 1, "ids": ["not a uuid"], "code": "a" });
    let stored = store.ok(
        "POST",
        BOXES,
        &json!({ "metadata": { "name": "a", "finalizers": ["a.io/hold"] }, "field": field }),
    );
    drop(store);
    let rules = ["self.low <= self.high", "self.nope > 0", "self.low >"]
        .map(|rule| json!({ "rule": rule }));
    rewrite_schema(
        folder.path(),
        &json!({
            "type": "object", "x-kubernetes-validations": rules, "anyOf": [{ "type": "object" }],
            "properties": {
                "low": { "type": "integer" }, "high": { "type": "integer" }, "other": { "type": "integer" },
                "ids": { "type": "array", "uniqueItems": true, "items": { "type": "string", "format": "uuid" } },
                "code": { "type": "string", "pattern": "(?x) a", "maxLenght": 1 },
            },
        }),
    );

    let store = Store::open(folder.path(), options()).unwrap();
    let object = format!("{BOXES}/a");
    assert_eq!(store.ok("GET", &object, &Value::Null), stored);
    let uuid = "123e4567-e89b-42d3-a456-426614174000";
    for patch in [
        json!({ "metadata": { "labels": { "a": "b" } } }),
        json!({ "field": { "other": 1 } }),
        json!({ "field": { "ids": ["not a uuid", uuid] } }),
    ] {
        store.ok("PATCH", &object, &patch);
    }
    assert_eq!(store.send("PATCH", &object, &json!({ "field": { "ids": ["worse"] } })).0, 422);
    let new = |low: i32| json!({ "metadata": { "generateName": "b" }, "field": { "low": low, "high": 1, "code": "a" } });
    assert_eq!([1, 2].map(|low| store.send("POST", BOXES, &new(low)).0), [201, 422]);

    store.ok("PATCH", DEFINITION, &json!({ "metadata": { "labels": { "a": "b" } } }));
    store.ok("PATCH", DEFINITION, &json!({ "spec": { "names": { "shortNames": ["bx"] } } }));
    assert_eq!(
        store.send("PATCH", DEFINITION, &json!({ "spec": { "names": { "shortNames": ["B"] } } })).0,
        422
    );
    store.ok("DELETE", DEFINITION, &Value::Null);
    store.ok("PATCH", &object, &json!({ "metadata": { "finalizers": null } }));
    assert_eq!(store.send("GET", DEFINITION, &Value::Null).0, 404);
}

#[test]
fn an_excused_fault_does_not_switch_the_rules_off() {
    let folder = tempfile::tempdir().unwrap();
    let integer = json!({ "type": "integer" });
    let mut schema =
        json!({ "type": "object", "properties": { "count": integer, "later": integer } });
    let store = Store::open(folder.path(), options()).unwrap();
    store.ok("POST", DEFINITIONS, &definition(schema.clone()));
    store.ok("POST", BOXES, &json!({ "metadata": { "name": "a" }, "field": { "count": 2 } }));
    drop(store);
    schema["required"] = json!(["later"]);
    schema["x-kubernetes-validations"] = json!([{ "rule": "self.count >= oldSelf.count" }]);
    rewrite_schema(folder.path(), &schema);
    let store = Store::open(folder.path(), options()).unwrap();
    let set = |count| {
        store.send("PATCH", &format!("{BOXES}/a"), &json!({ "field": { "count": count } })).0
    };
    assert_eq!([1, 3].map(set), [422, 200]);
}

#[test]
fn a_long_enum_or_required_list_is_not_read_again_for_each_selection() {
    let names = Vec::from_iter((0..50_000).map(|number| number.to_string()));
    let list = json!({ "type": "array", "items": { "type": "object", "required": names } });
    let rule = json!({ "rule": vec!["has(self.a) && has(self.b)"; 40].join(" || ") });
    let schema = json!({
        "type": "object", "x-kubernetes-validations": vec![rule; 100],
        "properties": { "a": { "type": "string", "enum": names }, "b": list },
    });
    Store::new(options()).ok("POST", DEFINITIONS, &definition(schema));
}
