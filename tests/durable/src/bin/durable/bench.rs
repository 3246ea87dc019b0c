//! Runs the contestants by turns, each in a new process and a new database of one server.

use std::env;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Command, Stdio};

use rustix::process::Signal;
use steadyloop::BoxError;
use steadyloop_durable_tests::{Postgres, Session};

use crate::{contestant, cpu};

const INSERTS: usize = 500;

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many times to measure each figure
    #[arg(long, default_value_t = 3, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The backlog to drain; ours is also measured with ten times as many
    #[arg(long, default_value_t = 100_000, value_parser = clap::value_parser!(u32).range(1..))]
    keys: u32,
}

#[derive(Clone, Copy)]
enum Side {
    Ours,
    OursOnSqlite,
    River,
}

#[derive(Default)]
struct Run {
    /// What the contestant printed, sorted.
    numbers: Vec<f64>,
    /// The contestant's and the server's, between the contestant's two marks.
    cpu_seconds: f64,
}

/// The figures, in the order in which they were first measured, each with its runs.
#[derive(Default)]
struct Figures(Vec<(String, Vec<f64>)>);

pub(crate) fn run(options: &Options) -> Result<(), BoxError> {
    let server = Postgres::start();
    let keys = options.keys as usize;
    let mut figures = Figures::default();
    for _ in 0..options.runs {
        compare_drains(&server, keys, &mut figures)?;
        compare_latencies(&server, &mut figures)?;
        time_stops(&mut figures)?;
    }
    for count in [keys, 10 * keys] {
        let peak = measure(&server, Side::Ours, "timers", count)?.numbers[0];
        figures.add(&format!("peak MiB while setting {count} far timers"), peak / 1024.0);
    }
    println!("| figure | median | least | most |\n|---|---|---|---|");
    for (name, mut runs) in figures.0 {
        runs.sort_by(f64::total_cmp);
        let [median, least, most] = [runs.len() / 2, 0, runs.len() - 1].map(|index| runs[index]);
        let digits = if median < 1000.0 { 2 } else { 0 };
        println!("| {name} | {median:.digits$} | {least:.digits$} | {most:.digits$} |");
    }
    Ok(())
}

fn compare_drains(server: &Postgres, keys: usize, figures: &mut Figures) -> Result<(), BoxError> {
    let drain = |side: Side, count: usize| {
        measure(server, side, "drain", count).map(|run| (run.numbers[0], run.cpu_seconds))
    };
    let (river, river_cpu) = drain(Side::River, keys)?;
    let (ours, our_cpu) = drain(Side::Ours, keys)?;
    let (tenfold, tenfold_cpu) = drain(Side::Ours, 10 * keys)?;
    let (on_sqlite, _) = drain(Side::OursOnSqlite, keys)?;
    let keys = keys as f64;
    figures.add("keys a second, ours", keys / ours);
    figures.add("keys a second, River", keys / river);
    figures.add("rate, ours over River's (aim: 2 or more)", river / ours);
    figures.add("µs of CPU a key with the server's, ours", our_cpu * 1e6 / keys);
    figures.add("µs of CPU a key with the server's, River", river_cpu * 1e6 / keys);
    figures.add("time for ten times the keys, in multiples (aim: 12 or less)", tenfold / ours);
    figures.add("CPU for ten times the keys, in multiples", tenfold_cpu / our_cpu);
    figures.add("keys a second, ours on SQLite", keys / on_sqlite);
    Ok(())
}

fn compare_latencies(server: &Postgres, figures: &mut Figures) -> Result<(), BoxError> {
    let ours = measure(server, Side::Ours, "latency", INSERTS)?.numbers;
    let river = measure(server, Side::River, "latency", INSERTS)?.numbers;
    for (percent, aim) in [(50, ""), (99, " (aim: 0.5 or less)")] {
        let at = |waits: &[f64]| waits[waits.len() * percent / 100] / 1000.0;
        figures.add(&format!("ms from insert to start, p{percent}, ours"), at(&ours));
        figures.add(&format!("ms from insert to start, p{percent}, River"), at(&river));
        figures.add(&format!("p{percent}, ours over River's{aim}"), at(&ours) / at(&river));
    }
    Ok(())
}

fn time_stops(figures: &mut Figures) -> Result<(), BoxError> {
    for state in ["down", "frozen"] {
        let mut server = Postgres::start();
        let took = contestant::time_to_stop(&server.url(), || match state {
            "down" => server.stop(Signal::QUIT),
            _ => server.freeze(),
        })?;
        let name = format!("ms to stop with the server {state} (aim: 1000 or less)");
        figures.add(&name, took.as_secs_f64() * 1000.0);
    }
    Ok(())
}

fn measure(server: &Postgres, side: Side, what: &str, count: usize) -> Result<Run, BoxError> {
    Session::new(&server.url()).run("CREATE DATABASE contest");
    let scratch = tempfile::tempdir()?;
    let url = format!("{}?dbname=contest", server.url());
    let (program, database): (PathBuf, String) = match side {
        Side::Ours => (env::current_exe()?, url),
        Side::OursOnSqlite => {
            (env::current_exe()?, scratch.path().join("bench.db").display().to_string())
        }
        Side::River => (env::current_exe()?.with_file_name("river"), url),
    };
    let mut command = Command::new(&program);
    command.args((!matches!(side, Side::River)).then_some("contestant"));
    let mut child =
        command.args([what, &database, &count.to_string()]).stdout(Stdio::piped()).spawn()?;
    let processes = [child.id(), server.process_id().ok_or("the server is down")?];
    let cpu_seconds = || {
        let sum: Option<f64> = processes.into_iter().map(cpu::seconds_used).sum();
        sum.ok_or("cannot read CPU times from /proc")
    };
    let mut run = Run::default();
    for line in BufReader::new(child.stdout.take().ok_or("there is no pipe")?).lines() {
        match &*line? {
            "began" => run.cpu_seconds -= cpu_seconds()?,
            "ended" => run.cpu_seconds += cpu_seconds()?,
            number => run.numbers.push(number.parse()?),
        }
    }
    let status = child.wait()?;
    if !status.success() {
        return Err(format!("{} ended with {status}", program.display()).into());
    }
    Session::new(&server.url()).run("DROP DATABASE contest WITH (FORCE)");
    run.numbers.sort_by(f64::total_cmp);
    Ok(run)
}

impl Figures {
    fn add(&mut self, name: &str, value: f64) {
        eprintln!("{name}: {value:.2}");
        match self.0.iter_mut().find(|(known, _)| known == name) {
            Some((_, runs)) => runs.push(value),
            None => self.0.push((name.to_owned(), vec![value])),
        }
    }
}
