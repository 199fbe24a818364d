use std::io::Read;

use everturn_client::v1::{Replay, ToolDeclaration, ToolReturn};
use memchr::{memchr_iter, memmem};
use serde::Deserialize;
use serde_json::json;
use tokio_util::sync::CancellationToken;

use super::FileTool;
use crate::error::Error;
use crate::sandbox::Sandbox;
use crate::{declare, output};

/// The start of a file shows how its lines end.
const SAMPLE_BYTES: u64 = 64 << 10;

#[derive(Deserialize)]
pub struct Write {
    path: String,
    content: String,
    #[serde(default)]
    exact: bool,
}

impl FileTool for Write {
    fn declaration() -> ToolDeclaration {
        let description = "Create or overwrite a file, with any directories that it needs.";
        let properties = json!({
            "path": {"type": "string"},
            "content": {"type": "string"},
            "exact": {"type": "boolean", "description": "Do not keep the CRLF line ends of the file that is replaced"},
        });
        declare::tool("write", Replay::Unsafe, description, declare::object(&["path", "content"], properties))
    }

    fn run(self, sandbox: &Sandbox, _: &CancellationToken) -> Result<ToolReturn, Error> {
        let (writer, Self { path, content, exact }) = (sandbox.writer(&self.path)?, &self);
        // A model is shown no carriage returns, so it cannot write back those of a file that it has read.
        let keeps_crlf = !exact && content.contains('\n') && !content.contains('\r') && is_crlf(sandbox, path);
        let content = if keeps_crlf { &content.replace('\n', "\r\n") } else { content };
        writer.replace(content.as_bytes())?;
        let ends = if keeps_crlf { ", keeping its CRLF line ends" } else { "" };
        Ok(output::text(format!("Wrote {} bytes to {path}{ends}", content.len())))
    }
}

/// Whether there is such a file, and most of its lines end so.
fn is_crlf(sandbox: &Sandbox, path: &str) -> bool {
    let mut start = Vec::new();
    sandbox.open_file(path).is_ok_and(|file| file.take(SAMPLE_BYTES).read_to_end(&mut start).is_ok())
        && 2 * memmem::find_iter(&start, b"\r\n").count() > memchr_iter(b'\n', &start).count()
}
