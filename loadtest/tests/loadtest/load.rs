//! Counts are asserted, and never times. Most runs have one node, so that no election can fail a call.

use everturn_client::Options;
use everturn_local::Cluster;
use futures::TryStreamExt;
use serde_json::Value;

use crate::{everturn, loadtest, report};

const BRIEFLY: &str = "--seconds 1 --warm-up 0";

/// Of a run that must have no error.
fn local(words: &str, arguments: &[&str]) -> Value {
    let binary = everturn();
    let arguments = [&["--binary", binary.to_str().unwrap()], arguments].concat();
    let (code, report) = report(&format!("{words} {BRIEFLY}"), &arguments);
    assert_eq!(code, Some(0), "{report:#}");
    report
}

fn count(latency: &Value) -> u64 {
    latency["count"].as_u64().unwrap()
}

#[test]
fn a_watched_sweep_is_reported_with_plots() {
    let dir = tempfile::tempdir().unwrap();
    let words = "load --nodes 1 --sessions 1,3 --turns 1 --watchers 2 --stalled 1 --first-token-ms 5 --tokens 10";
    let report = local(words, &["--report", dir.path().to_str().unwrap()]);
    for (run, sessions) in [(&report["runs"][0], 1), (&report["runs"][1], 3)] {
        assert!(run["sessions"] == sessions && count(&run["answered"]) > 0 && count(&run["watched"]) > 0, "{run:#}");
        assert!(run["processes"][0]["peak_rss_mib"].as_f64().unwrap() > 0.0, "{run:#}");
    }
    let read = |name| std::fs::read_to_string(dir.path().join(name)).unwrap();
    for plot in ["curve.svg", "1-percentiles.svg", "2-watch-percentiles.svg", "2-disk.svg"] {
        assert!(read(plot).contains("<polyline") && read("index.html").contains(&read(plot)), "{plot}");
    }
}

#[test]
fn an_open_loop_counts_what_its_own_limit_holds_back() {
    let words = "load --nodes 1 --rate 100 --max-in-flight 2 --via http --turns 1 --watchers 1 --tokens 5";
    let run = &local(words, &[])["runs"][0];
    assert!(count(&run["answered"]) > 0 && count(&run["watched"]) > 0, "{run:#}");
    assert!(run["not_sent"].as_u64().unwrap() > 0 && count(&run["refused"]) == 0, "{run:#}");
}

#[tokio::test]
async fn a_users_cluster_needs_the_agent_and_its_refusals_are_no_errors() {
    let mut cluster = Cluster::new(&everturn(), "", 1).unwrap();
    cluster.start().await.unwrap();
    let (client, port) = (cluster.client("1", Options::default()).unwrap(), everturn_local::Port::reserve().unwrap());
    let words = format!("load --server {} --provider-listen {port} --at-once {BRIEFLY}", cluster.nodes[0].address());

    let output = loadtest(&words, &[]);
    let said = String::from_utf8(output.stderr).unwrap();
    assert!(output.status.code() == Some(2) && said.contains("--overwrite-catalog"), "{said}");
    let catalog = &said[said.find("[providers").unwrap()..];

    client.apply(catalog).await.unwrap();
    let (code, churn) = report(&format!("{words} --sessions 2 --turns 1 --delete"), &[]);
    assert!(code == Some(0) && count(&churn["runs"][0]["answered"]) > 0, "{churn:#}");
    assert_eq!(client.sessions(<_>::default()).try_collect::<Vec<_>>().await.unwrap(), []);

    client.apply(format!("{catalog}\n[namespaces.default]\nrequests_per_second = 5")).await.unwrap();
    let (code, limited) = report(&format!("{words} --rate 200"), &[]);
    assert!(code == Some(0) && count(&limited["runs"][0]["refused"]) > 0, "{limited:#}");
}

#[test]
fn stored_sessions_are_kept_for_the_next_run() {
    let dir = tempfile::tempdir().unwrap();
    // The second run asks for fewer than it finds.
    for stored in [20, 1] {
        let words = format!("scale stored --nodes 1 --sessions 1 --watchers 1 --stored {stored}");
        let figures = &local(&words, &["--keep", dir.path().to_str().unwrap()])["figures"];
        assert!(figures["stored"]["asleep"] == 2 && count(&figures["cold_load"]) == 20, "{figures:#}");
    }
}

#[test]
fn an_overload_is_a_multiple_of_the_peak_that_was_measured() {
    let report = local("scale overload --nodes 1 --sessions 1,2 --times 3 --max-in-flight 20", &[]);
    let rate = |run: usize| report["runs"][run]["turns_per_second"].as_f64().unwrap();
    let offered = report["figures"]["offered_turns_per_second"].as_f64().unwrap();
    assert!((offered - 3.0 * rate(0).max(rate(1))).abs() <= 1.0, "{report:#}");
    assert!(count(&report["runs"][2]["answered"]) > 0, "{report:#}");
}

#[test]
fn a_slow_disk_delays_each_sync() {
    let figures = &local("scale slow-disk --nodes 1 --sessions 2 --delay-ms 20", &[])["figures"];
    assert!(figures["mean_fsync_ms"]["slow"].as_f64().unwrap() >= 20.0, "{figures:#}");
}

/// It has three nodes, and a closed loop, whose client rides out any election.
#[test]
fn the_turns_of_a_killed_node_are_resumed_and_answered() {
    let words = "scale kill --sessions 24 --turns 1 --first-token-ms 0 --tokens 150 --seconds 4 --warm-up 0";
    let (code, report) = report(words, &["--binary", everturn().to_str().unwrap()]);
    assert!(code == Some(0) && count(&report["figures"]["kill_to_request_sent_again"]) > 0, "{report:#}");
}
