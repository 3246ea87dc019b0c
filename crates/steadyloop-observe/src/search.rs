//! Which keys `/state.json?key=TEXT` asks for.

use crate::query::Query;

pub(crate) struct Search {
    /// A key's whole text, with or without a string's quotes.
    pub(crate) text: String,
    /// As it was typed, and as `Debug` escapes it within a key. In lower case unless it is exact.
    spellings: [String; 2],
    is_exact: bool,
}

impl Search {
    pub(crate) fn of(query: &Query<'_>) -> Option<Self> {
        let (asked, is_exact) =
            (query.get("key")?, query.get("exact").is_some_and(|value| value != "false"));
        // A pasted key often brings a space or a line end along.
        let text = if is_exact { &*asked } else { asked.trim() };
        let quoted = format!("{text:?}");
        let is_quoted = text.len() > 1 && text.starts_with('"') && text.ends_with('"');
        let spellings = if is_exact && is_quoted {
            [text, text].map(str::to_owned)
        } else if is_exact {
            [text.to_owned(), quoted]
        } else {
            [text, &quoted[1..quoted.len() - 1]].map(str::to_lowercase)
        };
        (is_exact || !text.is_empty()).then(|| Self { text: text.to_owned(), spellings, is_exact })
    }

    pub(crate) fn finds(&self, key: &str) -> bool {
        if self.is_exact {
            return self.spellings.iter().any(|spelling| spelling == key);
        }
        let key = key.to_lowercase();
        self.spellings.iter().any(|spelling| key.contains(spelling))
    }
}
