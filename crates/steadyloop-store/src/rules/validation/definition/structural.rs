//! A schema must say once, and outside `anyOf` and its like, what each value is. Only then are
//! pruning, defaults and merging well defined.

use std::collections::BTreeSet;

use super::MAX_NAMES;
use crate::model::{Syntax, Value, json};
use crate::rules::Field;

const INT_OR_STRING: &str = "x-kubernetes-int-or-string";
const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";
const EMBEDDED: &str = "x-kubernetes-embedded-resource";
const LIST_TYPE: &str = "x-kubernetes-list-type";
const MAP_TYPE: &str = "x-kubernetes-map-type";
const MAP_KEYS: &str = "x-kubernetes-list-map-keys";

const UNSUPPORTED: [&str; 7] = [
    "$ref",
    "$schema",
    "additionalItems",
    "definitions",
    "dependencies",
    "id",
    "patternProperties",
];
/// What may not be said within `allOf`, `anyOf`, `oneOf` or `not`, besides every extension.
const ONLY_OUTSIDE: [&str; 6] =
    ["additionalProperties", "default", "description", "nullable", "title", "type"];
/// With these at the root, `status` could not be checked by itself.
const NOT_WITH_STATUS: &str = "allOf anyOf oneOf not enum default minProperties maxProperties \
    x-kubernetes-embedded-resource x-kubernetes-map-type";

pub(super) fn check(root: Field, has_status: bool) {
    let kind = root.field("type");
    if kind.is_set() || !root[PRESERVES].is_true() && kind.required() {
        kind.must(*kind == "object", "must be object at the root");
    }
    forbid(root, ["nullable"], "is not allowed at the root");
    if has_status
        && let Some(keyword) =
            NOT_WITH_STATUS.split_whitespace().find(|name| root.get(name).is_some())
    {
        root.invalid(format_args!(
            "may not have {keyword} at the root if there is a status subresource"
        ));
    }
    let properties = root.field("properties");
    let metadata = properties.entry("metadata");
    let says_little: bool = metadata.members().all(|(keyword, value)| match keyword {
        "properties" => value.entries().all(|(name, _)| matches!(&**name, "name" | "generateName")),
        _ => matches!(keyword, "type" | "default" | "example" | "externalDocs"),
    });
    if !says_little {
        metadata.forbidden("must not specify anything other than name and generateName");
    }
    let names = metadata.field("properties");
    let own = ["apiVersion", "kind", "metadata"].map(|name| properties.entry(name));
    for part in own.into_iter().chain(names.each_entry().map(|(_, name)| name)) {
        forbid(part, ["default"], "must not be set in the top-level apiVersion, kind or metadata");
    }
    each_alternative(root, |alternative| check_complete(alternative, root));
    check_resource(root);
    check_node(root);
}

fn forbid<'a>(schema: Field, keywords: impl IntoIterator<Item = &'a str>, why: &str) {
    for keyword in keywords.into_iter().filter(|keyword| schema.get(keyword).is_some()) {
        schema.field(keyword).forbidden(why);
    }
}

fn each_alternative(schema: Field, mut visit: impl FnMut(Field)) {
    for name in ["allOf", "anyOf", "oneOf"] {
        schema.field(name).each().for_each(&mut visit);
    }
    Some(schema.field("not")).filter(Field::is_set).map(visit);
}

/// Visits the schemas of an object's fields, of a map's values and of a list's items.
fn each_part(schema: Field, mut visit: impl FnMut(Field)) {
    schema.field("properties").each_entry().for_each(|(_, property)| visit(property));
    let elements = ["items", "additionalProperties"].map(|name| schema.field(name));
    elements.into_iter().filter(|element| element.is_object()).for_each(visit);
}

/// What holds wherever a schema stands.
fn check_keywords(schema: Field) {
    forbid(schema, UNSUPPORTED, "is not supported");
    forbid(schema, ["uniqueItems"], "takes quadratic time; use x-kubernetes-list-type: set");
    schema.field("type").one_of(&["array", "boolean", "integer", "number", "object", "string"]);
    if schema["items"].is_array() {
        schema.field("items").forbidden("must be a schema, not a list of them");
    }
    if schema.get("properties").is_some() && !schema["additionalProperties"].is_true() {
        forbid(
            schema,
            ["additionalProperties"],
            "additionalProperties and properties are mutually exclusive",
        );
    }
    let preserves = schema.field(PRESERVES);
    preserves.must(preserves.is_null() || preserves.is_true(), "must be true or undefined");
    let pattern = schema.field("pattern");
    if let Some(text) = pattern.as_str()
        && let Err(why) =
            Syntax::read(text, &|steps| pattern.spend(steps)).and_then(Syntax::portable)
    {
        pattern.invalid(format_args!("must be a valid regular expression, but {why}"));
    }
}

