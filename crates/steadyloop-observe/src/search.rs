//! Which keys `/state.json?key=TEXT` asks for.

use steadyloop::observe::ControllerStatus;

use crate::query::Query;

/// Looking a key up may read every key of a controller. A larger one must be asked for by name.
const MOST_KEYS_UNASKED: usize = 20_000;

pub(crate) struct Search {
    /// A key's whole text, with or without a string's quotes.
    pub(crate) text: String,
    /// As it was typed, and as `Debug` escapes it within a key. In lower case unless it is exact.
    spellings: [String; 2],
    is_exact: bool,
    controller: Option<String>,
}

impl Search {
    pub(crate) fn of(query: &Query<'_>) -> Option<Self> {
        let (asked, is_exact) =
            (query.get("key")?, query.get("exact").is_some_and(|value| value != "false"));
        // A pasted key often brings a space or a line end along.
        let text = if is_exact { &*asked } else { asked.trim() };
        let quoted = format!("{text:?}");
        let spellings = if is_exact {
            [text.to_owned(), quoted]
        } else {
            [text, &quoted[1..quoted.len() - 1]].map(str::to_lowercase)
        };
        (is_exact || !text.is_empty()).then(|| Self {
            text: text.to_owned(),
            spellings,
            is_exact,
            controller: query.get("controller").map(String::from),
        })
    }

    pub(crate) fn looks_into(&self, status: &ControllerStatus) -> bool {
        self.controller.as_deref() == Some(&status.name)
            || status.depth + status.deferred + status.delayed + status.failing_count
                <= MOST_KEYS_UNASKED
    }

    pub(crate) fn finds(&self, key: &str) -> bool {
        if self.is_exact {
            return self.spellings.iter().any(|spelling| spelling == key);
        }
        let key = key.to_lowercase();
        self.spellings.iter().any(|spelling| key.contains(spelling))
    }
}
