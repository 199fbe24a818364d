//! The results as text.

use std::fmt::{Display, Formatter, Result};

use serde_json::Value;

use super::Report;
use crate::load::plan::Level;
use crate::load::run::Run;
use crate::load::usage::Usage;

impl Display for Report {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        self.runs.iter().try_for_each(|run| writeln!(f, "{run}"))?;
        for (name, value) in self.figures.as_object().into_iter().flatten() {
            writeln!(f, "{:<36}{}", name.replace('_', " "), figure(value))?;
        }
        Ok(())
    }
}

impl Display for Run {
    fn fmt(&self, f: &mut Formatter<'_>) -> Result {
        let Self { name, plan, tally, turns_per_second, .. } = self;
        write!(f, "{name}, for {} s: {turns_per_second:.1} turns/s, {} errors", plan.seconds, tally.errors)?;
        self.elections.iter().try_for_each(|elections| write!(f, ", {elections} elections"))?;
        self.cpu_ms_per_turn.iter().try_for_each(|ms| write!(f, ", {ms:.2} ms of the nodes' CPU a turn"))?;
        writeln!(f)?;
        for (name, latency) in self.latencies() {
            write!(f, "  {name:<17}{:>9}", latency.count())?;
            latency.marks().try_for_each(|(mark, ms)| write!(f, "  {mark} {ms:.1} ms"))?;
            writeln!(f)?;
        }
        if let Level::Rate(_) = self.level {
            writeln!(f, "  not sent         {:>9}  at the limit of {} in flight", tally.not_sent, plan.max_in_flight)?;
        }
        if tally.resyncs > 0 {
            writeln!(f, "  watchers resynced{:>9}", tally.resyncs)?;
        }
        for process in &self.processes {
            let peaks = |of| quarters(&process.timeline, of);
            write!(f, "  {:<10} CPU {:>6.2}% of a core", process.name, process.cpu_percent)?;
            write!(f, "  peak MiB by quarter: RSS {}", peaks(|usage| usage.rss_mib))?;
            if process.is_node {
                write!(f, ", disk {}", peaks(|usage| usage.disk_mib))?;
            }
            writeln!(f)?;
        }
        tally.first_errors.iter().try_for_each(|error| writeln!(f, "  error: {}", error.escape_debug()))
    }
}

/// The highest value in each quarter of a run, which shows whether it levels off.
fn quarters(timeline: &[Usage], of: fn(&Usage) -> f64) -> String {
    let peak = |quarter: &[Usage]| format!("{:.0}", quarter.iter().map(of).fold(0.0, f64::max));
    timeline.chunks(timeline.len().div_ceil(4)).map(peak).collect::<Vec<_>>().join(" ")
}

fn figure(value: &Value) -> String {
    match value {
        Value::Object(parts) => {
            parts.iter().map(|(name, part)| format!("{name} {}", figure(part))).collect::<Vec<_>>().join("  ")
        }
        Value::Number(number) if number.is_f64() => format!("{:.2}", number.as_f64().unwrap_or_default()),
        other => other.to_string(),
    }
}
