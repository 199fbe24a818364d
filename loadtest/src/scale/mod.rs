//! `everturn-loadtest scale`: cases that take more than a steady load, each on a local cluster.

mod kill;
mod overload;
mod slow_disk;
mod stored;

use std::process::ExitCode;

use anyhow::Result;

use crate::load::plan::Plan;
use crate::load::report::Output;
use crate::load::rig::Local;

#[derive(clap::Subcommand)]
pub enum Scenario {
    /// Kill a node under streaming load, and time each of its turns until the model is asked again
    Kill(With<kill::Args>),
    /// Find the peak throughput, and then offer many times that
    Overload(With<overload::Args>),
    /// Compare throughput with and without a delay in every fsync
    SlowDisk(With<slow_disk::Args>),
    /// Store many sessions, and measure memory, restarts, cold loads and throughput
    Stored(With<stored::Args>),
}

/// A scenario's own arguments, with those that all have.
#[derive(clap::Args)]
pub struct With<A: clap::Args> {
    #[command(flatten)]
    own: A,
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    local: Local,
    #[command(flatten)]
    output: Output,
}

pub async fn run(scenario: Scenario) -> Result<ExitCode> {
    match scenario {
        Scenario::Kill(it) => it.output.publish(kill::run(it.own, &it.local, it.plan)).await,
        Scenario::Overload(it) => it.output.publish(overload::run(it.own, &it.local, it.plan)).await,
        Scenario::SlowDisk(it) => it.output.publish(slow_disk::run(it.own, &it.local, it.plan)).await,
        Scenario::Stored(it) => it.output.publish(stored::run(it.own, &it.local, it.plan)).await,
    }
}

/// For local nodes' probes and metrics.
fn plain_http() -> reqwest::Result<reqwest::Client> {
    reqwest::Client::builder().no_proxy().tls_certs_only([]).build()
}

async fn get(http: &reqwest::Client, address: &str, path: &str) -> reqwest::Result<String> {
    http.get(format!("http://{address}/{path}")).send().await?.error_for_status()?.text().await
}
