//! `everturn-loadtest chaos`.
//!
//! ```text
//! campaign ──▶ Target (local processes, or kube pods)      which fault comes when; how it is caused
//!     └──────▶ Load (everturn-checker, through the SDK)    the work, and the verdict on it
//! ```

mod campaign;
mod command;
mod kube;
mod load;
mod local;
mod report;
mod takeover;
mod target;
pub mod worker;

pub use target::require_replicated;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use everturn_checker::{Kind, Options};

use crate::servers::Provider;
use campaign::Plan;
use kube::Kube;
use load::Load;
use local::Local;
use report::Report;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    plan: Plan,
    /// Print the report as one JSON object
    #[arg(long)]
    json: bool,
    /// The program that the three local nodes run [default: the `everturn` beside this one]
    #[arg(long, value_name = "FILE", conflicts_with = "kube")]
    binary: Option<PathBuf>,
    #[command(flatten)]
    provider: Provider,
    #[command(flatten)]
    kube: kube::Args,
}

/// An error means that the run could not be made.
pub async fn run(args: Args) -> Result<ExitCode> {
    let json = args.json;
    let report = make_report(args).await?;
    println!("{}", if json { serde_json::to_string(&report)? } else { report.to_string() });
    Ok(if report.violations == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

async fn make_report(Args { plan, binary, provider, kube, .. }: Args) -> Result<Report> {
    let load = Load::serve(Options { workers: kube.is_unset(), ..plan.workload() }, provider.provider_listen).await?;
    let catalog = load.catalog(provider.url());
    let (outcomes, local) = match Kube::take_over(kube, &catalog).await? {
        Some(mut kube) => (campaign::run(&plan, &mut kube, &load).await?, None),
        None => {
            let mut local = Local::start(binary, &catalog, load.tools_url()).await?;
            let outcomes = campaign::run(&plan, &mut local, &load).await?;
            if load.workload.progress().1 == 0 {
                eprintln!("Comparing the replicas");
                if let Err(error) = local.compare_replicas().await {
                    load.workload.violated(Kind::ReplicasDiffer, "", format!("{error:#}"));
                }
            }
            (outcomes, Some(local))
        }
    };
    let mut report = Report::new(plan.seed, outcomes, &load);
    if report.violations > 0 {
        let kept = tempfile::TempDir::with_prefix("everturn-chaos-")?.keep();
        if let Some(session) = load.workload.report().evidence {
            std::fs::write(kept.join("session.txt"), session)?;
        }
        if let Some(local) = local {
            local.move_files_to(&kept)?;
        }
        report.evidence = Some(kept);
    }
    Ok(report)
}
