use serde_json::json;
use steadyloop::Random;

use super::*;

fn lines_and_values(bytes: &[u8]) -> Vec<(usize, Value)> {
    parse(bytes).unwrap().into_iter().map(|document| (document.line, document.value)).collect()
}

fn only(text: &str) -> Document {
    let [document] = parse(text.as_bytes()).unwrap().try_into().unwrap();
    document
}

#[track_caller]
fn from_response(text: impl AsRef<[u8]>, words: &str) {
    let error = parse(text.as_ref()).map(drop).unwrap_err().to_string();
    assert!(error.contains(words) && !error.contains("secret"), "{error}");
}

#[test]
fn files_read_alike_however_they_were_saved() {
    let clean = "# note\n---\n---\nmode: 0644\ntext: |\n  é\n---\nkey: 2\n";
    let expected = [(4, json!({"mode": 420, "text": "é\n"})), (8, json!({"key": 2}))];
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    let joined = clean.replace("---", "\u{feff}---");
    let little: Vec<_> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let big: Vec<_> = clean.encode_utf16().flat_map(u16::to_be_bytes).collect();
    for bytes in [clean.as_bytes(), windows.as_bytes(), joined.as_bytes(), &little, &big] {
        assert_eq!(lines_and_values(bytes), expected);
    }
    assert_eq!(lines_and_values(b""), []);
}

#[test]
fn json_streams_and_flow_style_yaml_both_read() {
    let expected = [(2, json!({"a": 1})), (4, json!({"b": 2}))];
    assert_eq!(lines_and_values(b"\n{\"a\":\n\t1}\n{\"b\": 2.0}\n"), expected);
    assert_eq!(lines_and_values(b"\n{a: 1}\n---\n{b: 2}\n"), expected);
}

/// The right-hand sides are what kubectl 1.34's decoder gives.
#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    let cases = r#"
        y=true | Off=false | yEs="yEs" | ~=null | nUll="nUll" | 0644=420 | 0o644=420 | 08=8 |
        -0x1f=-31 | 0b101=5 | 0x="0x" | 0x+1="0x+1" | 1_000=1000 | 1_0.5=10.5 | _1="_1" |
        1.0=1 | 1e3=1000 | .5=0.5 | -0.0=0 | 1.2.3="1.2.3" | 123e4567="123e4567" |
        +inf="+inf" | 1:30="1:30" | 2024-01-01="2024-01-01" |
        18446744073709551615=18446744073709551615 | 99999999999999999999999=1e23 | '1'="1" |
        !!str 1="1" | !!int '12'=12 | !Ref 1="1" | !!binary aGk=="hi" |
        !!timestamp 2024-01-01="2024-01-01"
    "#;
    for (yaml, json) in cases.split('|').map(|case| case.trim().rsplit_once('=').unwrap()) {
        let expected: Value = json.parse().unwrap();
        assert_eq!(only(&format!("v: {yaml}")).value["v"], expected, "{yaml}");
    }
}

