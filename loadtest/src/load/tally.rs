//! What the clients saw in some stretch of time.

use std::time::Duration;

use hdrhistogram::Histogram;
use serde::Serialize;
use serde::ser::{SerializeMap, Serializer};

const SIGNIFICANT_DIGITS: u8 = 3;
/// Enough to show what went wrong. The rest are only counted.
const ERRORS_KEPT: usize = 5;

#[derive(Default, Serialize)]
pub struct Tally {
    /// Turns with the right answer, from when they were due.
    pub answered: Latency,
    /// Calls that the cluster refused as overloaded, from when they were due.
    pub refused: Latency,
    /// Each token for each watcher, from when the model sent it.
    pub watched: Latency,
    /// In an open loop, from when a turn was due until the generator began it. The first two include this.
    pub generator_lag: Latency,
    /// Snapshots that watchers got in place of commits, for having fallen behind.
    pub resyncs: u64,
    /// Turns that came due with the generator at its own limit.
    pub not_sent: u64,
    pub errors: u64,
    pub first_errors: Vec<String>,
}

impl Tally {
    pub fn fail(&mut self, count: u64, error: impl std::fmt::Display) {
        self.errors += count;
        if self.first_errors.len() < ERRORS_KEPT {
            self.first_errors.push(format!("{error:#}"));
        }
    }

    pub fn add(&mut self, other: Self) {
        self.answered.add(&other.answered);
        self.refused.add(&other.refused);
        self.watched.add(&other.watched);
        self.generator_lag.add(&other.generator_lag);
        self.resyncs += other.resyncs;
        self.not_sent += other.not_sent;
        self.errors += other.errors;
        other.first_errors.iter().for_each(|error| self.fail(0, error));
    }
}

/// In microseconds.
pub struct Latency(Histogram<u64>);

impl Default for Latency {
    fn default() -> Self {
        Self(Histogram::new(SIGNIFICANT_DIGITS).expect("the precision is within the library's range"))
    }
}

impl Latency {
    pub fn record(&mut self, time: Duration) {
        self.0 += time.as_micros() as u64;
    }

    pub fn count(&self) -> u64 {
        self.0.len()
    }

    pub fn ms_at(&self, quantile: f64) -> Option<f64> {
        (self.count() > 0).then(|| self.0.value_at_quantile(quantile) as f64 / 1e3)
    }

    /// The usual percentiles, by name.
    pub fn marks(&self) -> impl Iterator<Item = (&'static str, f64)> {
        let marks = [("p50", 0.5), ("p90", 0.9), ("p99", 0.99), ("p999", 0.999), ("worst", 1.0)];
        marks.into_iter().filter_map(|(name, quantile)| Some((name, self.ms_at(quantile)?)))
    }

    fn add(&mut self, other: &Self) {
        self.0 += &other.0;
    }
}

impl Serialize for Latency {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        map.serialize_entry("count", &self.count())?;
        self.marks().try_for_each(|(name, ms)| map.serialize_entry(&format!("{name}_ms"), &ms))?;
        map.end()
    }
}
