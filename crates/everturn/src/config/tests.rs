use super::*;

const FILE: &str = r#"[providers.local]
api = "openai-chat"
base_url = "http://127.0.0.1:8080/v1"
api_key_env = "LOCAL_API_KEY"

[tools.search]
url = "http://127.0.0.1:9000/search"
parameters = { type = "object" }
headers_env = { Authorization = "SEARCH_AUTH" }
replay = "safe"

[agents.default]
model = "local/smollm2"
tools = ["search"]
instructions = """
You book
trips."""
"#;

fn load_bytes(bytes: impl AsRef<[u8]>) -> Result<Catalog, String> {
    let dir = tempfile::tempdir().unwrap();
    let path = dir.path().join(DEFAULT_PATH);
    std::fs::write(&path, bytes).unwrap();
    load(Some(&path)).map(|file| file.unwrap().catalog).map_err(|error| format!("{error:#}"))
}

#[test]
fn a_byte_order_mark_and_crlf_change_nothing() {
    let clean = load_bytes(FILE).unwrap();
    assert_eq!(clean.agents["default"].instructions.as_deref(), Some("You book\ntrips."));
    let windows = load_bytes(format!("\u{feff}{}", FILE.replace('\n', "\r\n"))).unwrap();
    assert_eq!(format!("{windows:?}"), format!("{clean:?}"));
}

#[test]
fn mistakes_give_the_file_the_line_and_a_remedy() {
    let replay = "replay = \"safe\"";
    let cases = [
        ("base_url", "baseurl", "3: unknown key `baseurl`; the nearest known key is `base_url`"),
        ("[agents.", "[agent.", "12: unknown key `agent`; the nearest known key is `agents`"),
        ("[agents.", "[zzz.", "12: unknown key `zzz`; the known keys here are `providers`, `tools`, `agents`"),
        (replay, "colour = true", "10: unknown key `colour`"),
        ("openai-chat", "antropic", "2: unknown value `antropic`; the nearest known value is `anthropic`"),
        (
            "api_key_env = \"LOCAL_API_KEY\"",
            "profile = \"llamacpp\"",
            "4: unknown value `llamacpp`; the nearest known value is `llama.cpp`",
        ),
        (
            "api_key_env = \"LOCAL_API_KEY\"",
            "models.m.context_window = 0",
            "4: providers.local.models.m.context_window: ",
        ),
        ("api_key_env = \"LOCAL_API_KEY\"", "headers_env = { \"A B\" = \"C\" }", "4: providers.local.headers_env: "),
        (
            "api_key_env = \"LOCAL_API_KEY\"",
            "oauth = { client_id = \"c\", token_url = \"http://a.example\" }",
            "4: providers.local.oauth.token_url: tokens would travel",
        ),
        ("\"safe\"", "\"save\"", "10: unknown value `save`; the nearest known value is `safe`"),
        ("\"safe\"", "safe", "10: string values must be quoted"),
        ("url = \"http://127.0.0.1:9000/search\"", "", "6: tools.search: this table lacks the key `url`; add it"),
        ("\"object\"", "\"objekt\"", "8: not a valid JSON Schema"),
        ("\"object\"", "\"string\"", "8: tools.search.parameters: a call's arguments are an object"),
        ("Authorization", "\"A B\"", "9: tools.search.headers_env: \"A B\" is not a header's name"),
        (replay, "timeout = \"0s\"", "10: tools.search.timeout: "),
        (replay, "output.max_lines = 0", "10: tools.search.output: keep at least 1 line"),
        ("http://127.0.0.1:8080", "localhost:8080", "3: providers.local.base_url: the URL must start with http://"),
        ("local/", "locl/", "13: agents.default.model: there is no provider \"locl\"; did you mean \"local\"?"),
        ("[\"search\"]", "[\"absent\"]", "14: agents.default.tools: there is no tool \"absent\""),
        ("tools = [\"search\"]", "temperature = nan", "14: agents.default.temperature: "),
        ("[tools.search]", "[tools.\"a b\"]", "6: tools.a b: a tool's name is"),
    ];
    for (good, bad, expected) in cases {
        let error = load_bytes(FILE.replace(good, bad)).unwrap_err();
        assert!(error.contains(&format!("everturn.toml:{expected}")), "{bad}: {error}");
    }
}

