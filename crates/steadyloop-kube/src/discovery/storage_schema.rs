//! Keeps the storage version of a definition from pruning the fields of its other versions.
//!
//! With no conversion webhook, a server stores each object under the storage version's schema,
//! whichever version it was written in, and silently drops what that schema lacks.

use serde_json::{Value, json};

const PRESERVE: &str = "x-kubernetes-preserve-unknown-fields";

/// Widens the storage version's schema in a definition's `spec` to hold every served version.
pub(super) fn make_room_for_all_versions(spec: &mut Value) -> Result<(), String> {
    if spec["conversion"]["strategy"] == "Webhook" {
        return Ok(());
    }
    let versions = spec["versions"].as_array_mut().into_iter().flatten();
    let (mut stored, others): (Vec<_>, Vec<_>) = versions.partition(|each| each["storage"] == true);
    let [stored] = &mut stored[..] else { return Ok(()) };
    let name: Value = stored["name"].clone();
    let Some(schema) = stored.pointer_mut("/schema/openAPIV3Schema") else { return Ok(()) };
    for other in others.iter().map(|other| &**other).filter(|other| other["served"] == true) {
        make_room(schema, &other["schema"]["openAPIV3Schema"], "").map_err(|path| {
            format!(
                "{path} of version {} has another shape in the storage version {name}, and would \
                 be lost: rename the field, or add a conversion webhook",
                other["name"]
            )
        })?;
    }
    Ok(())
}

/// `Err` holds the path of a field for which there can be no room.
fn make_room(stored: &mut Value, other: &Value, path: &str) -> Result<(), String> {
    let is_open: bool = stored[PRESERVE] == true;
    // Pruning removes only the fields of objects.
    let has_parts =
        other["type"] == "object" || other["type"] == "array" || other[PRESERVE] == true;
    let is_described = ["properties", "additionalProperties", "items"].map(|key| stored.get(key));
    if !has_parts || (is_open && is_described.iter().all(Option::is_none)) {
        return Ok(());
    }
    if other.get("type").is_some_and(|kind| *kind != stored["type"]) {
        return Err(path.to_owned());
    }
    for (key, step) in [("items", "[]"), ("additionalProperties", ".*")] {
        match (stored.get_mut(key).filter(|inner| inner.is_object()), other.get(key)) {
            (Some(inner), Some(theirs)) => make_room(inner, theirs, &format!("{path}{step}"))?,
            (None, Some(_)) => stored[PRESERVE] = true.into(),
            (_, None) => {}
        }
    }
    if other[PRESERVE] == true {
        stored[PRESERVE] = true.into();
    }
    for (name, theirs) in other["properties"].as_object().into_iter().flatten() {
        if path.is_empty() && ["apiVersion", "kind", "metadata"].contains(&name.as_str()) {
            continue;
        }
        let path = format!("{path}.{name}");
        if stored["additionalProperties"].is_object() {
            make_room(&mut stored["additionalProperties"], theirs, &path)?;
        } else if stored["properties"][name].is_object() {
            make_room(&mut stored["properties"][name], theirs, &path)?;
        } else {
            // With no type, it brings no default and no rule to the storage version.
            stored["properties"][name] = json!({ PRESERVE: true, "nullable": true });
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn widened(stored: Value, other: Value, is_served: bool) -> Result<Value, String> {
        let version = |name: &str, spec: Value, storage: bool| {
            let schema = json!({ "openAPIV3Schema": object(json!({ "spec": spec })) });
            json!({ "name": name, "storage": storage, "served": is_served, "schema": schema })
        };
        let mut spec =
            json!({ "versions": [version("v2", stored, true), version("v1", other, false)] });
        make_room_for_all_versions(&mut spec)?;
        Ok(spec["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["spec"].take())
    }

    fn object(properties: Value) -> Value {
        json!({ "type": "object", "properties": properties })
    }

    #[test]
    fn room_is_made_inside_lists_and_maps_for_served_versions_only() {
        let nested = |fields: Value| {
            let map = json!({ "type": "object", "additionalProperties": object(fields) });
            json!({ "type": "array", "items": map })
        };
        let (text, room) =
            (json!({ "type": "string" }), json!({ PRESERVE: true, "nullable": true }));
        let (new, old) = (nested(json!({ "a": text })), nested(json!({ "b": object(json!({})) })));
        let wide = nested(json!({ "a": text, "b": room }));
        assert_eq!(widened(new.clone(), old.clone(), true).unwrap(), wide);
        assert_eq!(widened(wide.clone(), old.clone(), true).unwrap(), wide);
        assert_eq!(widened(new.clone(), old, false).unwrap(), new);
    }

    #[test]
    fn a_field_that_cannot_be_held_is_named() {
        let [new, old] = [json!({ "type": "string" }), object(json!({}))]
            .map(|source| object(json!({ "source": source })));
        let why = widened(new, old, true).unwrap_err();
        assert!(why.starts_with(r#".spec.source of version "v1" has another shape"#), "{why}");
    }
}
