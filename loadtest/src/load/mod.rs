//! `everturn-loadtest load`.
//!
//! ```text
//! Run ──▶ Clients ──▶ Connection ──▶ the cluster ──▶ Model      a Rig holds the last two
//!  │         └──▶ Tally                   │
//!  └──▶ Report ◀── each second ◀── Usage ◀┘
//! ```

mod clients;
mod connection;
mod model;
pub mod plan;
pub mod report;
pub mod rig;
pub mod run;
pub mod tally;
pub mod text;
pub mod usage;
mod watcher;

pub use model::AGENT;

use std::process::ExitCode;

use anyhow::Result;

use crate::servers::{AccessArgs, Provider};
use plan::{Level, Pace, Plan};
use report::{Output, Report};
use rig::{Local, Rig};

#[derive(clap::Args)]
pub struct Args {
    /// A closed loop of this many sessions. Several numbers are run one after another
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "64")]
    sessions: Vec<u32>,
    /// An open loop of this many turns a second, in place of that
    #[arg(long, value_name = "N,...", value_delimiter = ',', conflicts_with = "sessions")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    rate: Vec<u32>,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    pace: Pace,
    #[command(flatten)]
    output: Output,
    #[command(flatten)]
    local: Local,
    #[command(flatten, next_help_heading = "Your own cluster")]
    own: Own,
}

#[derive(clap::Args)]
struct Own {
    /// Its nodes or load balancers. EVERTURN_SERVER is not read, so that no cluster is loaded by accident
    #[arg(long, value_name = "ADDRESS,...", value_delimiter = ',')]
    #[arg(requires = "provider_listen", conflicts_with_all = ["nodes", "binary"])]
    server: Vec<String>,
    /// Replace its providers, tools and agents by the built-in ones, for good
    #[arg(long, requires = "server")]
    overwrite_catalog: bool,
    #[command(flatten)]
    access: AccessArgs,
    #[command(flatten)]
    provider: Provider,
}

pub async fn run(Args { sessions, rate, plan, pace, output, local, own }: Args) -> Result<ExitCode> {
    let levels: Vec<_> = match rate.is_empty() {
        true => sessions.into_iter().map(Level::Sessions).collect(),
        false => rate.into_iter().map(Level::Rate).collect(),
    };
    let sweep = async {
        let mut rig = match own.server.is_empty() {
            true => Rig::local(&local, plan, pace).await?,
            false => Rig::remote(own.access.to(own.server)?, &own.provider, own.overwrite_catalog, plan, pace).await?,
        };
        let mut runs = Vec::new();
        for level in levels {
            runs.push(rig.run(level).await?);
        }
        Ok(Report { runs, figures: serde_json::Value::Null })
    };
    output.publish(sweep).await
}
