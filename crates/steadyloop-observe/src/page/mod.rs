//! The live page, as one document, so that it works wherever `/` and `/state.json` are forwarded.
//!
//! Its scripts are ES modules that import each other by name. An import map holds each as a `data:` URL.

use percent_encoding::{AsciiSet, CONTROLS, utf8_percent_encode};
use serde_json::{Map, Value, json};

/// What a URL or a script element would read as something else.
const RESERVED: &AsciiSet = &CONTROLS.add(b'%').add(b'#').add(b'?').add(b'<');

const MODULES: [(&str, &str); 9] = [
    ("attention", include_str!("attention.js")),
    ("controllers", include_str!("controllers.js")),
    ("format", include_str!("format.js")),
    ("hold", include_str!("hold.js")),
    ("main", include_str!("main.js")),
    ("parts", include_str!("parts.js")),
    ("preact", include_str!("vendor/preact.js")),
    ("routes", include_str!("routes.js")),
    ("views", include_str!("views.js")),
];

pub(crate) fn html() -> String {
    let url = |text| {
        format!("data:text/javascript;charset=utf-8,{}", utf8_percent_encode(text, RESERVED))
    };
    let imports: Map<String, Value> =
        MODULES.into_iter().map(|(name, text)| (name.to_owned(), url(text).into())).collect();
    format!(
        r#"{}<style>{}</style><script type="importmap">{}</script><script type="module">import "main";</script>"#,
        include_str!("index.html"),
        include_str!("style.css"),
        json!({ "imports": imports }),
    )
}
