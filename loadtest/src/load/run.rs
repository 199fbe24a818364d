//! One level of load, measured second by second.

use std::mem::take;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use everturn_client::Client;
use serde::Serialize;
use tokio::time::{Instant, sleep, sleep_until};

use super::clients::Clients;
use super::plan::{Level, Pace, Plan};
use super::rig::Rig;
use super::tally::{Latency, Tally};
use super::usage::{Gauge, Process, Usage};

/// A long run prints about this many lines of progress.
const PROGRESS_LINES: u32 = 60;

#[derive(Serialize)]
pub struct Run {
    pub name: String,
    #[serde(flatten)]
    pub level: Level,
    pub plan: Plan,
    pub model: Pace,
    pub turns_per_second: f64,
    /// Of all local nodes together.
    pub cpu_ms_per_turn: Option<f64>,
    /// Raft terms begun in all groups, from before the warm-up. Unknown if the cluster's status could not be read.
    pub elections: Option<u64>,
    #[serde(flatten)]
    pub tally: Tally,
    pub processes: Vec<Consumer>,
    pub timeline: Vec<Second>,
}

#[derive(Serialize)]
pub struct Consumer {
    pub name: String,
    #[serde(skip)]
    pub is_node: bool,
    /// Of one core.
    pub cpu_percent: f64,
    pub peak_rss_mib: f64,
    /// For each second.
    pub timeline: Vec<Usage>,
}

#[derive(Serialize)]
pub struct Second {
    pub answered: u64,
    pub refused: u64,
    pub errors: u64,
    pub in_flight: usize,
    pub turn_p50_ms: Option<f64>,
    pub turn_p99_ms: Option<f64>,
    pub watch_p50_ms: Option<f64>,
    pub watch_p99_ms: Option<f64>,
}

/// A load that is in full flow.
pub struct Running {
    run: Run,
    clients: Arc<Clients>,
    gauges: Vec<Gauge>,
    admin: Client,
    terms_before: Option<u64>,
}

impl Running {
    pub async fn warm_up(rig: &Rig, level: Level) -> Result<Self> {
        let (plan, admin) = (rig.plan, rig.servers.client()?);
        eprintln!("{level}: warming up");
        let terms_before = terms(&admin).await;
        let clients = Clients::new(&rig.servers, rig.model.clone(), plan, level)?;
        clients.start(level).await;
        sleep(Duration::from_secs(plan.warm_up.into())).await;
        let run = Run {
            name: level.to_string(),
            level,
            plan,
            model: rig.model.pace,
            turns_per_second: 0.0,
            cpu_ms_per_turn: None,
            elections: None,
            tally: Tally::default(),
            processes: Vec::new(),
            timeline: Vec::new(),
        };
        Ok(Self {
            run,
            clients,
            gauges: rig.gauges()?.into_iter().chain([Gauge::new(Process::generator())?]).collect(),
            admin,
            terms_before,
        })
    }

    pub async fn measure(self) -> Run {
        let Self { mut run, clients, gauges, admin, terms_before } = self;
        let mut gauges: Vec<_> = gauges.into_iter().map(|gauge| (gauge, Vec::new())).collect();
        // Of the warm-up, only errors count.
        let Tally { errors, first_errors, .. } = take(&mut *clients.tally.lock());
        run.tally = Tally { errors, first_errors, ..Tally::default() };
        let (began, seconds) = (Instant::now(), run.plan.seconds);
        for number in 1..=seconds {
            sleep_until(began + Duration::from_secs(number.into())).await;
            let tally = take(&mut *clients.tally.lock());
            let second = Second::new(&tally, clients.in_flight());
            if number % seconds.div_ceil(PROGRESS_LINES) == 0 {
                eprintln!("{number:>5}/{seconds} s  {second}");
            }
            run.timeline.push(second);
            run.tally.add(tally);
            gauges.iter_mut().for_each(|(gauge, timeline)| timeline.push(gauge.read()));
        }
        let elapsed = began.elapsed().as_secs_f64();
        run.turns_per_second = run.tally.answered.count() as f64 / elapsed;
        run.processes =
            gauges.into_iter().map(|(gauge, timeline)| Consumer::new(gauge.process, timeline, elapsed)).collect();
        let cpu_percent = run.nodes().map(|node| node.cpu_percent).reduce(|a, b| a + b);
        run.cpu_ms_per_turn = cpu_percent.map(|cpu| cpu * 10.0 / run.turns_per_second).filter(|ms| ms.is_finite());

        // The turns still in flight count towards latency, or the slowest would be the ones left out.
        clients.stop().await;
        run.tally.add(take(&mut *clients.tally.lock()));
        run.elections = terms(&admin).await.zip(terms_before).map(|(after, before)| after.saturating_sub(before));
        run
    }
}

impl Run {
    pub fn nodes(&self) -> impl Iterator<Item = &Consumer> {
        self.processes.iter().filter(|process| process.is_node)
    }

    /// Those that have a sample, by name.
    pub fn latencies(&self) -> impl Iterator<Item = (&'static str, &Latency)> {
        let Tally { answered, refused, watched, generator_lag, .. } = &self.tally;
        let all = [
            ("turns answered", answered),
            ("calls refused", refused),
            ("tokens watched", watched),
            ("generator's lag", generator_lag),
        ];
        all.into_iter().filter(|(_, latency)| latency.count() > 0)
    }

    /// Of the node that had the most.
    pub fn peak_rss_mib(&self) -> f64 {
        self.nodes().map(|node| node.peak_rss_mib).fold(0.0, f64::max)
    }

    pub fn named(self, name: &str) -> Self {
        Self { name: format!("{name}, {}", self.name), ..self }
    }
}

impl Consumer {
    fn new(process: Process, timeline: Vec<Usage>, seconds: f64) -> Self {
        Self {
            is_node: process.is_node(),
            name: process.name,
            cpu_percent: timeline.iter().map(|usage| usage.cpu_ms).sum::<u64>() as f64 / 10.0 / seconds,
            peak_rss_mib: timeline.iter().map(|usage| usage.rss_mib).fold(0.0, f64::max),
            timeline,
        }
    }
}

impl Second {
    fn new(tally: &Tally, in_flight: usize) -> Self {
        Self {
            answered: tally.answered.count(),
            refused: tally.refused.count(),
            errors: tally.errors,
            in_flight,
            turn_p50_ms: tally.answered.ms_at(0.5),
            turn_p99_ms: tally.answered.ms_at(0.99),
            watch_p50_ms: tally.watched.ms_at(0.5),
            watch_p99_ms: tally.watched.ms_at(0.99),
        }
    }
}

impl std::fmt::Display for Second {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { answered, refused, errors, in_flight, .. } = self;
        write!(f, "{answered} answered, {refused} refused, {errors} errors, {in_flight} in flight")?;
        self.turn_p99_ms.iter().try_for_each(|ms| write!(f, "; turn p99 {ms:.1} ms"))?;
        self.watch_p99_ms.iter().try_for_each(|ms| write!(f, "; watch p99 {ms:.1} ms"))
    }
}

async fn terms(admin: &Client) -> Option<u64> {
    let status = admin.status().await.ok()?;
    Some(status.control.iter().chain(&status.shards).map(|group| group.term).sum())
}
