//! The results: as text, as JSON, and as a page with plots.

mod chart;
mod page;
mod summary;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use serde::Serialize;
use serde_json::Value;

use super::run::Run;

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print the results as one JSON object
    #[arg(long)]
    json: bool,
    /// Also write index.html there, which needs no other file, and each of its plots as SVG
    #[arg(long, value_name = "DIR")]
    report: Option<PathBuf>,
}

#[derive(Serialize)]
pub struct Report {
    pub runs: Vec<Run>,
    /// What a scenario found, as an object. Null for a sweep.
    pub figures: Value,
}

impl Output {
    /// The exit code says whether any call failed or any answer was wrong.
    pub async fn publish(&self, report: impl Future<Output = Result<Report>>) -> Result<ExitCode> {
        // First, so that a bad path does not cost a long run.
        if let Some(dir) = &self.report {
            std::fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        }
        let report = report.await?;
        println!("{}", if self.json { serde_json::to_string(&report)? } else { report.to_string() });
        if let Some(dir) = &self.report {
            page::write(&report, dir).with_context(|| format!("cannot write the report in {}", dir.display()))?;
        }
        Ok(if report.runs.iter().all(|run| run.tally.errors == 0) { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