fn check_node(schema: Field) {
    check_keywords(schema);
    let (kind, is_int_or_string) = (schema.field("type"), schema[INT_OR_STRING].is_true());
    if schema[EMBEDDED].is_true() {
        require_type(schema, "object", EMBEDDED);
        check_resource(schema);
        if !schema[PRESERVES].is_true() {
            schema.field("properties").required();
        }
    } else if !kind.is_set() && !is_int_or_string && !schema[PRESERVES].is_true() {
        kind.missing("a schema must have a type");
    }
    for flag in [PRESERVES, EMBEDDED].map(|flag| schema.field(flag)) {
        flag.must(
            !(is_int_or_string && flag.is_true()),
            format_args!("must be false if {INT_OR_STRING} is true"),
        );
    }
    if *kind == "array" {
        schema.field("items").required();
    }
    check_topology(schema);
    // The one place where an alternative may have a type.
    let either = json!([{ "type": "integer" }, { "type": "string" }]);
    let mut rest: Value = schema.value.clone();
    if rest["anyOf"] == either {
        rest.remove("anyOf");
    }
    if rest["allOf"][0]["anyOf"] == either {
        rest.items_in("allOf")[0].remove("anyOf");
    }
    each_alternative(schema.holding(&rest), check_alternative);
    each_part(schema, check_node);
}

fn check_alternative(schema: Field) {
    check_keywords(schema);
    let extensions =
        schema.entries().map(|(name, _)| name.as_str()).filter(|name| name.starts_with("x-"));
    forbid(
        schema,
        ONLY_OUTSIDE
            .into_iter()
            .chain(extensions)
            .filter(|name| schema[*name] != Value::Bool(false)),
        "must be empty within a logical junctor to be structural",
    );
    if schema["properties"].get("metadata").is_some() {
        schema
            .field("properties")
            .entry("metadata")
            .forbidden("must not be specified within a logical junctor");
    }
    each_alternative(schema, check_alternative);
    each_part(schema, check_alternative);
}

/// Each value that an alternative speaks of must be declared in `outer`. A real server asks this
/// only of the root's alternatives.
fn check_complete(alternative: Field, outer: Field) {
    each_alternative(alternative, |inner| check_complete(inner, outer));
    let declared = |inner: Field, outer: Field| match outer.is_set() {
        true => check_complete(inner, outer),
        false => outer.missing(format_args!("because it is defined in {}", inner.path())),
    };
    if alternative["items"].is_object() {
        declared(alternative.field("items"), outer.field("items"));
    }
    for (name, inner) in alternative.field("properties").each_entry() {
        declared(inner, outer.field("properties").entry(name));
    }
}

fn require_type(schema: Field, wanted: &str, because: &str) {
    let kind = schema.field("type");
    match kind.is_set() {
        true => {
            kind.must(*kind == wanted, format_args!("must be {wanted} if {because} is specified"))
        }
        false => kind.missing(format_args!("must be {wanted} if {because} is specified")),
    }
}

/// The root, or an embedded resource.
fn check_resource(schema: Field) {
    forbid(schema, ["additionalProperties"], "must not be used for a whole object");
    let properties = schema.field("properties");
    for (name, wanted) in [("apiVersion", "string"), ("kind", "string"), ("metadata", "object")] {
        let property = properties.entry(name);
        property.field("type").must(
            property.is_null() || property["type"] == wanted,
            format_args!("must be {wanted}"),
        );
    }
}

/// The extensions that say how server-side apply divides a value.
fn check_topology(schema: Field) {
    let (list_type, keys, items) =
        (schema.field(LIST_TYPE), schema.field(MAP_KEYS), schema.field("items"));
    for (extension, wanted, choices) in [
        (MAP_TYPE, "object", &["atomic", "granular"][..]),
        (LIST_TYPE, "array", &["atomic", "set", "map"]),
    ] {
        if schema.field(extension).is_set() {
            require_type(schema, wanted, extension);
            schema.field(extension).one_of(choices);
        }
    }
    if keys.is_set() && list_type.required() {
        list_type.must(*list_type == "map", format_args!("must be map if {MAP_KEYS} is given"));
    }
    if matches!(list_type.text(), "set" | "map") {
        forbid(items, ["nullable"], "the items of a set or a keyed list cannot be null");
    }
    match (list_type.text(), items["type"].text()) {
        ("set", "object") => items
            .field(MAP_TYPE)
            .must(items[MAP_TYPE] == "atomic", "must be atomic for the items of a set"),
        ("set", "array") => {
            let inner = items.field(LIST_TYPE);
            inner.must(
                !inner.is_set() || *inner == "atomic",
                "must be atomic for the items of a set",
            );
        }
        ("map", kind) if keys.required() && items.is_object() => {
            items
                .field("type")
                .must(kind == "object", "must be object for the items of a keyed list");
            check_keys(keys, items);
        }
        _ => {}
    }
}

fn check_keys(keys: Field, items: Field) {
    if keys.items().len() > MAX_NAMES {
        return keys.invalid(format_args!("may have {MAX_NAMES} keys"));
    }
    let (properties, mut seen) = (items.field("properties"), BTreeSet::new());
    for name in keys.items().iter().map(Value::text) {
        let key = properties.entry(name);
        keys.must(seen.insert(name), "must not contain duplicate entries");
        keys.must(key.is_set(), "entries must all be names of item properties");
        key.field("type").must(
            !matches!(key["type"].text(), "array" | "object"),
            "must be a scalar type for a key",
        );
        if key.is_set() && key.get("default").is_none() && !items["required"].holds(name) {
            key.field("default").missing("a key must have a default or be a required property");
        }
        forbid(key, ["nullable"], "a key cannot be null");
    }
}
