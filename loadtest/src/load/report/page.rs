//! The results as a page with plots.

use std::fs;
use std::path::Path;

use anyhow::Result;

use super::Report;
use super::chart::{Chart, plain};
use crate::load::plan::Level;
use crate::load::run::{Run, Second};
use crate::load::usage::Usage;

const HEAD: &str = "<!doctype html><html lang=en><meta charset=utf-8><title>Everturn load test</title>\
    <style>body{font-family:sans-serif;margin:2em}pre{white-space:pre-wrap;overflow-wrap:anywhere}</style><h1>Everturn load test</h1>";
/// Points on a curve of percentiles, for each nine.
const STEPS_PER_NINE: u32 = 20;

pub fn write(report: &Report, dir: &Path) -> Result<()> {
    let plot = |file: &str, chart: Chart| -> Result<String> {
        let svg = chart.svg()?;
        svg.iter().try_for_each(|svg| fs::write(dir.join(format!("{file}.svg")), svg))?;
        Ok(svg.unwrap_or_default())
    };
    let mut page = format!("{HEAD}<pre>{}</pre>", report.to_string().replace('&', "&amp;").replace('<', "&lt;"));
    if report.runs.len() > 1 && report.figures.is_null() {
        page += &plot("curve", curve(&report.runs))?;
    }
    for (number, run) in (1..).zip(&report.runs) {
        let settings = serde_json::json!({ "clients": run.plan, "model": run.model });
        page += &format!("<h2>{}</h2><pre>{settings}</pre>", run.name);
        for (name, chart) in charts(run) {
            page += &plot(&format!("{number}-{name}"), chart)?;
        }
    }
    Ok(fs::write(dir.join("index.html"), page)?)
}

fn curve(runs: &[Run]) -> Chart {
    let point = |run: &Run, quantile| Some((run.turns_per_second, run.tally.answered.ms_at(quantile)?));
    let note = |run: &Run| {
        let (Level::Sessions(level) | Level::Rate(level)) = run.level;
        Some((level.to_string(), point(run, 0.99)?))
    };
    let levels = if matches!(runs[0].level, Level::Sessions(_)) { "number of sessions" } else { "rate offered" };
    Chart::new(format!("Latency and throughput, by {levels}"), "turns a second", "ms a turn")
        .line("median", runs.iter().filter_map(|run| point(run, 0.5)))
        .line("p99", runs.iter().filter_map(|run| point(run, 0.99)))
        .notes(runs.iter().filter_map(note))
}

fn charts(run: &Run) -> [(&'static str, Chart); 8] {
    let over_time = |title, unit| Chart::new(title, "seconds", unit);
    let seconds = |of: fn(&Second) -> Option<f64>| {
        (1..).zip(&run.timeline).filter_map(move |(at, second)| Some((f64::from(at), of(second)?)))
    };
    let usage = |title, unit, of: fn(&Usage) -> f64| {
        run.processes.iter().fold(over_time(title, unit), |chart, process| {
            chart.line(&process.name, (1..).map(f64::from).zip(process.timeline.iter().map(of)))
        })
    };
    let throughput = over_time("Throughput", "turns a second")
        .line("answered", seconds(|second| Some(second.answered as f64)))
        .line("refused", seconds(|second| Some(second.refused as f64)))
        .line("errors", seconds(|second| Some(second.errors as f64)));
    let turns = over_time("A turn's latency", "ms")
        .line("median", seconds(|second| second.turn_p50_ms))
        .line("p99", seconds(|second| second.turn_p99_ms));
    let tokens = over_time("From provider to watcher", "ms")
        .line("median", seconds(|second| second.watch_p50_ms))
        .line("p99", seconds(|second| second.watch_p99_ms));
    // A paced turn takes seconds, and would flatten the tokens' curve.
    let is_tokens = |name: &str| name.starts_with("tokens");
    [
        ("throughput", throughput),
        ("latency", turns),
        ("percentiles", percentiles(run, "Turns by percentile", |name| !is_tokens(name))),
        ("watch-latency", tokens),
        ("watch-percentiles", percentiles(run, "From provider to watcher, by percentile", is_tokens)),
        ("cpu", usage("CPU", "% of a core", |usage| usage.cpu_ms as f64 / 10.0)),
        ("memory", usage("Resident memory", "MiB", |usage| usage.rss_mib)),
        ("disk", usage("Allocated disk", "MiB", |usage| usage.disk_mib)),
    ]
}

/// The axis counts nines, as far as there are samples.
fn percentiles(run: &Run, title: &str, shown: impl Fn(&str) -> bool) -> Chart {
    let tick = |nines: &f64| if nines.fract() == 0.0 { plain(&(100.0 * quantile(*nines))) } else { String::new() };
    let chart = Chart::new(title, "percentile", "ms").x_ticks(tick);
    run.latencies().filter(|(name, _)| shown(name)).fold(chart, |chart, (name, latency)| {
        let steps = (latency.count().ilog10() + 1) * STEPS_PER_NINE;
        let nines = (0..=steps).map(|step| f64::from(step) / f64::from(STEPS_PER_NINE));
        chart.line(name, nines.filter_map(|nines| Some((nines, latency.ms_at(quantile(nines))?))))
    })
}

fn quantile(nines: f64) -> f64 {
    1.0 - 0.1_f64.powf(nines)
}
