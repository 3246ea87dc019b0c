//! Objects as the rows that `kubectl get` prints.

mod cells;
mod columns;
mod json_path;

use jiff::Timestamp;

use crate::model::{Resource, Value, json, plain};

/// An object, at the moment when it is shown.
#[derive(Clone, Copy)]
pub(crate) struct Row<'a> {
    pub(crate) object: &'a Value,
    pub(crate) now: Timestamp,
}

pub(crate) struct Column<'a> {
    name: &'a str,
    cell: Cell<'a>,
    /// Shown only with `-o wide`.
    wide: bool,
}

/// How a cell is made. The texts are JSONPaths.
#[derive(Clone, Copy)]
enum Cell<'a> {
    /// Every value found, with commas between, or the second text if there is none.
    Text(&'a str, &'a str),
    Number(&'a str),
    Age(&'a str),
    Selector(&'a str),
    /// Two numbers, as `2/3`.
    Ratio(&'a str, &'a str),
    /// The first value found, as a custom kind's column of this type.
    Custom(&'a str, &'a str),
    Computed(fn(Row) -> String),
}

pub(crate) fn columns(resource: &Resource) -> Vec<Column<'_>> {
    let declared = resource.definition["additionalPrinterColumns"].items();
    let mut columns = match resource.builtin_kind() {
        "" if declared.is_empty() => vec![columns::AGE],
        "" => declared.iter().map(Column::declared).collect(),
        kind => columns::of(kind),
    };
    // An event's name says little, so it comes last and only in wide tables.
    let of_events = resource.builtin_kind() == "Event";
    let name = Column { name: "Name", cell: Cell::Text(".metadata.name", ""), wide: of_events };
    columns.insert(if of_events { columns.len() } else { 0 }, name);
    columns
}

impl<'a> Column<'a> {
    fn declared(column: &'a Value) -> Self {
        let cell = Cell::Custom(column["jsonPath"].text(), column["type"].text());
        Self { name: column["name"].text(), cell, wide: column["priority"].int() > 0 }
    }

    pub(crate) fn definition(&self) -> Value {
        let kind = match self.cell {
            Cell::Number(_) => "integer",
            Cell::Custom(_, kind) => kind,
            _ => "string",
        };
        let format = if self.name == "Name" { "name" } else { "" };
        json!({
            "name": self.name, "type": kind, "format": format, "description": "",
            "priority": u8::from(self.wide),
        })
    }

    pub(crate) fn cell(&self, row: Row) -> Value {
        match self.cell {
            Cell::Text(path, absent) => row.joined(path).unwrap_or_else(|| absent.into()).into(),
            Cell::Number(path) => row.object.at(path).int().into(),
            Cell::Age(path) => row.age(row.object.at(path)).into(),
            Cell::Selector(path) => cells::selector(row.object.at(path)).into(),
            Cell::Ratio(part, whole) => {
                format!("{}/{}", row.object.at(part).int(), row.object.at(whole).int()).into()
            }
            Cell::Custom(path, kind) => match json_path::find(row.object, path).first() {
                None => Value::Null,
                Some(time) if kind == "date" => row.age(time).into(),
                Some(value) if kind == "string" => plain(value).into(),
                Some(value) => (*value).clone(),
            },
            Cell::Computed(compute) => compute(row).into(),
        }
    }
}

impl Row<'_> {
    fn joined(&self, path: &str) -> Option<String> {
        let found: Vec<_> = json_path::find(self.object, path).into_iter().map(plain).collect();
        (!found.is_empty()).then(|| found.join(","))
    }

    fn age(&self, time: &Value) -> String {
        between(time, self.now).unwrap_or_else(|| "<unknown>".into())
    }
}

/// Two or three figures of a duration, as kubectl users know them: `90s`, `3m20s`, `5h`, `2d3h`.
fn between(start: &Value, end: Timestamp) -> Option<String> {
    const MINUTE: i64 = 60;
    const HOUR: i64 = 60 * MINUTE;
    const DAY: i64 = 24 * HOUR;
    const YEAR: i64 = 365 * DAY;
    const UNITS: [(i64, &str); 5] = [(1, "s"), (MINUTE, "m"), (HOUR, "h"), (DAY, "d"), (YEAR, "y")];
    /// Each unit is used up to the first time, and with a remainder up to the second.
    const LIMITS: [(i64, i64); 5] = [
        (2 * MINUTE, 0),
        (3 * HOUR, 10 * MINUTE),
        (2 * DAY, 8 * HOUR),
        (2 * YEAR, 8 * DAY),
        (i64::MAX, 8 * YEAR),
    ];

    let seconds = (end.as_second() - start.text().parse::<Timestamp>().ok()?.as_second()).max(0);
    let index = LIMITS.iter().position(|(limit, _)| seconds < *limit)?;
    let ((unit, symbol), (smaller, smaller_symbol)) =
        (UNITS[index], UNITS[index.saturating_sub(1)]);
    Some(match seconds % unit / smaller {
        rest if rest > 0 && seconds < LIMITS[index].1 => {
            format!("{}{symbol}{rest}{smaller_symbol}", seconds / unit)
        }
        _ => format!("{}{symbol}", seconds / unit),
    })
}
