//! The second target: the pods of a StatefulSet. Kubernetes and the nodes must mend every fault by themselves.

mod kubectl;

use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use serde_json::Value;

use super::command;
use super::takeover::Loss;
use super::target::{Injected, Scene, Target, require_replicated};
use crate::servers::{AccessArgs, Servers};
use kubectl::Kubectl;

/// The kubelet waits up to five minutes before it restarts a container that keeps dying.
const PATIENCE: Duration = Duration::from_secs(420);
/// Services and DNS can trail an installation.
const FIRST_PATIENCE: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);
/// 128 + SIGKILL.
const KILLED_EXIT_CODE: u64 = 137;

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum Fault {
    DeletePod,
    /// The replacement starts while the old process still runs on the same volume.
    ForceDeletePod,
    Kill,
    DeleteVolume,
}

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Kubernetes")]
pub struct Args {
    /// Break the pods of this StatefulSet, through `kubectl`, in place of local processes
    #[arg(long, value_name = "STATEFULSET", requires_all = ["server", "provider_listen"])]
    kube: Option<String>,
    #[command(flatten)]
    kubectl: Kubectl,
    /// Agree that the cluster's providers, tools and agents are replaced by the scripted ones, for good
    #[arg(long, requires = "kube")]
    overwrite_catalog: bool,
    /// A shell command that sends SIGKILL to $CONTAINER_ID, of $POD in $NAMESPACE [default: no such faults]
    #[arg(long, value_name = "COMMAND", requires = "kube")]
    hard_kill: Option<String>,
    /// Addresses that stay valid while pods come and go
    #[arg(long, env = "EVERTURN_SERVER", value_name = "ADDRESS,...", value_delimiter = ',')]
    server: Vec<String>,
    #[command(flatten)]
    access: AccessArgs,
}

pub struct Kube {
    kubectl: Kubectl,
    stateful_set: String,
    hard_kill: Option<String>,
    servers: Servers,
}

impl Args {
    pub fn is_unset(&self) -> bool {
        self.kube.is_none()
    }
}

impl Kube {
    /// Installs `catalog` in the cluster that `args` name, if they name one.
    pub async fn take_over(args: Args, catalog: &str) -> Result<Option<Self>> {
        let Some(stateful_set) = args.kube else { return Ok(None) };
        ensure!(
            args.overwrite_catalog,
            "this replaces the cluster's providers, tools and agents, and deletes pods and volumes; \
             use a cluster that is only for tests, and pass --overwrite-catalog"
        );
        let servers = args.access.to(args.server)?;
        let client = servers.client()?;
        let kube = Self { kubectl: args.kubectl, stateful_set, hard_kill: args.hard_kill, servers };
        patiently(FIRST_PATIENCE, async || kube.require_whole().await).await?;
        client.apply(catalog).await.context("cannot install the scripted catalog")?;
        Ok(Some(kube))
    }

    /// Fails unless the StatefulSet's pods are all ready, and are exactly the nodes that the client reaches.
    async fn require_whole(&self) -> Result<()> {
        let name = &self.stateful_set;
        let set = self.kubectl.get("statefulset", name).await?;
        let replicas = set["spec"]["replicas"].as_u64().with_context(|| format!("there is no StatefulSet {name}"))?;
        let state = &set["status"];
        let settled = ["replicas", "readyReplicas", "updatedReplicas"].iter().all(|count| state[count] == replicas);
        ensure!(
            settled && state["observedGeneration"] == set["metadata"]["generation"],
            "{name} is not ready: {state}"
        );

        let status = self.servers.client()?.status().await?;
        let mut pods: Vec<_> = (0..replicas).map(|ordinal| format!("{name}-{ordinal}")).collect();
        let mut nodes: Vec<_> = status.nodes.iter().map(|node| node.name.clone()).collect();
        pods.sort();
        nodes.sort();
        ensure!(pods == nodes, "the pods are {pods:?}, but the nodes behind --server are {nodes:?}");
        require_replicated(&status)
    }

    /// Waits until `changed` holds for an object, which shows that a fault has happened.
    async fn await_change(&self, kind: &str, name: &str, changed: impl Fn(&Value) -> bool) -> Result<Value> {
        patiently(PATIENCE, async || {
            let object = self.kubectl.get(kind, name).await?;
            ensure!(!object.is_null() && changed(&object), "{kind} {name} has not been replaced: {}", object["status"]);
            Ok(object)
        })
        .await
    }

