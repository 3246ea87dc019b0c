//! The ratios as bars on a logarithmic scale, in SVG.

use super::report::{Rival, Row};

const WIDTH: f64 = 920.0;
const ROW_HEIGHT: f64 = 22.0;
/// Where a ratio of 1 is drawn.
const PARITY: f64 = 600.0;
const PIXELS_PER_DECADE: f64 = 110.0;

pub(super) fn draw(rows: &[Row]) -> String {
    let compared = rows.iter().filter_map(|row| Some((row, row.rival.as_ref()?)));
    let bars: Vec<String> =
        (1..).zip(compared).map(|(line, (row, rival))| bar(line, row, rival)).collect();
    let height = ROW_HEIGHT * (bars.len() as f64 + 2.0);
    format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {height}" font-family="sans-serif" font-size="12">
<rect width="{WIDTH}" height="{height}" fill="#fff"/>
<text x="{PARITY}" y="18" text-anchor="middle" fill="#555">← the other is ahead | steadyloop is ahead →</text>
<path d="M{PARITY} 26V{height}" stroke="#999"/>
{}</svg>
"##,
        bars.concat()
    )
}

fn bar(line: u32, row: &Row, rival: &Rival) -> String {
    let top = ROW_HEIGHT * f64::from(line) + 8.0;
    let length = PIXELS_PER_DECADE * rival.advantage.log10().clamp(-1.2, 2.0);
    let colour = if length < 0.0 { "#bf2f27" } else { "#1a7565" };
    let (left, label_at, baseline) =
        (PARITY + length.min(0.0), PARITY + length.max(0.0) + 6.0, top + 12.0);
    let (Row { case, figure, .. }, who, verdict) = (row, rival.who, rival.verdict());
    format!(
        r#"<text x="10" y="{baseline}">{case}: {figure}, beside {who}</text>
<rect x="{left:.0}" y="{top}" width="{:.0}" height="16" fill="{colour}"/>
<text x="{label_at:.0}" y="{baseline}">{verdict}</text>
"#,
        length.abs()
    )
}
