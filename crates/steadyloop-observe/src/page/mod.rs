//! The live page's files, which are part of the binary.
//!
//! Each is served as `/?file=NAME`, so that a server that forwards only the documented paths has them too.

const SCRIPT: &str = "text/javascript; charset=utf-8";

/// The content type and the text. The page itself has an empty name.
pub(crate) fn file(name: &str) -> Option<(&'static str, &'static str)> {
    Some(match name {
        "" => ("text/html; charset=utf-8", include_str!("index.html")),
        "style.css" => ("text/css; charset=utf-8", include_str!("style.css")),
        "attention.js" => (SCRIPT, include_str!("attention.js")),
        "controllers.js" => (SCRIPT, include_str!("controllers.js")),
        "format.js" => (SCRIPT, include_str!("format.js")),
        "hold.js" => (SCRIPT, include_str!("hold.js")),
        "main.js" => (SCRIPT, include_str!("main.js")),
        "parts.js" => (SCRIPT, include_str!("parts.js")),
        "preact.js" => (SCRIPT, include_str!("vendor/preact.js")),
        "routes.js" => (SCRIPT, include_str!("routes.js")),
        "views.js" => (SCRIPT, include_str!("views.js")),
        _ => return None,
    })
}