    async fn await_successor(&self, kind: &str, name: &str, former: &Value) -> Result<()> {
        self.await_change(kind, name, |now| now["metadata"]["uid"] != former["metadata"]["uid"]).await.map(drop)
    }

    async fn kill(&self, pod: &Value, scene: Scene) -> Result<Injected> {
        let container = |pod: &Value| pod["status"]["containerStatuses"][0].clone();
        let before = container(pod);
        let (_runtime, id) = text(&before["containerID"])?.split_once("://").context("the container has no id")?;
        let mut kill = command::shell(self.hard_kill.as_deref().context("there is no --hard-kill")?);
        kill.env("POD", &scene.owner).env("NAMESPACE", text(&pod["metadata"]["namespace"])?).env("CONTAINER_ID", id);
        let since = Instant::now();
        command::run(&mut kill).await?;
        let takeover = scene.probe.time(self.servers.client()?, Loss::Kill, since).await?;

        let restarted = |now: &Value| {
            let now = container(now);
            now["restartCount"] != before["restartCount"] && now["ready"] == true
        };
        let after = container(&self.await_change("pod", &scene.owner, restarted).await?);
        let code = &after["lastState"]["terminated"]["exitCode"];
        // The kubelet does not always keep the last state.
        ensure!(
            code.is_null() || *code == KILLED_EXIT_CODE,
            "--hard-kill is no SIGKILL: the container ended with {code}"
        );
        Ok(Injected { detail: scene.owner, takeover: Some(takeover) })
    }

    async fn delete_volume(&self, name: &str, pod: &Value) -> Result<()> {
        let mut volumes = pod["spec"]["volumes"].as_array().into_iter().flatten();
        let claim = volumes.find_map(|volume| volume["persistentVolumeClaim"]["claimName"].as_str());
        let claim = claim.with_context(|| format!("pod {name} has no volume claim"))?;
        let former = self.kubectl.get("pvc", claim).await?;
        self.kubectl.delete("pvc", claim, &[]).await?;
        self.kubectl.delete("pod", name, &[]).await?;
        self.await_successor("pvc", claim, &former).await
    }
}

impl Target for Kube {
    type Fault = Fault;

    fn deck(&self) -> Vec<Fault> {
        let kill = self.hard_kill.as_ref().map(|_| Fault::Kill);
        let common = [Fault::DeletePod, Fault::ForceDeletePod].into_iter().chain(kill);
        common.flat_map(|fault| [fault; 3]).chain([Fault::DeleteVolume]).collect()
    }

    fn servers(&self) -> Servers {
        self.servers.clone()
    }

    async fn inject(&mut self, fault: Fault, scene: Scene) -> Result<Injected> {
        let name = scene.owner.clone();
        let pod = self.kubectl.get("pod", &name).await?;
        match fault {
            Fault::Kill => return self.kill(&pod, scene).await,
            Fault::DeletePod => self.kubectl.delete("pod", &name, &[]).await?,
            Fault::ForceDeletePod => self.kubectl.delete("pod", &name, &["--force", "--grace-period=0"]).await?,
            Fault::DeleteVolume => self.delete_volume(&name, &pod).await?,
        }
        // The StatefulSet's counts trail its pods, so they could still show the former one as ready.
        let replaced = |now: &Value| {
            now["metadata"]["uid"] != pod["metadata"]["uid"] && now["status"]["containerStatuses"][0]["ready"] == true
        };
        self.await_change("pod", &name, replaced).await?;
        Ok(Injected { detail: name, takeover: None })
    }

    async fn await_whole(&mut self) -> Result<()> {
        patiently(PATIENCE, async || self.require_whole().await).await
    }
}

async fn patiently<T>(patience: Duration, attempt: impl AsyncFn() -> Result<T>) -> Result<T> {
    let deadline = Instant::now() + patience;
    loop {
        match attempt().await {
            Err(error) if Instant::now() > deadline => bail!("after {patience:?}, {error:#}"),
            Err(_) => tokio::time::sleep(POLL).await,
            done => return done,
        }
    }
}

fn text(value: &Value) -> Result<&str> {
    value.as_str().with_context(|| format!("kubectl gave {value} in place of a string"))
}
