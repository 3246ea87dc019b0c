//! Objects as aligned columns.

use console::measure_text_width;
use steadyloop_cluster::Standing;

use crate::output::printable;

/// The header, and then a line for each object. With no objects there is no header either.
pub(super) fn lines(objects: &[Standing]) -> Vec<String> {
    if objects.is_empty() {
        return Vec::new();
    }
    let any_is_short = objects.iter().any(|object| object.shortfall.is_some());
    let header = ["NAMESPACE", "KIND", "NAME", "STATUS", if any_is_short { "WHY" } else { "" }];
    let rows: Vec<_> = std::iter::once(header).chain(objects.iter().map(cells)).collect();
    let width = |column: usize| rows.iter().map(|row| measure_text_width(row[column])).max();
    let widths: [usize; 4] = std::array::from_fn(|column| width(column).unwrap_or_default());
    let line = |row: &[&str; 5]| {
        let padded = row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   "));
        printable((padded.collect::<String>() + row[4]).trim_end())
    };
    rows.iter().map(line).collect()
}

fn cells(object: &Standing) -> [&str; 5] {
    let why = object.shortfall.as_deref().unwrap_or_default();
    [&object.namespace, &object.kind, &object.name, &object.summary, why]
}
