//! SIGKILL for a node that owns a shard, halfway through a run.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::load::plan::{Level, Pace, Plan};
use crate::load::report::Report;
use crate::load::rig::{Local, Rig};
use crate::load::run::Running;
use crate::load::tally::Latency;

#[derive(clap::Args)]
pub struct Args {
    #[arg(long, default_value_t = 300)]
    sessions: u32,
    #[command(flatten)]
    pace: Pace,
}

pub async fn run(args: Args, local: &Local, plan: Plan) -> Result<Report> {
    ensure!(local.nodes >= 3, "a cluster of under three nodes cannot lose one; raise --nodes");
    let mut rig = Rig::local(local, plan, args.pace).await?;
    *rig.model.log.lock() = Some(Vec::new());
    let running = Running::warm_up(&rig, Level::Sessions(args.sessions)).await?;
    let kill = async {
        sleep(Duration::from_secs(plan.seconds.into()) / 2).await;
        let status = rig.servers.client()?.status().await?;
        let mut leaders = status.shards.iter().map(|shard| &shard.leader);
        let victim = leaders.find(|name| !name.is_empty()).context("no shard has a leader")?;
        eprintln!("Killing node {victim}");
        let killed = Instant::now();
        rig.cluster()?.node(victim).kill();
        anyhow::Ok(killed)
    };
    let (run, killed) = tokio::join!(running.measure(), kill);
    let killed = killed?;
    rig.cluster()?.check()?;

    // A turn that was cut off and never resumed has no answer, and so is among the run's errors.
    let mut requests = HashMap::<_, Vec<_>>::new();
    rig.model.log.lock().iter().flatten().for_each(|(id, at)| requests.entry(*id).or_default().push(*at));
    let (mut resumed, mut repeated_again, mut repeated_before) = (Latency::default(), 0, 0);
    for times in requests.values() {
        let (before, after) = times[1..].split_at(times[1..].partition_point(|at| *at < killed));
        after.last().into_iter().for_each(|at| resumed.record(*at - killed));
        repeated_again += after.len().saturating_sub(1);
        repeated_before += before.len();
    }
    ensure!(resumed.count() > 0, "no model request was sent again after the kill; raise --sessions or --tokens\n{run}");
    let figures = json!({
        "kill_to_request_sent_again": resumed,
        "further_repeats": repeated_again,
        "repeats_before_the_kill": repeated_before,
    });
    Ok(Report { runs: vec![run], figures })
}
