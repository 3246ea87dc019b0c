//! A request's query string.

use std::borrow::Cow;

pub(crate) struct Query<'a>(pub(crate) &'a str);

impl<'a> Query<'a> {
    pub(crate) fn get(&self, name: &str) -> Option<Cow<'a, str>> {
        form_urlencoded::parse(self.0.as_bytes())
            .find(|(other, _)| other == name)
            .map(|(_, value)| value)
    }
}
