//! The shapes of objects, built-in and custom alike, compiled from OpenAPI.

mod builtin;

mod constraints;

use std::sync::{Arc, LazyLock};

use hashbrown::HashMap;

pub(crate) use builtin::{builtin_definition, metadata, of_builtin, openapi_of_builtin};

pub(crate) use constraints::{Constraints, Pattern};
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
    pub(crate) nullable: bool,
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
        Self::default().with(openapi, &mut |_, inner| Self::from_openapi(inner))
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
        }
        self.nullable |= openapi["nullable"].is_true();
        self.keeps_unknown |= openapi["x-kubernetes-preserve-unknown-fields"].is_true();
        self.ownership = ownership(openapi).unwrap_or(self.ownership);
        self.strategy = strategy(openapi);
        self.constraints = Constraints::of(openapi).map(Arc::new).or(self.constraints);
        if openapi["x-kubernetes-embedded-resource"].is_true() {
            self.embed_resource();
        }
        self
    }

    /// Adds the three fields that every object has.
    fn embed_resource(&mut self) {
        let properties = Arc::make_mut(&mut self.properties);
        for name in ["apiVersion", "kind"] {
            properties.insert(name.into(), Self { shape: Shape::Text, ..Self::default() });
        }
        properties.insert("metadata".into(), metadata().clone());
        self.shape = Shape::Object;
    }

    /// The schema of a field or of a map's value.
    pub(crate) fn field(&self, name: &str) -> &Self {
        self.properties.get(name).unwrap_or_else(|| self.element())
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
