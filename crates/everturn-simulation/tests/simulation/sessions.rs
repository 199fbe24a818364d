//! Behaviour that takes minutes or hours, or a panic, to show.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use everturn_checker::SAFE_TOOL;
use everturn_core::SubmissionId;
use everturn_core::decide::{Reach, Submission};
use everturn_core::state::{Content, Input};
use everturn_journal::{Clock, Entropy, Host, Settings};
use everturn_runtime::{EntryQuery, Error, Receipt, Runtime, SessionKey, Update};
use everturn_scripted::{ChatRequest, InvalidHistory, Reply, Role, ToolReply, ToolRequest};
use everturn_simulation::{Plan, Services, Trace, World, key};
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::task;

const SECOND: Duration = Duration::from_secs(1);
const MINUTE: Duration = Duration::from_secs(60);

/// Does as the last input says.
#[derive(Default)]
struct Obedient {
    has_limited: AtomicBool,
}

impl Services for Obedient {
    fn model(&self, request: &ChatRequest) -> Reply {
        match request.last_user_text() {
            "call" if request.last_message().role == Role::User => Reply::new().text("So.").call(SAFE_TOOL, "{}"),
            "think" => Reply::new().pause(MINUTE).text("Done."),
            "wait an hour" if !self.has_limited.swap(true, Relaxed) => {
                Reply::new().header("retry-after", "3600").error(429, "")
            }
            _ => Reply::new().text("Said: ").pause(SECOND).text(request.user_texts().join(", ")).pause(SECOND),
        }
    }

    fn tool(&self, _: &ToolRequest) -> ToolReply {
        ToolReply::new().pause(2 * SECOND).output("found")
    }

    fn rejected(&self, why: &InvalidHistory) {
        panic!("{why}");
    }
}

fn world(adapt_host: impl Fn(Host) -> Host + Send + Sync + 'static) -> World {
    start(plan(adapt_host))
}

fn plan(adapt_host: impl Fn(Host) -> Host + Send + Sync + 'static) -> Plan {
    Plan {
        nodes: 3,
        settings: Settings { shards: 1, ..Settings::default() },
        tick: Duration::from_millis(5),
        disk_ms: 2,
        services: Arc::new(Obedient::default()),
        adapt_host: Box::new(adapt_host),
    }
}

fn start(plan: Plan) -> World {
    let mut world = World::new(0, plan, Trace::default());
    until_ready(&mut world);
    world
}

fn until_ready(world: &mut World) {
    let is_ready = |world: &mut World| world.on_node(0, MINUTE, async |runtime| runtime.is_ready()).filter(|is| *is);
    world.until(MINUTE, is_ready).expect("the cluster starts");
    world.run_for(SECOND);
}

fn call<T: Send + 'static, F: Future<Output = T> + Send + 'static>(
    world: &mut World,
    session: &str,
    call: impl FnOnce(Runtime, SessionKey) -> F,
) -> T {
    world.on_node(0, MINUTE, |runtime| call(runtime, key(session))).expect("the call returns")
}

fn submission(text: &str) -> Submission {
    let content = Some(Content::Input(Input { text: text.into(), ..Input::default() }.into()));
    Submission { request_id: Some(text.into()), content, ..Submission::default() }
}

fn submit(world: &mut World, session: &str, text: &str) -> Result<Receipt, Error> {
    let submission = submission(text);
    call(world, session, async move |runtime, key| runtime.submit(&key, submission).await)
}

fn answer(world: &mut World, session: &str, id: SubmissionId) -> String {
    call(world, session, async move |runtime, key| runtime.wait(&key, id).await).unwrap().answer.unwrap()
}

fn run(world: &mut World, session: &str, text: &str) -> String {
    let id = submit(world, session, text).unwrap().id;
    answer(world, session, id)
}

fn loaded_sessions(world: &mut World) -> usize {
    (0..3).filter_map(|node| world.on_node(node, MINUTE, async |runtime| runtime.gauges().loaded_sessions)).sum()
}

/// Lets time pass a few seconds at once, so that the timers of a session still ring one by one.
fn idle_for(world: &mut World, time: Duration) {
    for _ in 0..time.as_secs() / 5 {
        world.skip(5 * SECOND);
        world.run_for(Duration::from_millis(50));
    }
}

/// A session's actor is the task that draws its id, so a clock can tell when that session is asking.
#[derive(Default)]
struct Poison {
    last_to_draw: Mutex<Option<task::Id>>,
    victim: Mutex<Option<task::Id>>,
}

struct Poisoned(Host, Arc<Poison>);

impl Entropy for Poisoned {
    fn next_u64(&self) -> u64 {
        *self.1.last_to_draw.lock() = task::try_id();
        self.0.entropy.next_u64()
    }
}

