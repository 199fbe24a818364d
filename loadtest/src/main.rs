//! `everturn-loadtest`: tries a real cluster from outside.

mod chaos;
mod load;
mod scale;
mod servers;
mod sizes;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use futures::TryFutureExt;
use tokio::signal::unix::{SignalKind, signal};

/// As a shell reports SIGINT.
const INTERRUPTED: u8 = 130;

/// The generator may share its cores with the nodes that it measures.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[derive(Parser)]
#[command(version, about)]
enum Command {
    /// Measure the throughput and latency of a local cluster, or of your own
    Load(Box<load::Args>),
    /// Measure a local cluster that loses a node, is overloaded, has a slow disk or holds many sessions
    #[command(subcommand)]
    Scale(Box<scale::Scenario>),
    /// Break a cluster under load, again and again, and check that it keeps its promises
    Chaos(Box<chaos::Args>),
    /// Time forks, snapshots and takeovers of short and long sessions, and weigh what they store
    Sizes(sizes::Args),
    #[command(hide = true)]
    ChaosWorker(chaos::worker::Args),
}

#[tokio::main]
async fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Load(args) => until_interrupted(load::run(*args)).await,
        Command::Scale(scenario) => until_interrupted(scale::run(*scenario)).await,
        Command::Chaos(args) => until_interrupted(chaos::run(*args)).await,
        Command::ChaosWorker(args) => chaos::worker::run(args).await.map(|()| ExitCode::SUCCESS),
        Command::Sizes(args) => until_interrupted(sizes::run(args).map_ok(|()| ExitCode::SUCCESS)).await,
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::from(2)
    })
}

/// A signal drops the command, which ends its nodes and removes their files.
async fn until_interrupted(command: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        // Ctrl-C also reaches the nodes, whose ends must not be taken for failures.
        biased;
        _ = interrupt.recv() => Ok(INTERRUPTED.into()),
        _ = terminate.recv() => Ok(INTERRUPTED.into()),
        outcome = command => outcome,
    }
}

/// The program that local nodes run.
fn binary(given: Option<PathBuf>) -> Result<PathBuf> {
    let binary = given.map_or_else(|| std::env::current_exe().map(|own| own.with_file_name("everturn")), Ok)?;
    ensure!(
        binary.is_file(),
        "there is no {}; build it with `cargo build --release --workspace`, or name it with --binary",
        binary.display()
    );
    Ok(binary)
}
