//! Which redirects are followed, and what a request keeps when it goes to another host.

use http::header::{ACCEPT, CONTENT_TYPE, LOCATION, USER_AGENT};
use http::{HeaderMap, Method, Request, Response, Uri};

/// Where to send `request` next. With `None`, the response is the answer.
pub(super) fn target<A, B>(request: &Request<A>, response: &Response<B>) -> Option<Uri> {
    let keeps_method = match response.status().as_u16() {
        // These turn a write into a GET, whose success would be mistaken for the write's.
        301..=303 => matches!(*request.method(), Method::GET | Method::HEAD),
        307 | 308 => true,
        _ => false,
    };
    let location = response.headers().get(LOCATION).filter(|_| keeps_method)?;
    let target = resolve(request.uri(), location.to_str().ok()?)?;
    // Never from HTTPS to HTTP: the body may be a Secret, and the response could be forged.
    let is_as_safe =
        target.scheme_str() == Some("https") || target.scheme() == request.uri().scheme();
    let has_login = target.authority()?.as_str().contains('@');
    (is_as_safe && !has_login).then_some(target)
}

/// Dot segments are left to the server.
fn resolve(base: &Uri, location: &str) -> Option<Uri> {
    let scheme = base.scheme()?;
    let origin = format!("{scheme}://{}", base.authority()?);
    let first_segment = location.split(['/', '?', '#']).next()?;
    let absolute = match location.as_bytes() {
        [] => return None,
        _ if first_segment.contains(':') => location.to_owned(),
        [b'/', b'/', ..] => format!("{scheme}:{location}"),
        [b'/', ..] => format!("{origin}{location}"),
        [b'?', ..] => format!("{origin}{}{location}", base.path()),
        _ => format!("{origin}{}/{location}", base.path().rsplit_once('/')?.0),
    };
    absolute.parse().ok()
}

pub(super) fn is_same_origin(left: &Uri, right: &Uri) -> bool {
    let origin = |uri: &Uri| {
        let default_port = if uri.scheme_str() == Some("https") { ":443" } else { ":80" };
        let authority = uri.authority().map_or("", |authority| authority.as_str());
        let host = authority.strip_suffix(default_port).unwrap_or(authority);
        (uri.scheme().cloned(), host.to_ascii_lowercase())
    };
    origin(left) == origin(right)
}

/// The headers that are safe to send to another host: no credentials, and no impersonation.
pub(super) fn public_headers(headers: &HeaderMap) -> HeaderMap {
    let public =
        headers.iter().filter(|(name, _)| [ACCEPT, CONTENT_TYPE, USER_AGENT].contains(name));
    public.map(|(name, value)| (name.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_location_is_resolved_against_the_request_and_its_origin_is_compared_whole() {
        let request = Request::get("https://api.example/a/b?c").body(()).unwrap();
        for (location, expected) in [
            ("/x?y=https://z", Some(("https://api.example/x?y=https://z", true))),
            ("x", Some(("https://api.example/a/x", true))),
            ("?x", Some(("https://api.example/a/b?x", true))),
            ("https://API.example:443/x", Some(("https://API.example:443/x", true))),
            ("https://api.example:6443/", Some(("https://api.example:6443/", false))),
            ("//eu.api.example/x", Some(("https://eu.api.example/x", false))),
            ("https://api.example@other.example/", None),
            ("http://api.example/x", None),
            ("file:///x", None),
            ("other.example:443", None),
            ("/a b", None),
            ("", None),
        ] {
            let response = Response::builder().status(307).header(LOCATION, location);
            let found = target(&request, &response.body(()).unwrap())
                .map(|uri| (uri.to_string(), is_same_origin(request.uri(), &uri)));
            assert_eq!(found, expected.map(|(uri, same)| (uri.to_owned(), same)), "{location}");
        }
    }
}
