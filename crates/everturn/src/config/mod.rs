//! Finds and reads `everturn.toml`.

pub mod init;
#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::anyhow;
use everturn_core::catalog::Catalog;
use everturn_core::limits::CATALOG_BYTES;
use everturn_models::secret_in;
use everturn_runtime::ConfigFile;

use crate::files;

const DEFAULT_PATH: &str = "everturn.toml";
/// These stand in for the file, so that one key is enough for a first answer. The default agent uses the first.
const BUILT_IN: [BuiltIn; 2] = [
    BuiltIn {
        name: "openai",
        api: "openai-responses",
        base_url: "https://api.openai.com/v1",
        key: "OPENAI_API_KEY",
        model: "gpt-6-luna",
    },
    BuiltIn {
        name: "anthropic",
        api: "anthropic",
        base_url: "https://api.anthropic.com/v1",
        key: "ANTHROPIC_API_KEY",
        model: "claude-sonnet-5-5",
    },
];

struct BuiltIn {
    name: &'static str,
    api: &'static str,
    base_url: &'static str,
    key: &'static str,
    model: &'static str,
}

/// The catalog in `path`, else the one in `./everturn.toml`, else the one that an API key in the environment implies.
pub fn load(path: Option<&Path>) -> anyhow::Result<Option<ConfigFile>> {
    let is_set = |name: &str| secret_in(name).is_some();
    let file = find(path, Path::new(DEFAULT_PATH), is_set)?;
    for variable in file.iter().flat_map(|file| variables(&file.catalog)).filter(|name| !is_set(name)) {
        tracing::warn!(
            "the configuration names {variable}, which is not set; on this node, calls that need it will fail unless a stored credential stands in"
        );
    }
    Ok(file)
}

fn find(path: Option<&Path>, default: &Path, is_set: impl Fn(&str) -> bool) -> anyhow::Result<Option<ConfigFile>> {
    // A broken link counts as a file, so that it is reported and not passed over.
    let (name, text) = match path.or_else(|| default.symlink_metadata().is_ok().then_some(default)) {
        Some(path) => (files::name(path), read(path)?),
        None => match built_in(is_set) {
            Some(text) => ("the built-in configuration".into(), text),
            None => return Ok(None),
        },
    };
    let catalog = Catalog::parse(&text).map_err(|error| anyhow!("{name}:{error}"))?;
    Ok(Some(ConfigFile::new(catalog, &text)))
}

fn built_in(is_set: impl Fn(&str) -> bool) -> Option<String> {
    let providers: Vec<_> = BUILT_IN.iter().filter(|provider| is_set(provider.key)).collect();
    let BuiltIn { name, model, .. } = providers.first()?;
    let tables = providers.iter().map(|BuiltIn { name, api, base_url, key, .. }| {
        format!("[providers.{name}]\napi = {api:?}\nbase_url = {base_url:?}\napi_key_env = {key:?}\n\n")
    });
    Some(tables.collect::<String>() + &format!("[agents.default]\nmodel = \"{name}/{model}\"\n"))
}

pub fn read(path: &Path) -> anyhow::Result<String> {
    let text = files::read_text(path, CATALOG_BYTES, "shorten its instructions and schemas")?;
    // Saving the file with other line endings must not count as changing it.
    Ok(text.replace("\r\n", "\n"))
}

/// The environment variables that hold the catalog's secrets.
fn variables(catalog: &Catalog) -> BTreeSet<&String> {
    let keys = catalog.providers.values().flat_map(|provider| provider.variables());
    let tools = catalog.tools.values().flat_map(|tool| tool.headers_env.values());
    let servers = catalog.mcp.values().flat_map(|server| server.env.values().chain(server.headers_env.values()));
    keys.chain(tools).chain(servers).collect()
}
