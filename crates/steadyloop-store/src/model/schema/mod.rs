//! The shapes of objects, built-in and custom alike, compiled from OpenAPI.

mod builtin;

mod constraints;
mod go_syntax;
mod pattern;

use std::sync::{Arc, LazyLock};

use hashbrown::HashMap;

pub(crate) use builtin::{builtin_definition, metadata, of_builtin, openapi_of_builtin};

pub(crate) use builtin::schema_of_schemas;
pub(crate) use constraints::{Constraints, Program, Rule};
pub(crate) use pattern::{Matcher, Pattern, Syntax};
use smol_str::SmolStr;

use crate::model::Value;

/// What a value may hold, and how it is merged. The default allows anything. Cheap to clone.
#[derive(Clone, Debug, Default)]
pub(crate) struct Schema {
    pub(crate) shape: Shape,
    pub(crate) properties: Arc<HashMap<SmolStr, Schema>>,
    /// The properties that have a default.
    pub(crate) defaults: Value,
    /// The items of a list, or the values of a map.
    pub(crate) element: Option<Arc<Schema>>,
    /// What takes the place of an element that is null.
    pub(crate) element_default: Value,
    pub(crate) nullable: bool,
    /// It comes from a definition, so it may be newer than the values that it describes.
    pub(crate) is_custom: bool,
    /// It has an `apiVersion`, a `kind` and `metadata`.
    pub(crate) is_resource: bool,
    /// It is such a resource within another.
    pub(crate) is_embedded: bool,
    /// It has CEL rules, or a schema within it has.
    pub(crate) has_rules: bool,
    pub(crate) keeps_unknown: bool,
    /// Go leaves this field out when it is empty, zero or false, so a real server does.
    pub(crate) omits_zero: bool,
    pub(crate) ownership: Ownership,
    pub(crate) strategy: Strategy,
    pub(crate) constraints: Option<Arc<Constraints>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) enum Shape {
    #[default]
    Any,
    Object,
    List,
    Text,
    Boolean,
    Int32,
    Int64,
    Number,
    IntOrText,
    Int32OrText,
    Quantity,
    Time,
    MicroTime,
    Base64,
    /// A schema in a definition. It contains itself, so [`schema_of_schemas`] is looked up at each level.
    Schema,
}

/// How server-side apply divides a value among managers.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Ownership {
    /// An object field by field, and anything else whole.
    #[default]
    Usual,
    Whole,
    ByValue,
    ByKeys(Arc<[SmolStr]>),
}

/// How a strategic merge patch treats a value.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) enum Strategy {
    /// Objects are merged, and anything else is replaced.
    #[default]
    Usual,
    Replace,
    MergeByValue,
    MergeByKey(Arc<str>),
}

static ANY: LazyLock<Schema> = LazyLock::new(Schema::default);

impl Schema {
    /// The schema of a custom resource, from its definition's `openAPIV3Schema`.
    pub(crate) fn of_custom(openapi: &Value) -> Self {
        let mut schema = Self::from_openapi(openapi);
        schema.embed_resource();
        schema
    }

    fn from_openapi(openapi: &Value) -> Self {
        let blank = Self { is_custom: true, ..Self::default() };
        let mut schema = blank.with(openapi, &mut |_, inner| Self::from_openapi(inner));
        if schema.shape == Shape::Int32 {
            // A real server does not hold a custom resource to the range.
            schema.shape = Shape::Int64;
        }
        let mut parts = schema.properties.values().chain(schema.element.as_deref());
        schema.has_rules = !schema.rules().is_empty() || parts.any(|part| part.has_rules);
        schema
    }

