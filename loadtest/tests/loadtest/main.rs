//! Short runs of the real program against real nodes.

mod chaos;
mod load;

use std::path::{Path, PathBuf};
use std::process::{Command, Output};

use serde_json::Value;

const LOADTEST: &str = env!("CARGO_BIN_EXE_everturn-loadtest");

/// `cargo test --workspace` builds it beside the load test. A narrower command may not have.
fn everturn() -> PathBuf {
    let binary = Path::new(LOADTEST).with_file_name("everturn");
    if !binary.exists() {
        let mut build = Command::new(env!("CARGO"));
        build.args(["build", "--package", "everturn"]).args((!cfg!(debug_assertions)).then_some("--release"));
        assert!(build.status().unwrap().success());
    }
    binary
}

/// `words` are split at spaces, and `arguments` are not.
fn loadtest(words: &str, arguments: &[&str]) -> Output {
    Command::new(LOADTEST).args(words.split(' ')).args(arguments).output().unwrap()
}

fn report(words: &str, arguments: &[&str]) -> (Option<i32>, Value) {
    let output = loadtest(&format!("{words} --json"), arguments);
    eprintln!("{}", String::from_utf8_lossy(&output.stderr));
    (output.status.code(), serde_json::from_slice(&output.stdout).unwrap())
}
