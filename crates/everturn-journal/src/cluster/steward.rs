//! Carrying out the planner's steps: control's leader for the cluster, and a draining node for its
//! own leaderships.

use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::planner::{Plan, Presence, Step};
use super::survey::{self, Survey};
use super::{Local, NodeId};
use crate::raft::messages::Request;
use crate::raft::{Candidacy, GroupId, LogId, STEP_TIMEOUT};

/// Between surveys while there is nothing to do. Each costs one message per node.
const IDLE_PAUSE: Duration = Duration::from_millis(400);

/// Between one step and the survey that should show it.
const BUSY_PAUSE: Duration = Duration::from_millis(10);

const HANDOVER_TIMEOUT: Duration = Duration::from_secs(1);

/// What must stay the same for the cluster to count as steady.
#[derive(Default, PartialEq)]
struct Situation {
    /// Each node's incarnation, if it is serving.
    nodes: Vec<(NodeId, Option<u64>)>,
    leaders: Vec<Option<NodeId>>,
}

impl Local {
    /// While this node leads control, keeps replicas and leaders where they belong.
    pub async fn tend_cluster(&self) {
        let control = self.control();
        let mut leaders = control.leaders();
        while leaders.wait_for(|leader| *leader == Some(self.transport.node)).await.is_ok() {
            let (mut known, mut since) = (Situation::default(), Instant::now());
            while control.leads() {
                let survey = self.survey(survey::PATIENCE).await;
                let situation = self.situation(&survey);
                if situation != known {
                    (known, since) = (situation, Instant::now());
                }
                let plan = survey.view(since.elapsed() >= self.transport.settings.steady_for).plan();
                // A deposed leader's list of members may be out of date.
                let in_charge = async || matches!(timeout(STEP_TIMEOUT, control.confirm()).await, Ok(Some(_)));
                let done =
                    if !plan.is_empty() && in_charge().await { self.follow(&survey, plan).await } else { vec![] };
                for (group, step) in &done {
                    if let Step::PassLead(heir) = step {
                        known.leaders[group.position()] = Some(*heir);
                    }
                }
                if done.is_empty() {
                    self.transport.tick(IDLE_PAUSE).await;
                } else {
                    sleep(BUSY_PAUSE).await;
                }
            }
        }
    }

    pub async fn hand_over(&self) {
        let mut handed_over = self.handed_over.subscribe();
        self.groups.iter().for_each(|group| group.restrain(Candidacy::LastResort));
        self.draining.send_replace(true);
        let _ = timeout(HANDOVER_TIMEOUT, handed_over.changed()).await;
    }

    /// Once the node is draining, gives away whatever it leads or comes to lead.
    pub async fn shed_leaderships(&self) {
        let _ = self.draining.subscribe().wait_for(|draining| *draining).await;
        loop {
            let mut tried = false;
            if self.groups.iter().any(|group| group.leads()) {
                let survey = self.survey(HANDOVER_TIMEOUT / 3).await;
                let plan = survey.view(false).hand_over(self.transport.node);
                tried = !plan.is_empty();
                self.follow(&survey, plan).await;
            }
            if !tried {
                self.handed_over.send_replace(());
            }
            sleep(if tried { BUSY_PAUSE } else { self.transport.settings.heartbeat }).await;
        }
    }

    /// Returns the steps that were taken.
    async fn follow(&self, survey: &Survey, plan: Plan) -> Plan {
        let steps = plan.into_iter().map(async |(group, step)| {
            timeout(STEP_TIMEOUT, self.order(survey, group, &step)).await.ok()??;
            let name = |node: &NodeId| survey.members.get(node).map_or(node.to_string(), |member| member.name.clone());
            match &step {
                Step::AddLearner(node) => tracing::info!("copying {group} to node {}", name(node)),
                Step::DropLearner(node) => tracing::info!("took node {} out of {group}", name(node)),
                Step::PassLead(node) => tracing::info!("passed the lead of {group} to node {}", name(node)),
                Step::SetVoters(voters) => {
                    let names: Vec<_> = voters.iter().map(name).collect();
                    tracing::info!("the voters of {group} are now nodes {}", names.join(", "));
                }
            }
            Some((group, step))
        });
        join_all(steps).await.into_iter().flatten().collect()
    }

    async fn order(&self, survey: &Survey, group: GroupId, step: &Step) -> Option<()> {
        if let (GroupId::CONTROL, Step::DropLearner(node)) = (group, step) {
            // From here on the node may discard its data, so a survey is not proof enough.
            for shard in self.charter.groups().filter(|group| *group != GroupId::CONTROL) {
                let (leader, _) = survey.leader(shard)?;
                self.transport.ask::<LogId>(leader, shard, Request::Release(*node)).await.ok()?;
            }
        }
        let (leader, seen) = survey.leader(group)?;
        self.transport.ask(leader, group, Request::Step { seen, step: step.clone() }).await.ok()
    }

    fn situation(&self, survey: &Survey) -> Situation {
        let serving = |node| survey.answers.get(node).filter(|answer| answer.presence < Presence::Draining);
        Situation {
            nodes: survey.members.keys().map(|node| (*node, serving(node).map(|answer| answer.incarnation))).collect(),
            leaders: self.charter.groups().map(|group| survey.leader(group).map(|(leader, _)| leader)).collect(),
        }
    }
}
