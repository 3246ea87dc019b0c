//! Medians, spreads and ratios, as a Markdown table.

use std::fmt;

use steadyloop::BoxError;

use super::Samples;
use super::cases::Case;

pub(super) const HEADER: &str =
    "| work | figure | steadyloop | beside | its figure | we are |\n|---|---|---|---|---|---|";

pub(super) struct Row {
    pub(super) case: String,
    pub(super) figure: &'static str,
    unit: &'static str,
    ours: Spread,
    pub(super) rival: Option<Rival>,
}

pub(super) struct Rival {
    pub(super) who: &'static str,
    spread: Spread,
    /// Above 1 when we do better.
    pub(super) advantage: f64,
}

#[derive(Clone, Copy)]
struct Spread {
    least: f64,
    median: f64,
    most: f64,
}

pub(super) fn rows(case: &Case, samples: &[Samples]) -> Result<Vec<Row>, BoxError> {
    let mut rows: Vec<Row> = Vec::new();
    for figure in case.figures {
        let spread = |samples: &Samples| {
            let values =
                samples.get(figure.name).ok_or_else(|| format!("no {} was printed", figure.name));
            values.map(|values| Spread::of(values))
        };
        let ours = spread(&samples[0])?;
        let row = |rival: Option<Rival>| Row {
            case: case.name.clone(),
            figure: figure.name,
            unit: figure.unit,
            ours,
            rival,
        };
        for (turn, samples) in case.turns.iter().zip(samples).skip(1) {
            let spread = spread(samples)?;
            let ratio = ours.median / spread.median;
            let advantage = if figure.more_is_better { ratio } else { ratio.recip() };
            rows.push(row(Some(Rival { who: turn.who, spread, advantage })));
        }
        rows.extend((case.turns.len() == 1).then(|| row(None)));
    }
    Ok(rows)
}

impl Spread {
    fn of(values: &[f64]) -> Self {
        let mut sorted = values.to_vec();
        sorted.sort_by(f64::total_cmp);
        let last = sorted.len() - 1;
        Self {
            least: sorted[0],
            median: sorted[last / 2].midpoint(sorted[last.div_ceil(2)]),
            most: sorted[last],
        }
    }
}

impl Rival {
    pub(super) fn verdict(&self) -> String {
        let (times, how) = if self.advantage < 1.0 {
            (self.advantage.recip(), "worse")
        } else {
            (self.advantage, "better")
        };
        format!("{}× {how}", three_digits(times))
    }
}

fn three_digits(value: f64) -> String {
    let decimals =
        if value == 0.0 { 0.0 } else { (2.0 - value.abs().log10().floor()).clamp(0.0, 4.0) };
    format!("{value:.0$}", decimals as usize)
}

impl fmt::Display for Spread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [median, least, most] = [self.median, self.least, self.most].map(three_digits);
        write!(f, "{median} ({least} to {most})")
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "| {} | {}, {} | {} |", self.case, self.figure, self.unit, self.ours)?;
        match &self.rival {
            Some(rival) => write!(f, " {} | {} | {} |", rival.who, rival.spread, rival.verdict()),
            None => f.write_str(" | | |"),
        }
    }
}
