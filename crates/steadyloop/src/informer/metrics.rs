//! What an informer counts for its manager's `/metrics`.

use crate::observe::meter::{Family, Kind, Label};

const SOURCE: Label = Label { name: "source", most_values: 1024 };

pub(super) static LISTS: Family = Family {
    name: "steadyloop_source_lists",
    help: "Lists that informers began.",
    kind: Kind::Counter,
    labels: &[SOURCE],
};

pub(super) static WATCH_RESTARTS: Family = Family {
    name: "steadyloop_source_watch_restarts",
    help: "Watches that informers opened after their first.",
    kind: Kind::Counter,
    labels: &[SOURCE],
};
