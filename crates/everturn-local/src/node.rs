use std::ffi::OsString;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use nix::sys::signal::{Signal, kill};
use nix::sys::wait::{WaitPidFlag, WaitStatus, waitpid};
use nix::unistd::Pid;

use crate::Port;
use crate::cluster::CONFIG;

/// Enough of a log to show why a node stopped.
const LOG_TAIL_LINES: usize = 40;
const EXIT_POLL: Duration = Duration::from_millis(10);

/// One member of a [`Cluster`](crate::Cluster). It keeps its ports and data when it is restarted.
#[derive(Debug)]
pub struct Node {
    /// Its `--node-id`.
    pub name: String,
    /// The arguments of its next start.
    pub arguments: Vec<OsString>,
    /// The variables of its next start, besides those of this process.
    pub environment: Vec<(OsString, OsString)>,
    pub data_dir: PathBuf,
    binary: PathBuf,
    port: Port,
    peer_port: Port,
    process: Option<Child>,
    frozen: bool,
    stopping: bool,
}

impl Node {
    /// A cluster of one, with its configuration and data in `dir`.
    pub(crate) fn new(binary: &Path, dir: &Path, name: String) -> Result<Self> {
        let (port, data_dir) = (Port::reserve()?, dir.join(format!("node-{name}")));
        let mut arguments = Vec::from(["serve", "--listen", &port.to_string()].map(OsString::from));
        arguments.extend(["--config".into(), dir.join(CONFIG).into(), "--data-dir".into(), (&data_dir).into()]);
        Ok(Self {
            name,
            arguments,
            environment: Vec::new(),
            binary: binary.into(),
            port,
            // The members know each other by these.
            peer_port: Port::noted_in(&data_dir.with_extension("port"))?,
            data_dir,
            process: None,
            frozen: false,
            stopping: false,
        })
    }

    pub(crate) fn join(&mut self, peers: &str) {
        self.add_arguments(["--node-id", &self.name.clone(), "--peer-listen", &self.peer_address(), "--peers", peers]);
    }

    /// Adds to the arguments of its next start.
    pub fn add_arguments(&mut self, arguments: impl IntoIterator<Item = impl Into<OsString>>) {
        self.arguments.extend(arguments.into_iter().map(Into::into));
    }

    /// Where it serves clients.
    pub fn address(&self) -> String {
        self.port.to_string()
    }

    /// Where it serves the other nodes.
    pub fn peer_address(&self) -> String {
        self.peer_port.to_string()
    }

    /// Started, and not killed, frozen or told to stop.
    pub fn is_running(&self) -> bool {
        self.process.is_some() && !self.frozen && !self.stopping
    }

    pub fn pid(&self) -> Option<u32> {
        self.process.as_ref().map(Child::id)
    }

    /// Starts the process, without waiting for it to serve.
    pub fn start(&mut self) -> Result<()> {
        ensure!(self.process.is_none(), "node {} is started already", self.name);
        let log = File::options().create(true).append(true).open(self.log_path())?;
        let mut command = Command::new(&self.binary);
        command.args(&self.arguments).stdin(Stdio::null()).stdout(log.try_clone()?).stderr(log);
        // A proxy could not reach this machine's loopback.
        command.env("NO_PROXY", "127.0.0.1");
        // Settings that are meant for the user's own nodes would change these.
        for (name, _) in std::env::vars_os() {
            if name.as_encoded_bytes().starts_with(b"EVERTURN_") && name != "EVERTURN_LOG" {
                command.env_remove(name);
            }
        }
        command.envs(self.environment.iter().cloned());
        self.stopping = false;
        self.process = Some(command.spawn().with_context(|| format!("cannot start {}", self.binary.display()))?);
        Ok(())
    }

    /// Sends SIGKILL, and returns once the process is gone. A node that is not started is left so.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // Either fails only if the process has been reaped already.
            let _ = process.kill();
            let _ = process.wait();
        }
        self.frozen = false;
    }

    /// Sends SIGTERM, without waiting for the node to drain.
    pub fn terminate(&mut self) -> Result<()> {
        self.signal(Signal::SIGTERM)?;
        self.stopping = true;
        Ok(())
    }

    /// Sends SIGTERM unless that was done, and waits for the process to end. Fails unless its status is 0.
    pub async fn stop(&mut self) -> Result<()> {
        if !self.stopping {
            self.terminate()?;
        }
        while self.process.is_some() {
            match self.exited()? {
                Some(status) => {
                    ensure!(status.success(), "node {} ended with {status}:\n{}", self.name, self.log_tail())
                }
                None => tokio::time::sleep(EXIT_POLL).await,
            }
        }
        Ok(())
    }

    /// Kills the node and removes its data, as the loss of its volume would.
    pub fn wipe(&mut self) -> Result<()> {
        self.kill();
        fs::remove_dir_all(&self.data_dir).with_context(|| format!("cannot remove {}", self.data_dir.display()))
    }

    /// Sends SIGSTOP, and returns once the process has stopped.
    pub fn freeze(&mut self) -> Result<()> {
        ensure!(!self.frozen, "node {} is frozen already", self.name);
        let pid = self.signal(Signal::SIGSTOP)?;
        if !matches!(waitpid(pid, Some(WaitPidFlag::WUNTRACED))?, WaitStatus::Stopped(..)) {
            self.process = None;
            bail!("node {} had exited:\n{}", self.name, self.log_tail());
        }
        self.frozen = true;
        Ok(())
    }

    pub fn thaw(&mut self) -> Result<()> {
        self.signal(Signal::SIGCONT)?;
        self.frozen = false;
        Ok(())
    }

    /// Fails, with the end of the log, if the process has exited by itself.
    pub fn check(&mut self) -> Result<()> {
        if !self.stopping
            && let Some(status) = self.exited()?
        {
            bail!("node {} ended by itself ({status}):\n{}", self.name, self.log_tail());
        }
        Ok(())
    }

    /// How the process ended, if it has since the last look. The node can then be started again.
    pub fn exited(&mut self) -> Result<Option<ExitStatus>> {
        let status = self.process.as_mut().map(Child::try_wait).transpose()?.flatten();
        self.process.take_if(|_| status.is_some());
        Ok(status)
    }

    /// What it wrote, over all its starts.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.log_path()).unwrap_or_default()).into()
    }

    /// The last lines of its [log](Self::log).
    pub fn log_tail(&self) -> String {
        let log = self.log();
        let lines: Vec<&str> = log.lines().collect();
        lines[lines.len().saturating_sub(LOG_TAIL_LINES)..].join("\n")
    }

    pub fn signal(&self, signal: Signal) -> Result<Pid> {
        let pid = self.pid().with_context(|| format!("node {} is not started", self.name))?;
        let pid = Pid::from_raw(pid.try_into()?);
        kill(pid, signal)?;
        Ok(pid)
    }

    /// Where it writes, over all its starts.
    pub fn log_path(&self) -> PathBuf {
        self.data_dir.with_extension("log")
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        self.kill();
    }
}
