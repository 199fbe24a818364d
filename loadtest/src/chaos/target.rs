//! The seam between a run and the cluster that it breaks. A target knows nothing of the workload.

use std::fmt::Display;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use everturn_client::v1::GetStatusResponse;
use rand::rngs::StdRng;

use super::takeover::{Probe, Takeover};
use crate::servers::Servers;

pub trait Target {
    type Fault: Copy + Display;

    /// The faults that it offers, each as often as it should come in one round.
    fn deck(&self) -> Vec<Self::Fault>;

    fn servers(&self) -> Servers;

    /// Causes a fault in a whole cluster, and ends it. An error means that the cluster misbehaved, or that the fault
    /// could not be shown to have happened.
    async fn inject(&mut self, fault: Self::Fault, scene: Scene) -> Result<Injected>;

    /// Waits until the cluster could lose any one node again.
    async fn await_whole(&mut self) -> Result<()>;
}

/// What a fault is aimed at.
pub struct Scene {
    /// The name of a node that owns a shard.
    pub owner: String,
    /// Times the takeover of that node's shards.
    pub probe: Probe,
    /// For the fault's own choices.
    pub rng: StdRng,
}

#[derive(Default)]
pub struct Injected {
    /// For the progress line: the victim, and what became of it.
    pub detail: String,
    pub takeover: Option<Takeover>,
}

/// Judges as `everturn cluster status --replicated` does.
pub fn require_replicated(status: &GetStatusResponse) -> Result<()> {
    let control = status.control.as_ref().context("the cluster has not formed")?;
    let shards = status.shards.iter().enumerate().map(|(number, shard)| (format!("shard {number}"), shard));
    for (name, group) in [("control".into(), control)].into_iter().chain(shards) {
        ensure!(group.can_commit && group.replicated, "{name} could not lose a node: {group:?}");
    }
    Ok(())
}

pub fn milliseconds(rng: &mut StdRng, range: std::ops::Range<u64>) -> Duration {
    Duration::from_millis(rand::RngExt::random_range(rng, range))
}