#[test]
fn what_kubectl_reads_surprisingly_is_read_alike_with_a_warning() {
    for (text, value, warning) in [
        ("v: {on: 1}", json!({"true": 1}), r#""v.true" is what the key on means"#),
        ("v: {0644: 1}", json!({"420": 1}), r#""v.420" is what the key 0644 means"#),
        ("v: [{a: 1, a: 2}]", json!([{"a": 2}]), r#""v[0].a" is given twice"#),
        (r#"{"v": [{"a": 1, "a": 2}]}"#, json!([{"a": 2}]), r#""v[0].a" is given twice"#),
        ("x: &x {a: 1}\nv: {a: 2, <<: *x}", json!({"a": 1}), r#""v.<<" replaces the "a" above"#),
    ] {
        let document = only(text);
        assert_eq!(document.value["v"], value, "{text}");
        assert!(matches!(&document.warnings[..], [it] if it.starts_with(warning)), "{document:?}");
    }
}

#[test]
fn merge_keys_fill_in_and_the_first_source_wins() {
    let document = only("a: &a {x: 1, z: 1}\nb: &b {x: 2, w: 2}\nv: {<<: [*a, *b], z: 3, 80: c}");
    assert_eq!(document.value["v"], json!({"x": 1, "w": 2, "z": 3, "80": "c"}));
    assert_eq!(document.warnings, [""; 0]);
    assert_eq!(only("'<<': {a: 1}").value, json!({"<<": {"a": 1}}));
}

#[test]
fn an_error_gives_the_line_and_the_cause_and_no_value() {
    from_response("a: 1\ntoken: secret: b\n", "line 2: ");
    from_response("{\"a\":\n\"secret\" 1}", "line 2: expected `,` or `}`");
    from_response("{a: 1}\n---\na: [secret", "line 3: ");
    from_response(b"a: 1\nb: \xe9", "line 2: not UTF-8");
    from_response("a: 1\n\0b: 2", "line 2: not UTF-8");
    from_response("a: !!int secret", "does not fit its tag");
    from_response("a: &a [*a]", "inside its own anchor");
    from_response("a: {<<: 1}", "<< needs a mapping");
    from_response("a: [-f, -]", "needs quotes");
    from_response("a:\n\tb: 1", "line 2: tabs");
    from_response("```yaml\na: 1\n```", "line 1 is a Markdown fence");
    from_response("a:\u{a0}1\nb: 2", "line 1 has a no-break space");
    from_response("a:\n\u{a0}\u{a0}b: 2", "line 2 has a no-break space");
    from_response("a: {{ .Values.secret }}", "line 1 looks like a template");
    from_response("{\n// secret\n\"a\": 1}", "line 2 is a comment");
    from_response("// secret\n{\n\"a\": 1}", "line 1 is a comment");
    from_response(
        "kind: A\nmetadata: {}\nkind: B\nmetadata: {}\n",
        "put a line of --- between them",
    );
}

#[test]
fn nesting_is_limited_in_every_notation() {
    let list = |levels: usize, inner: &str| "[".repeat(levels) + inner + &"]".repeat(levels);
    only(&list(120, ""));
    only(&format!("{{\"a\": {}}}", list(119, "")));
    for text in [
        list(121, ""),
        list(100_000, ""),
        format!("{{\"a\": {}}}", list(100_000, "")),
        "- ".repeat(100_000),
        "<<: {".repeat(200) + &"}".repeat(200),
        format!("a: &a {}\nb: {}", list(70, ""), list(70, "*a")),
    ] {
        from_response(text, "more than 120 levels");
    }
}

#[test]
fn what_a_file_expands_to_is_limited() {
    let mut laughs = "a0: &a0 1\n".to_owned();
    for level in 1..20 {
        laughs += &format!("a{level}: &a{level} [{}]\n", format!("*a{}, ", level - 1).repeat(9));
    }
    from_response(laughs, "more than 500000 values in anchors and aliases");
    let (long, aliases) = ("x".repeat(100_000), "*a,".repeat(1000));
    from_response(format!("a: &a {long}\nb: [{aliases}]"), "bytes in anchors and aliases");
    from_response(
        format!("a: &a {{? {long} : 1}}\nb: [{aliases}]"),
        "bytes in anchors and aliases",
    );
    from_response(
        format!("{{\"a\": [{}0]}}", "{},".repeat(1_000_000)),
        "more than 1000000 mappings",
    );
}

#[test]
fn a_large_file_reads_as_a_small_one_does() {
    let yaml = "a: &a {x: [1, {y: 2}]}\nv: {<<: [*a], z: 3, z: 4}\n---\nb: 1\n";
    for text in [yaml, r#"{"a": [{"b": 1, "b": 2}]} {"c": 3}"#] {
        let large = text.to_owned() + &" ".repeat(LARGE_FILE);
        assert_eq!(parse(large.as_bytes()).unwrap(), parse(text.as_bytes()).unwrap());
    }
}

fn any_value(random: &Random, depth: usize) -> Value {
    let text = || ["", "y", "<<", "08", "é\n", "a: b", "#", "\u{feff}", "---"][random.below(9)];
    let inner = || any_value(random, depth + 1);
    match random.below(if depth < 4 { 7 } else { 5 }) {
        0 => Value::Null,
        1 => (random.below(2) == 0).into(),
        2 => (random.next_u64() as i64 >> random.below(64)).into(),
        3 => (random.below(100) as f64 + 0.25).into(),
        4 => text().into(),
        5 => (0..random.below(4)).map(|_| inner()).collect(),
        _ => (0..random.below(4)).map(|_| (text(), inner())).collect(),
    }
}

#[test]
fn json_reads_back_as_json_and_as_yaml_and_a_cut_one_is_refused() {
    for seed in 0..1000 {
        let random = Random::seeded(seed);
        let value = json!({ "v": any_value(&random, 0) });
        let text = format!("{value:#}");
        assert_eq!(only(&text).value, value, "seed {seed}");
        assert_eq!(only(&format!("# YAML\n{text}")).value, value, "seed {seed}");
        let cut = &text.as_bytes()[..1 + random.below(text.len() - 1)];
        assert!(parse(cut).is_err(), "seed {seed}");
    }
}
