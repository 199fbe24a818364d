use std::path::Path;

use serde_json::Value;

use crate::{everturn, loadtest};

fn report(arguments: &[&str]) -> (Option<i32>, Value) {
    crate::report("chaos --sessions 6", &[&["--binary", everturn().to_str().unwrap()], arguments].concat())
}

#[test]
fn a_cluster_keeps_its_promises_through_faults() {
    let (code, report) = report(&["--faults", "6", "--seed", "1"]);
    assert_eq!((code, &report["violations"], &report["faults"]), (Some(0), &0.into(), &6.into()), "{report:#}");
    assert!(report["turns"].as_u64().unwrap() >= 6, "{report:#}");
    assert!(report["takeover_ms"]["kill"]["worst"].is_u64(), "{report:#}");
}

#[test]
fn a_violation_fails_the_run_and_keeps_the_logs() {
    let (code, report) = report(&["--faults", "0", "--step", "echo no such chart; exit 3"]);
    assert_eq!(code, Some(1), "{report:#}");
    assert!(report["violation_details"][0].as_str().unwrap().contains("no such chart"), "{report:#}");
    let evidence = Path::new(report["evidence"].as_str().unwrap());
    assert!(evidence.join("node-1.log").metadata().unwrap().len() > 0);
    std::fs::remove_dir_all(evidence).unwrap();
}

#[test]
fn a_run_that_cannot_be_made_says_what_to_do() {
    let pods = ["--kube", "everturn", "--server", "127.0.0.1:0", "--provider-listen", "127.0.0.1:0"];
    for (arguments, remedy) in [(&["--binary", "no-such-file"][..], "cargo build"), (&pods, "--overwrite-catalog")] {
        let output = loadtest("chaos", arguments);
        let said = String::from_utf8_lossy(&output.stderr);
        assert!(output.status.code() == Some(2) && said.contains(remedy), "{said}");
    }
}