#[test]
fn a_pasted_secret_is_not_repeated() {
    let key = "api_key_env = \"LOCAL_API_KEY\"";
    let headers = "headers_env = { Authorization = \"SEARCH_AUTH\" }";
    for (good, bad) in [
        (key, "api_key = \"sk-hunter2\""),
        (key, "api_key_env = \"sk-hunter2\""),
        (key, "api_key_env = sk-hunter2"),
        (headers, "headers_env = { Authorization = \"Bearer hunter2\" }"),
        ("127.0.0.1:8080", "me:hunter2@127.0.0.1:8080"),
    ] {
        let error = load_bytes(FILE.replace(good, bad)).unwrap_err();
        assert!(!error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_file_must_be_utf8_and_within_the_size_limit() {
    assert!(load_bytes(b"# a\n# caf\xe9\n").unwrap_err().contains("everturn.toml:2: the text is not UTF-8"));
    assert!(load_bytes(b"\xff\xfe#\0").unwrap_err().contains("everturn.toml:1: the text is not UTF-8"));
    assert!(load_bytes("#".repeat(CATALOG_BYTES)).is_ok());
    assert!(load_bytes("#".repeat(CATALOG_BYTES + 1)).unwrap_err().contains("larger than the limit of 1 MiB"));
}

#[test]
fn a_named_file_comes_first_then_the_default_file_then_the_key() {
    let dir = tempfile::tempdir().unwrap();
    let (named, default) = (dir.path().join("named.toml"), dir.path().join(DEFAULT_PATH));
    let providers = |path, has_key| {
        find(path, &default, |name| has_key && name == "OPENAI_API_KEY")
            .unwrap()
            .map(|file| file.catalog.providers.into_keys().collect::<String>())
    };
    assert_eq!(providers(None, false), None);
    assert_eq!(providers(None, true).unwrap(), "openai");
    std::fs::write(&default, FILE).unwrap();
    assert_eq!(providers(None, true).unwrap(), "local");
    assert!(find(Some(&named), &default, |_| true).unwrap_err().to_string().contains("named.toml"));
    std::fs::write(&named, FILE.replace("local", "named")).unwrap();
    assert_eq!(providers(Some(&named), true).unwrap(), "named");
}

#[test]
fn each_key_defines_a_provider_and_the_default_agent_has_a_known_model() {
    let cases: [(&[&str], &[&str], _); 3] = [
        (&["OPENAI_API_KEY"], &["openai"], "openai/"),
        (&["ANTHROPIC_API_KEY"], &["anthropic"], "anthropic/"),
        (&["ANTHROPIC_API_KEY", "OPENAI_API_KEY"], &["anthropic", "openai"], "openai/"),
    ];
    for (keys, providers, default) in cases {
        let catalog = Catalog::parse(&built_in(|name| keys.contains(&name)).unwrap()).unwrap();
        assert_eq!(Vec::from_iter(catalog.providers.keys()), providers);
        let reference = catalog.agents["default"].model.as_deref().unwrap();
        let (provider, name) = catalog.model(reference).unwrap();
        let model = provider.model(name);
        assert!(
            reference.starts_with(default) && model.price.is_some() && model.context_window.is_some(),
            "{reference}"
        );
    }
}

#[test]
fn the_variables_to_warn_of_are_keys_and_headers() {
    let catalog = load_bytes(format!("{FILE}[mcp.files]\ncommand = ['files']\nenv.KEY = 'FILES_KEY'")).unwrap();
    assert_eq!(Vec::from_iter(variables(&catalog)), ["FILES_KEY", "LOCAL_API_KEY", "SEARCH_AUTH"]);
}

#[test]
fn the_manuals_example_is_valid() {
    let manual = include_str!("../../../../docs/configuration.md");
    let example = manual.split("```toml\n").nth(1).unwrap().split("```").next().unwrap();
    let catalog = load_bytes(example).unwrap();
    assert_eq!(catalog.tools_of(&catalog.agents["default"]).count(), 1);
}
