//! Builds the peers, runs everyone in turns, and reports.

mod cases;
mod contestants;
mod plot;
mod real_server;
mod report;
mod up;

use std::collections::BTreeMap;
use std::path::PathBuf;

use steadyloop::BoxError;

use cases::Case;
use contestants::Programs;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Run only the cases whose names contain one of these
    filters: Vec<String>,
    /// How many turns each contestant has; slow cases have three at most
    #[arg(long, default_value_t = 5, value_parser = clap::value_parser!(u8).range(1..))]
    rounds: u8,
    /// Also draw the ratios, as SVG
    #[arg(long, value_name = "FILE")]
    plot: Option<PathBuf>,
    /// Also run the embedded cluster's cases with the `steadyloop` and `bench` programs in this
    /// folder, such as an older checkout's target/release
    #[arg(long, value_name = "FOLDER")]
    older: Option<PathBuf>,
}

/// Each figure's samples, by name, for one contestant.
type Samples = BTreeMap<String, Vec<f64>>;

pub(crate) fn run(options: &Options) -> Result<(), BoxError> {
    let is_chosen = |case: &Case| {
        options.filters.is_empty() || options.filters.iter().any(|text| case.name.contains(text))
    };
    let all: Vec<Case> = cases::all(options.older.is_some());
    let cases: Vec<Case> = all.into_iter().filter(is_chosen).collect();
    if cases.is_empty() {
        return Err("no case has such a name".into());
    }
    let turns = cases.iter().flat_map(|case| &case.turns);
    let mut programs = Programs::build(turns, options.older.clone().unwrap_or_default())?;
    let mut rows: Vec<report::Row> = Vec::new();
    println!("{}", report::HEADER);
    for case in &cases {
        let mut samples: Vec<Samples> = vec![Samples::new(); case.turns.len()];
        for _ in 0..options.rounds.min(case.most_rounds) {
            for (turn, samples) in case.turns.iter().zip(&mut samples) {
                for (figure, value) in programs.run(turn)? {
                    samples.entry(figure).or_default().push(value);
                }
            }
        }
        programs.stop_servers();
        for row in report::rows(case, &samples)? {
            println!("{row}");
            rows.push(row);
        }
    }
    if let Some(path) = &options.plot {
        std::fs::write(path, plot::draw(&rows))?;
    }
    Ok(())
}
