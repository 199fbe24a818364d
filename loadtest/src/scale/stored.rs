//! A cluster that holds many sessions, beside an empty one.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use everturn_client::v1::{AssistantMessage, Block, Input, Message, Schedule, TextMessage, Write};
use everturn_client::v1::{block, message, schedule};
use everturn_client::{Client, Options, Session, Submit};
use futures::stream::{self, StreamExt, TryStreamExt};
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout};

use crate::load::AGENT;
use crate::load::plan::{Level, Pace, Plan};
use crate::load::report::Report;
use crate::load::rig::{Local, Rig};
use crate::load::tally::Latency;
use crate::load::text;

/// As in the standard turn.
const INPUT_BYTES: usize = 200;
const ANSWER_BYTES: usize = 400;
/// The next 29 February.
const FAR_OFF: &str = "0 0 29 2 *";
/// Enough calls at a time to fill each round of commits.
const FILLERS: usize = 512;
/// Between notes of how far the filling has come.
const FILL_STEP: u32 = 20_000;
const COLD_LOADS: usize = 500;
/// For a node to come back, however slow a restart is found to be.
const PATIENCE: Duration = Duration::from_secs(600);
const READY_POLL: Duration = Duration::from_millis(10);

#[derive(clap::Args)]
pub struct Args {
    /// How many sessions to store, each with an input and its answer
    #[arg(long, value_name = "N", default_value_t = 1_000_000, value_parser = clap::value_parser!(u32).range(1..))]
    stored: u32,
    /// One in this many also has a schedule, and so sleeps on a timer
    #[arg(long, value_name = "N", default_value_t = 10, value_parser = clap::value_parser!(u32).range(1..))]
    asleep_one_in: u32,
    /// The closed loop that measures throughput
    #[arg(long, default_value_t = 64)]
    sessions: u32,
    /// Keep the nodes' data here, and store only the sessions that it lacks
    #[arg(long, value_name = "DIR")]
    keep: Option<PathBuf>,
}

pub async fn run(args: Args, local: &Local, plan: Plan) -> Result<Report> {
    let level = Level::Sessions(args.sessions);
    let mut rig = Rig::lay_out(local, args.keep.as_deref(), plan, Pace::AT_ONCE)?;
    let empty = Rig::local(local, plan, Pace::AT_ONCE).await?.run(level).await?;
    rig.start().await?;
    let stored = fill(&mut rig, &args).await?;
    let filled = usage(&rig)?;

    // Each kill follows load, so there are writes to recover.
    let full = rig.run(level).await?;
    let all_nodes = restart(&mut rig, local.nodes.into()).await?;
    let cold = load_cold(&rig.servers.client()?, stored).await?;
    let restarted = usage(&rig)?;
    let again = rig.run(level).await?;
    let one_node = restart(&mut rig, 1).await?;

    let figures = json!({
        "stored": { "sessions": stored, "asleep": stored.div_ceil(args.asleep_one_in) },
        "largest_node_when_filled": filled,
        "largest_node_after_restart": restarted,
        "peak_rss_mib_of_a_node_under_load": full.peak_rss_mib().max(again.peak_rss_mib()),
        "ready_ms_after_killing": { "one": one_node, "all": all_nodes },
        "cold_load": cold,
        "throughput_percent_of_empty": {
            "filled": 100.0 * full.turns_per_second / empty.turns_per_second,
            "restarted": 100.0 * again.turns_per_second / empty.turns_per_second,
        },
    });
    Ok(Report { runs: vec![empty.named("empty"), full.named("filled"), again.named("restarted")], figures })
}

