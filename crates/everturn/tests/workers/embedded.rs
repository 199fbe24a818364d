//! A node, a worker and a client in one process.

use std::time::Duration;

use anyhow::Result;
use everturn::Node;
use everturn_client::v1::{DocumentAddress, TaskState, ToolError, WaitMode, WorkflowPolicy};
use everturn_client::worker::{Extension, Next, Output, Phased, Worker};
use everturn_client::{Client, Error, Spawn, Submit, Transaction};
use everturn_scripted::{Scripted, ToolReply};
use futures::TryStreamExt;
use serde_json::{Value, json};

use crate::rig::model;
use crate::world::{Stage, dialogue, entries, result_of, story, tools_have_begun};

async fn provider() -> Result<(Scripted, String)> {
    let scripted = Scripted::start(|request| model(request, &Stage::default()), |_| ToolReply::new()).await?;
    let url = scripted.base_url();
    Ok((scripted, format!("agents.default.model = 'p/m'\n[providers.p]\napi = 'openai-chat'\nbase_url = '{url}'")))
}

#[test]
fn an_embedded_node_keeps_its_sessions_and_a_worker_out_of_time_cuts_its_calls_off() {
    story(async {
        let ((_scripted, config), dir) = (provider().await?, tempfile::tempdir()?);
        let flags = ["--data-dir", dir.path().to_str().unwrap(), "--listen", "127.0.0.1:0"];

        let node = Node::start(&config, flags).await?;
        let client = Client::new([node.address()])?;
        let extension = Extension::new("local").tool(("hang", "Never ends"), async |_: Value, cx| {
            cx.output("begun");
            std::future::pending::<everturn_client::worker::Result<()>>().await
        });
        let worker = Worker::new(&client).extension(extension).grace(Duration::ZERO).start().await?;
        let session = client.session("s");
        let input = session.submit(Submit::input("hang {}").extension("local")).await?.id;
        session.view().await?.until(tools_have_begun).await?;
        worker.stop().await?;
        session.wait(input).await?;
        node.stop().await?;

        let node = Node::start(&config, flags).await?;
        let session = Client::new([node.address()])?.session("s");
        assert_eq!(session.run("hello").await?, "hello");
        let stored = entries(&session).await?;
        assert_eq!((result_of(&stored, "hang").error(), dialogue(&stored).len()), (ToolError::Interrupted, 4));

        let refusal =
            Node::start(&config, ["--ephemeral", "--listen", &node.address()]).await.err().expect("the port is taken");
        assert!(format!("{refusal:#}").contains(&node.address()), "{refusal:#}");
        node.stop().await
    });
}

#[test]
fn a_woken_tool_makes_new_calls_and_tasks_commit_with_documents() {
    story(async {
        let (_scripted, config) = provider().await?;
        let node = Node::start(&config, ["--ephemeral", "--listen", "127.0.0.1:0"]).await?;
        let client = Client::new([node.address()])?;
        let address = || DocumentAddress { kind: "order".into(), ..<_>::default() };
        let save = Phased::new("save").phase("only", move |value: Value, cx| async move {
            let mut transaction = cx.transaction();
            let old = transaction.get::<Value>(&address()).await?;
            transaction.put(&address(), &value)?;
            Ok(Next::complete(old).commit(transaction))
        });
        let delegate = Phased::new("delegate")
            .phase("spawn", async |(): (), cx| {
                let mut transaction = cx.transaction();
                transaction.spawn(Spawn::task("save", json!({ "n": 3 })))?;
                Ok(Next::phase("count", ()).commit(transaction).wait(WaitMode::All, &[]))
            })
            .phase("count", async |(): (), cx| Ok(Next::complete(cx.wake().tasks.len())));
        let extension = Extension::new("local")
            .tool(("show", "Repeats its arguments"), async |arguments: Value, _| Ok(arguments.to_string()))
            .tool(("poll", "Calls, parks and calls"), async |_: Value, cx| {
                let round = cx.checkpoint::<u32>()?.unwrap_or(1);
                let result = cx.call("show", json!({ "round": round })).await?;
                Ok(if round == 1 { Next::park(2).sleep(Duration::from_millis(1)).into() } else { Output::from(result) })
            })
            .task(save)
            .task(delegate)
            .workflow("log", async |(): (), flow| {
                let step = flow.begin_step::<u32>("message");
                if let Some(stored) = step.stored()? {
                    return Ok(stored);
                }
                step.complete(7).await?;
                Err("stopped short".into())
            });
        let worker = Worker::new(&client).extension(extension).start().await?;
        let (session, queue) = (client.session("s"), client.queue("s"));
        assert_eq!(session.run(Submit::input("poll {}").extension("local")).await?, r#"{"round":2}"#);

        let begin = async |transaction: &mut Transaction<'_>| {
            transaction.put(&address(), &json!({ "n": 1 }))?;
            transaction.spawn(Spawn::task("save", json!({ "n": 2 })))
        };
        session.transact(begin).await?;
        let saving = queue.list(TaskState::Unspecified).try_next().await?.expect("the task was spawned");
        assert_eq!(queue.result::<Value>(saving.id).await?, json!({ "n": 1 }));
        assert_eq!(session.document(address(), None).await?.unwrap().value, r#"{"n":2}"#);

        let parent = queue.spawn(Spawn::task("delegate", ())).await?.task_id;
        assert_eq!(queue.result::<usize>(parent).await?, 1);

        let once = WorkflowPolicy { max_attempts: 1, ..<_>::default() };
        let log = queue.spawn(Spawn::workflow("log", ()).policy(once)).await?.task_id;
        assert!(matches!(queue.result::<u32>(log).await, Err(Error::Incomplete(it)) if it.error == "stopped short"));
        assert_eq!(queue.result::<u32>(queue.retry(log, false).await?).await?, 7);
        worker.stop().await?;
        node.stop().await
    });
}
