//! The standard turn, offered at many times the rate that the cluster can carry.

use anyhow::Result;
use serde_json::json;

use crate::load::plan::{Level, Pace, Plan};
use crate::load::report::Report;
use crate::load::rig::{Local, Rig};

#[derive(clap::Args)]
pub struct Args {
    /// The closed loops whose best throughput is the peak
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "64,256,1024")]
    sessions: Vec<u32>,
    /// How many times that to offer
    #[arg(long, default_value_t = 10)]
    times: u16,
}

pub async fn run(args: Args, local: &Local, plan: Plan) -> Result<Report> {
    let (mut rig, mut runs) = (Rig::local(local, plan, Pace::AT_ONCE).await?, Vec::new());
    for sessions in args.sessions {
        runs.push(rig.run(Level::Sessions(sessions)).await?);
    }
    let peak = runs.iter().map(|run| run.turns_per_second).fold(0.0, f64::max);
    let offered = (peak * f64::from(args.times)).max(1.0) as u32;
    let overloaded = rig.run(Level::Rate(offered)).await?;
    let figures = json!({
        "peak_turns_per_second": peak,
        "offered_turns_per_second": offered,
        "goodput_turns_per_second": overloaded.turns_per_second,
        "goodput_percent_of_peak": 100.0 * overloaded.turns_per_second / peak,
        "refused": overloaded.tally.refused,
        "generator_lag": overloaded.tally.generator_lag,
        "not_sent": overloaded.tally.not_sent,
        "peak_rss_mib_of_a_node": overloaded.peak_rss_mib(),
    });
    runs.push(overloaded);
    Ok(Report { runs, figures })
}