/// Returns how many sessions the cluster then holds.
async fn fill(rig: &mut Rig, args: &Args) -> Result<u32> {
    let note = rig.cluster()?.dir().join(format!("stored-with-one-in-{}-asleep", args.asleep_one_in));
    let mut stored = fs::read_to_string(&note).map_or(Ok(0), |count| count.parse())?;
    let patient = Options { retry_for: PATIENCE, silence: PATIENCE };
    let client = Client::with_options(&rig.servers.addresses, patient)?;
    while stored < args.stored {
        let (began, step) = (Instant::now(), stored..args.stored.min(stored.saturating_add(FILL_STEP)));
        let store = |number| store(session(&client, number), number % args.asleep_one_in == 0);
        let stores = stream::iter(step.clone()).map(|number| tokio::spawn(store(number))).buffer_unordered(FILLERS);
        stores.err_into().try_for_each(async |stored| stored).await?;
        stored = step.end;
        fs::write(&note, stored.to_string())?;
        let rate = step.len() as f64 / began.elapsed().as_secs_f64();
        eprintln!("Stored {stored} of {}, {rate:.0} a second; largest node: {}", args.stored, usage(rig)?);
    }
    Ok(stored)
}

fn session(client: &Client, number: u32) -> Session {
    client.session(format!("stored-{number}"))
}

/// One commit makes the session and its messages, with no model request.
async fn store(session: Session, asleep: bool) -> Result<()> {
    let noise = |bytes| text::noise(rand::random(), bytes).to_string();
    let input = message::Role::User(TextMessage { text: noise(INPUT_BYTES), ..<_>::default() });
    let blocks = vec![Block { kind: Some(block::Kind::Text(noise(ANSWER_BYTES))) }];
    let answer = message::Role::Assistant(AssistantMessage { blocks, ..<_>::default() });
    let messages = [input, answer].map(|role| Message { role: Some(role) }).into();
    session.submit(Submit::from(Write { kind: "note".into(), messages, ..<_>::default() }).agent(AGENT)).await?;
    if asleep {
        let action = Some(schedule::Action::Input(Input { text: text::input(0), ..<_>::default() }));
        let wake = Schedule { name: "wake".into(), cron: FAR_OFF.into(), action, ..<_>::default() };
        session.queue().schedule(wake).await?.next_time.context("a schedule set no timer")?;
    }
    Ok(())
}

/// Kills the first `count` nodes. Gives the milliseconds from starting them until each says that it is ready.
async fn restart(rig: &mut Rig, count: usize) -> Result<f64> {
    eprintln!("Killing and restarting {count} of the nodes");
    let (http, nodes) = (super::plain_http()?, &mut rig.cluster()?.nodes[..count]);
    nodes.iter_mut().for_each(|node| node.kill());
    let began = Instant::now();
    nodes.iter_mut().try_for_each(|node| node.start())?;
    let ready = async {
        for node in nodes {
            while super::get(&http, &node.address(), "readyz").await.is_err() {
                node.check()?;
                sleep(READY_POLL).await;
            }
        }
        anyhow::Ok(began.elapsed())
    };
    let took = timeout(PATIENCE, ready).await.context("a node did not become ready")??;
    rig.start().await?;
    Ok(took.as_secs_f64() * 1e3)
}

/// Snapshots, one at a time, of sessions that no node has touched since it started.
async fn load_cold(client: &Client, stored: u32) -> Result<Latency> {
    // This opens the connection.
    client.status().await?;
    let mut latency = Latency::default();
    for number in rand::seq::index::sample(&mut rand::rng(), stored as usize, COLD_LOADS.min(stored as usize)) {
        let (session, began) = (session(client, number as u32), Instant::now());
        let snapshot = session.snapshot().await?;
        latency.record(began.elapsed());
        let whole = snapshot.entries.iter().any(|entry| entry.text().len() == INPUT_BYTES + ANSWER_BYTES);
        ensure!(whole, "{} has lost its messages", session.id());
    }
    Ok(latency)
}

/// The most that any node uses now.
fn usage(rig: &Rig) -> Result<Value> {
    let usages = rig.gauges()?.into_iter().map(|mut gauge| gauge.read());
    let (rss, disk) = usages.fold((0.0, 0.0), |(rss, disk), it| (it.rss_mib.max(rss), it.disk_mib.max(disk)));
    Ok(json!({ "rss_mib": rss.round() as u64, "disk_mib": disk.round() as u64 }))
}