    /// Lays what `openapi` says over this schema. `inner` compiles a field, or an element (no name).
    fn with(mut self, openapi: &Value, inner: &mut dyn FnMut(&str, &Value) -> Self) -> Self {
        self.shape = shape(openapi).unwrap_or(self.shape);
        if let properties @ Value::Object(_) = &openapi["properties"] {
            let compiled =
                properties.entries().map(|(name, each)| (name.clone(), inner(name, each)));
            self.properties = Arc::new(compiled.collect());
            self.defaults = (properties.entries())
                .filter_map(|(name, each)| Some((name.clone(), each.get("default")?.clone())))
                .collect();
        }
        let element = [&openapi["items"], &openapi["additionalProperties"]];
        if let Some(element) = element.into_iter().find(|each| each.is_object() || each.is_true()) {
            self.element = Some(Arc::new(inner("", element)));
            self.element_default = element["default"].clone();
        }
        self.nullable |= openapi["nullable"].is_true();
        self.keeps_unknown |= openapi["x-kubernetes-preserve-unknown-fields"].is_true();
        self.ownership = ownership(openapi).unwrap_or(self.ownership);
        self.strategy = strategy(openapi);
        self.constraints = Constraints::of(openapi).map(Arc::new).or(self.constraints);
        if openapi["x-kubernetes-embedded-resource"].is_true() {
            self.embed_resource();
            self.is_embedded = true;
        }
        self
    }

    /// Adds the three fields that every object has.
    fn embed_resource(&mut self) {
        let properties = Arc::make_mut(&mut self.properties);
        for name in ["apiVersion", "kind"] {
            properties
                .entry(name.into())
                .or_insert_with(|| Self { shape: Shape::Text, ..Self::default() });
        }
        let mut merged: Self = metadata().clone();
        // A definition can constrain the metadata, such as a name's length, but not change its shape.
        if let Some(declared) = properties.remove("metadata") {
            for (name, field) in Arc::make_mut(&mut merged.properties) {
                if let Some(declared) = declared.properties.get(name) {
                    field.constrain_like(declared);
                }
            }
            merged.constrain_like(&declared);
        }
        properties.insert("metadata".into(), merged);
        (self.shape, self.is_resource) = (Shape::Object, true);
    }

    fn constrain_like(&mut self, other: &Self) {
        (self.constraints, self.has_rules) = (other.constraints.clone(), other.has_rules);
    }

    /// The schema of a field or of a map's value.
    pub(crate) fn field(&self, name: &str) -> &Self {
        self.properties.get(name).unwrap_or_else(|| self.element())
    }

    /// The `type` of a custom schema.
    pub(crate) fn type_name(&self) -> &'static str {
        match self.shape {
            Shape::Object => "object",
            Shape::List => "array",
            Shape::Text | Shape::Base64 => "string",
            Shape::Boolean => "boolean",
            Shape::Int32 | Shape::Int64 => "integer",
            Shape::Number => "number",
            _ => "",
        }
    }

    pub(crate) fn declares(&self, name: &str) -> bool {
        self.properties.contains_key(name)
    }

    pub(crate) fn element(&self) -> &Self {
        self.element.as_deref().unwrap_or(&ANY)
    }
}

fn shape(openapi: &Value) -> Option<Shape> {
    Some(match (openapi["type"].text(), openapi["format"].text()) {
        _ if openapi["x-kubernetes-int-or-string"].is_true() => Shape::IntOrText,
        ("object", _) => Shape::Object,
        ("array", _) => Shape::List,
        ("string", "byte") => Shape::Base64,
        ("string", _) => Shape::Text,
        ("boolean", _) => Shape::Boolean,
        ("integer", "int32") => Shape::Int32,
        ("integer", _) => Shape::Int64,
        ("number", _) => Shape::Number,
        _ => return None,
    })
}

fn ownership(openapi: &Value) -> Option<Ownership> {
    let keys = || {
        let keys = openapi["x-kubernetes-list-map-keys"].items();
        keys.iter().map(|key| key.text().into()).collect()
    };
    match (openapi["x-kubernetes-list-type"].text(), openapi["x-kubernetes-map-type"].text()) {
        ("map", _) => Some(Ownership::ByKeys(keys())),
        ("set", _) => Some(Ownership::ByValue),
        (_, "atomic") => Some(Ownership::Whole),
        (_, "granular") => Some(Ownership::Usual),
        _ => None,
    }
}

fn strategy(openapi: &Value) -> Strategy {
    let strategy = openapi["x-kubernetes-patch-strategy"].text();
    match openapi["x-kubernetes-patch-merge-key"].as_str() {
        _ if strategy == "replace" => Strategy::Replace,
        _ if !strategy.contains("merge") => Strategy::Usual,
        Some(key) => Strategy::MergeByKey(key.into()),
        None => Strategy::MergeByValue,
    }
}
