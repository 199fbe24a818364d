//! What local processes use of the machine.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use everturn_local::Node;
use serde::Serialize;
use sysinfo::{Pid, ProcessRefreshKind, ProcessesToUpdate, System};

const MIB: f64 = (1 << 20) as f64;

#[derive(Clone)]
pub struct Process {
    pub name: String,
    pid: u32,
    data_dir: Option<PathBuf>,
}

#[derive(Clone, Copy, Default, Serialize)]
pub struct Usage {
    /// Since the last reading.
    pub cpu_ms: u64,
    pub rss_mib: f64,
    /// Allocated, so the holes in a file do not count.
    pub disk_mib: f64,
}

impl Process {
    pub fn of(node: &Node) -> Option<Self> {
        Some(Self { name: format!("node {}", node.name), pid: node.pid()?, data_dir: Some(node.data_dir.clone()) })
    }

    /// With the model and the tool.
    pub fn generator() -> Self {
        Self { name: "generator".into(), pid: std::process::id(), data_dir: None }
    }

    pub fn is_node(&self) -> bool {
        self.data_dir.is_some()
    }
}

pub struct Gauge {
    pub process: Process,
    system: System,
    cpu_ms: u64,
}

impl Gauge {
    pub fn new(process: Process) -> Result<Self> {
        let mut gauge = Self { process, system: System::new()?, cpu_ms: 0 };
        gauge.read();
        Ok(gauge)
    }

    /// A process that has ended uses nothing.
    pub fn read(&mut self) -> Usage {
        let (pid, wanted) = (Pid::from_u32(self.process.pid), ProcessRefreshKind::nothing().without_tasks());
        self.system.refresh_processes_specifics(ProcessesToUpdate::Some(&[pid]), true, wanted.with_cpu().with_memory());
        let Some(process) = self.system.process(pid) else { return Usage::default() };
        let before = std::mem::replace(&mut self.cpu_ms, process.accumulated_cpu_time());
        Usage {
            cpu_ms: self.cpu_ms.saturating_sub(before),
            rss_mib: process.memory() as f64 / MIB,
            disk_mib: self.process.data_dir.as_deref().map_or(0, allocated_bytes) as f64 / MIB,
        }
    }
}

/// Files come and go meanwhile, so one that cannot be read counts as nothing.
fn allocated_bytes(path: &Path) -> u64 {
    let within = fs::read_dir(path).into_iter().flatten().flatten().map(|entry| allocated_bytes(&entry.path()));
    path.metadata().map_or(0, |metadata| metadata.blocks() * 512) + within.sum::<u64>()
}
