//! Seeded mutations of valid objects, sent to the store and to a real server.
//!
//! The two agree on a case if they answer with the same code and, for a write that succeeds, with
//! the same object. `STEADYLOOP_SEEDS=FROM..TO` chooses the cases. `STEADYLOOP_ANSWERS=FILE` keeps
//! the real server's answers, so that a later run needs the server only for cases that are new.

mod case;
mod mutation;
mod patches;

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::Write;
use std::ops::Range;
use std::{env, fs};

use serde_json::{Value, json};
use steadyloop_tests::ControlPlane;

use super::transcript::{PROTECTION, compare};
use case::{Case, Samples};

#[test]
#[ignore = "needs a real API server"]
fn the_store_agrees_with_the_real_server_on_99_of_100_mutations() {
    let (samples, store, seeds) = (Samples::load(), super::embedded(), seeds());
    samples.create_namespaces(&store);
    let server = LazyCell::new(|| {
        let plane = ControlPlane::start();
        let client = plane.client();
        samples.create_namespaces(&client);
        (plane, client)
    });
    let mut answers = Answers::open();
    let (mut agreed, mut accepted, mut invalid, mut same_field) = (0, 0, 0, 0);
    let mut agreed_accepted = 0;
    for seed in seeds.clone() {
        let case = samples.case(seed);
        let theirs = answers.to(&case, || case.run(&server.1));
        let ours = case.run(&store);
        let differences = differences(&case, &theirs, &ours);
        if differences.is_empty() {
            agreed += 1;
            agreed_accepted += usize::from(is_success(theirs.0));
        } else {
            println!(
                "seed {seed}: {:.600}\n    {:.900}",
                case.summary(),
                differences.join("\n    ")
            );
        }
        accepted += usize::from(is_success(theirs.0));
        if theirs.0 == 422 && ours.0 == 422 && !blamed(&theirs.1).is_empty() {
            invalid += 1;
            same_field +=
                usize::from(blamed(&ours.1).iter().any(|field| blamed(&theirs.1).contains(field)));
        }
    }
    let total = seeds.count();
    println!(
        "agreed on {agreed} of {total}, and on {agreed_accepted} of the {accepted} that the real server accepted"
    );
    println!("both blamed a field in {invalid}, and the same one in {same_field}");
    assert!(agreed * 100 >= total * 99);
}

/// A hang-up has the code 0.
fn is_success(code: u16) -> bool {
    (200..300).contains(&code)
}

fn seeds() -> Range<u64> {
    let text = env::var("STEADYLOOP_SEEDS").unwrap_or_else(|_| "0..600".into());
    let range =
        text.split_once("..").and_then(|(from, to)| Some(from.parse().ok()?..to.parse().ok()?));
    range.filter(|range| !range.is_empty()).expect("STEADYLOOP_SEEDS is a range such as 0..10000")
}

fn blamed(status: &Value) -> Vec<&str> {
    let causes = status["details"]["causes"].as_array().into_iter().flatten();
    causes.filter_map(|cause| cause["field"].as_str()).collect()
}

fn differences(case: &Case, theirs: &(u16, Value), ours: &(u16, Value)) -> Vec<String> {
    let mut found = Vec::new();
    if theirs.0 != ours.0 {
        let verdict = |(code, body): &(u16, Value)| {
            let message = body["message"].as_str().filter(|_| !is_success(*code));
            format!("{code} {:.400}", message.unwrap_or_default())
        };
        found.extend([format!("there: {}", verdict(theirs)), format!("here: {}", verdict(ours))]);
    } else if is_success(theirs.0) {
        let sent = format!("{case:?}");
        compare("", &comparable(&theirs.1, &sent), &comparable(&ours.1, &sent), &mut found);
    }
    found
}

/// The object without what each server chooses for itself.
fn comparable(object: &Value, sent: &str) -> Value {
    let mut text = object.to_string();
    for field in ["uid", "name"] {
        if let Some(chosen) = object["metadata"][field].as_str().filter(|text| !sent.contains(text))
        {
            text = text.replace(chosen, field);
        }
    }
    let mut object: Value = serde_json::from_str(&text).unwrap();
    object["metadata"]["resourceVersion"].take();
    object["metadata"]["managedFields"].take();
    mask("", &mut object, sent);
    object
}

fn mask(name: &str, value: &mut Value, sent: &str) {
    match value {
        Value::Array(items) => {
            items.retain(|item| !PROTECTION.iter().any(|finalizer| item == finalizer));
            items.iter_mut().for_each(|item| mask(name, item, sent));
        }
        Value::Object(fields) => fields.retain(|name, field| {
            mask(name, field, sent);
            !field.is_null() && *field != json!([])
        }),
        Value::Null => {}
        _ => {
            let is_time = name.ends_with("Time") || name.ends_with("Timestamp");
            let is_allocated = name.starts_with("clusterIP") || name.ends_with("odePort");
            if (is_time || is_allocated) && !sent.contains(&value.to_string()) {
                *value = "…".into();
            }
        }
    }
}

/// The real server's answers, by a hash of the case.
struct Answers {
    known: BTreeMap<u64, (u16, Value)>,
    file: Option<fs::File>,
}

impl Answers {
    fn open() -> Self {
        let path = env::var_os("STEADYLOOP_ANSWERS");
        let file = path
            .as_ref()
            .map(|path| fs::File::options().create(true).append(true).open(path).unwrap());
        let text = path.map(|path| fs::read_to_string(path).unwrap()).unwrap_or_default();
        Self {
            known: text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect(),
            file,
        }
    }

    fn to(&mut self, case: &Case, ask: impl FnOnce() -> (u16, Value)) -> (u16, Value) {
        let mut hasher = DefaultHasher::new();
        format!("{case:?}").hash(&mut hasher);
        self.known.remove(&hasher.finish()).unwrap_or_else(|| {
            let answer = ask();
            if let Some(file) = &mut self.file {
                file.write_all(format!("{}\n", json!([hasher.finish(), answer])).as_bytes())
                    .unwrap();
            }
            answer
        })
    }
}
