//! The standard turn on this machine's disk, and on one whose every sync is slower.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::json;

use crate::load::plan::{Level, Pace, Plan};
use crate::load::report::Report;
use crate::load::rig::{Local, Rig};
use crate::load::run::Run;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 256)]
    sessions: u32,
    /// What is added to each fsync
    #[arg(long, value_name = "MS", default_value_t = 5)]
    delay_ms: u16,
}

pub async fn run(args: Args, local: &Local, plan: Plan) -> Result<Report> {
    let level = Level::Sessions(args.sessions);
    let mut rig = Rig::lay_out(local, None, plan, Pace::AT_ONCE)?;
    let library = build_delay(rig.cluster()?.dir(), args.delay_ms)?;
    for node in &mut rig.cluster()?.nodes {
        node.environment.push(("LD_PRELOAD".into(), library.clone().into()));
    }
    let (usual, usual_ms) = measure(Rig::lay_out(local, None, plan, Pace::AT_ONCE)?, level).await?;
    let (slow, slow_ms) = measure(rig, level).await?;
    ensure!(
        slow_ms >= args.delay_ms.into(),
        "a sync took only {slow_ms:.2} ms, so the delay was not applied; it needs a dynamically linked `everturn`"
    );
    let figures = json!({
        "mean_fsync_ms": { "usual": usual_ms, "slow": slow_ms },
        "throughput_percent_of_usual": 100.0 * slow.turns_per_second / usual.turns_per_second,
    });
    Ok(Report { runs: vec![usual.named("usual disk"), slow.named("slow disk")], figures })
}

fn build_delay(dir: &Path, delay_ms: u16) -> Result<PathBuf> {
    let (source, library) = (dir.join("slow_fsync.c"), dir.join("slow_fsync.so"));
    fs::write(&source, include_str!("slow_fsync.c"))?;
    let mut compile = Command::new("cc");
    compile.args(["-shared", "-fPIC", &format!("-DDELAY_MS={delay_ms}"), "-o"]).args([&library, &source]);
    let needs = "cannot build the library that delays fsync; it needs Linux and a C compiler named `cc`";
    ensure!(compile.status().context(needs)?.success(), needs);
    Ok(library)
}

/// Also gives the mean time of a sync of the log, as the first node measured it.
async fn measure(mut rig: Rig, level: Level) -> Result<(Run, f64)> {
    rig.start().await?;
    let run = rig.run(level).await?;
    let metrics = super::get(&super::plain_http()?, &rig.servers.addresses[0], "metrics").await?;
    let total = |part| -> Result<f64> {
        let name = format!("everturn_fsync_duration_seconds_{part}");
        let line = metrics.lines().find(|line| line.starts_with(&name));
        Ok(line.and_then(|line| line.rsplit(' ').next()).with_context(|| format!("there is no {name}"))?.parse()?)
    };
    Ok((run, 1e3 * total("sum")? / total("count")?))
}
