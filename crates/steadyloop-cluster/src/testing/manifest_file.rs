//! Keeps a YAML file in step with the objects that a test computes.

use std::path::Path;
use std::{env, fs, io};

use serde::Serialize;
use serde_json::Value;
use steadyloop_kube::documents;

const UPDATE_VARIABLE: &str = "STEADYLOOP_UPDATE";
/// YAML 1.1, which kubectl reads, takes these for booleans or null.
const KEYWORDS: [&str; 9] = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"];

/// Checks that the YAML file at `path` holds just `objects`, in that order. Comments and layout do
/// not count. With `STEADYLOOP_UPDATE=1` in the environment, it rewrites a file that differs instead.
///
/// # Panics
///
/// If the file is stale, with the first field that differs, or cannot be read or written.
#[track_caller]
pub fn assert_manifest(path: impl AsRef<Path>, objects: impl IntoIterator<Item: Serialize>) {
    let path = path.as_ref();
    let objects: Result<Vec<Value>, _> = objects.into_iter().map(serde_json::to_value).collect();
    let objects = super::objects::succeeded(objects);
    let Err(why) = compare(path, &objects) else { return };
    if env::var_os(UPDATE_VARIABLE).is_none_or(|value| value != "1") {
        panic!(
            "{} is stale: {why}\nRun the test with {UPDATE_VARIABLE}=1 to rewrite it.",
            path.display()
        );
    }
    if let Err(error) = write(path, &objects) {
        panic!("cannot write {}: {error}", path.display());
    }
}

fn compare(path: &Path, objects: &[Value]) -> Result<(), String> {
    let bytes = fs::File::open(path).and_then(documents::read_bounded);
    let found = documents::parse(&bytes.map_err(|error| error.to_string())?).map_err(|fault| {
        fault.line.map(|line| format!("line {line}: ")).unwrap_or_default() + &fault.message
    })?;
    for (document, wanted) in found.iter().zip(objects) {
        if let Some(difference) = difference("", Some(&document.value), Some(wanted)) {
            return Err(format!("in the object at line {}, {difference}", document.line));
        }
    }
    if found.len() != objects.len() {
        return Err(format!("it has {} objects, and should have {}", found.len(), objects.len()));
    }
    Ok(())
}

fn difference(path: &str, found: Option<&Value>, wanted: Option<&Value>) -> Option<String> {
    match (found, wanted) {
        (Some(Value::Object(found)), Some(Value::Object(wanted))) => (wanted
            .keys()
            .chain(found.keys()))
        .find_map(|key| difference(&format!("{path}.{key}"), found.get(key), wanted.get(key))),
        (Some(Value::Array(found)), Some(Value::Array(wanted))) => {
            (0..found.len().max(wanted.len()))
                .find_map(|at| difference(&format!("{path}[{at}]"), found.get(at), wanted.get(at)))
        }
        // A schema's bounds are floats, which are read back as integers if they are whole.
        (Some(Value::Number(found)), Some(Value::Number(wanted)))
            if (found.is_f64() || wanted.is_f64()) && found.as_f64() == wanted.as_f64() =>
        {
            None
        }
        _ => (found != wanted).then(|| {
            let [found, wanted] =
                [found, wanted].map(|side| side.map_or("absent".into(), Value::to_string));
            format!("{path} is {found}, and should be {wanted}")
        }),
    }
}

fn write(path: &Path, objects: &[Value]) -> io::Result<()> {
    let mut text = format!("# Generated. To rewrite it, run the tests with {UPDATE_VARIABLE}=1.\n");
    for object in objects {
        text += &format!("---\n{}\n", lines(object).join("\n"));
    }
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(path, text)
}

/// Block style, laid out as kubectl does.
fn lines(value: &Value) -> Vec<String> {
    let indented = |first: &str, rest: &str, value: &Value| {
        let prefixes = [first].into_iter().chain(std::iter::repeat(rest));
        Vec::from_iter(prefixes.zip(lines(value)).map(|(prefix, line)| format!("{prefix}{line}")))
    };
    let field = |(key, value): (&String, &Value)| {
        let key = scalar(key);
        let indent = match value {
            Value::Object(fields) if !fields.is_empty() => "  ",
            Value::Array(items) if !items.is_empty() => "",
            _ => return indented(&format!("{key}: "), "", value),
        };
        [vec![format!("{key}:")], indented(indent, indent, value)].concat()
    };
    match value {
        Value::Object(fields) if !fields.is_empty() => fields.iter().flat_map(field).collect(),
        Value::Array(items) if !items.is_empty() => {
            items.iter().flat_map(|item| indented("- ", "  ", item)).collect()
        }
        Value::String(text) => vec![scalar(text)],
        other => vec![other.to_string()],
    }
}

/// Quoted, unless it can be nothing but a string.
fn scalar(text: &str) -> String {
    let is_plain = text.starts_with(|first: char| first.is_ascii_alphabetic() || first == '/')
        && text.chars().all(|letter| letter.is_ascii_alphanumeric() || "-./_".contains(letter))
        && !KEYWORDS.contains(&&*text.to_lowercase());
    if is_plain {
        return text.to_owned();
    }
    // JSON leaves these as they are, and YAML refuses them or takes them for line breaks.
    let escape = |letter: char| match letter {
        '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
            format!("\\u{:04x}", u32::from(letter))
        }
        _ => letter.to_string(),
    };
    Value::from(text).to_string().chars().map(escape).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_is_written_reads_back() {
        let texts = [
            "",
            "No",
            "~",
            "1e3",
            "0o7",
            "12:30",
            "a: b",
            "a #b",
            "- a",
            " a\n\"b\"\\\n",
            "é\u{85}\u{7f}\u{2028}😀",
        ];
        let keyed = Value::from_iter(texts.map(|text| (text, text)));
        let nested = json!([[], {}, [[1, 2.5], null], { "a": [{ "b": { "c": true }, "d": 0.0 }] }]);
        let objects = [json!({ "texts": texts, "keyed": keyed }), json!({ "nested": nested })];
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("new/all.yaml");
        write(&path, &objects).unwrap();
        assert_eq!(compare(&path, &objects), Ok(()));
    }

    #[test]
    fn only_a_difference_in_content_is_stale() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("role.yaml");
        let role = |verbs: &[&str]| json!({ "rules": [{ "verbs": verbs }] });
        assert!(compare(&path, &[role(&[])]).is_err());
        fs::write(&path, "\u{feff}# mine\r\nrules: [{verbs: [get]}]\r\n").unwrap();
        assert_eq!(compare(&path, &[role(&["get"])]), Ok(()));
        let stale = [
            (vec![role(&["get", "list"])], r#".rules[0].verbs[1] is absent, and should be "list""#),
            (vec![json!({})], r#".rules is [{"verbs":["get"]}], and should be absent"#),
            (vec![role(&["get"]); 2], "it has 1 objects, and should have 2"),
        ];
        for (objects, why) in stale {
            let found = compare(&path, &objects).unwrap_err();
            assert!(found.ends_with(why), "{found}");
        }
    }
}