impl Clock for Poisoned {
    fn now_ms(&self) -> u64 {
        let victim = *self.1.victim.lock();
        assert!(victim.is_none() || victim != task::try_id(), "a poisoned clock");
        self.0.clock.now_ms()
    }
}

#[test]
fn a_session_that_panics_is_stopped_alone_until_it_is_aborted() {
    let poison = Arc::new(Poison::default());
    let shared = poison.clone();
    let world = &mut world(move |host| {
        let seams = Arc::new(Poisoned(host.clone(), shared.clone()));
        Host { clock: seams.clone(), entropy: seams, ..host }
    });
    let neighbour = submit(world, "healthy", "call").unwrap().id;
    submit(world, "poisoned", "call").unwrap();
    *poison.victim.lock() = *poison.last_to_draw.lock();

    assert_eq!(answer(world, "healthy", neighbour), "Said: call");
    let refusal = submit(world, "poisoned", "hello").unwrap_err();
    assert!(matches!(&refusal, Error::Stopped(reason) if reason.contains("a poisoned clock")), "{refusal}");

    // The stop is durable, and outlasts its cause.
    *poison.victim.lock() = None;
    world.restart_all();
    until_ready(world);
    assert_eq!(submit(world, "poisoned", "hello").unwrap_err(), refusal);

    call(world, "poisoned", async |runtime, key| runtime.abort(&key, Reach::Foreground).await).unwrap();
    assert_eq!(run(world, "poisoned", "hello"), "Said: call, hello");
}

#[test]
fn idle_sessions_leave_memory_and_a_sleeping_one_is_woken() {
    let world = &mut world(|host| host);
    run(world, "idle", "one");
    let sleeper = submit(world, "sleeping", "wait an hour").unwrap().id;
    let entries = |world: &mut World| {
        let query = EntryQuery { limit: 10, ..EntryQuery::default() };
        call(world, "sleeping", async move |runtime, key| runtime.entries(&key, query).await).unwrap().entries.len()
    };
    idle_for(world, 9 * MINUTE);
    assert_eq!(loaded_sessions(world), 2);
    idle_for(world, 2 * MINUTE);
    assert_eq!(loaded_sessions(world), 0);

    // Reading entries loads no session, so only the owner's own sweep can wake this one.
    world.skip(48 * MINUTE);
    world.run_for(5 * SECOND);
    assert_eq!((entries(world), loaded_sessions(world)), (3, 0));
    world.skip(40 * SECOND);
    world.run_for(20 * SECOND);
    assert_eq!(entries(world), 4);
    assert_eq!(answer(world, "sleeping", sleeper), "Said: wait an hour");
    assert_eq!(run(world, "idle", "two"), "Said: one, two");
}

#[test]
fn a_cursor_that_is_no_longer_retained_gets_a_snapshot() {
    let world = &mut world(|host| host);
    let before_deltas = submit(world, "streamed", "one").unwrap();
    answer(world, "streamed", before_deltas.id);
    let resume = |world: &mut World| {
        let cursor = before_deltas.sequence;
        call(world, "streamed", async move |runtime, key| runtime.watch(key, cursor).boxed().next().await)
            .unwrap()
            .unwrap()
    };
    world.restart_all();
    until_ready(world);
    assert!(matches!(resume(world), Update::Commit(commit) if commit.sequence == before_deltas.sequence + 1));

    idle_for(world, MINUTE);
    let now = call(world, "streamed", async |runtime, key| runtime.snapshot(&key).await).unwrap();
    let Update::Snapshot { snapshot, resynced: true } = resume(world) else { panic!("the deltas were retained") };
    assert_eq!((snapshot.sequence, snapshot.entries), (now.sequence, now.entries));
}

#[test]
fn a_busy_node_refuses_new_work_only_while_its_commits_are_slow() {
    for (disk_ms, refuses) in [(2, false), (1_000, true)] {
        let mut world = start(Plan { nodes: 1, disk_ms, ..plan(|host| host) });
        call(&mut world, "", async |runtime, _| {
            let runtime = &runtime;
            let submit = async |n: usize| runtime.submit(&key(&n.to_string()), submission("think")).await;
            futures::future::try_join_all((0..600).map(submit)).await.unwrap();
        });
        let refusal = (0..5).find_map(|n| submit(&mut world, &format!("more {n}"), "think").err());
        assert_eq!(matches!(refusal, Some(Error::Overloaded(_))), refuses, "{refusal:?}");
        submit(&mut world, "0", "think").expect("a repeat adds no work");
        world.run_for(2 * SECOND);
        submit(&mut world, "later", "think").expect("the strain wears off");
    }
}
