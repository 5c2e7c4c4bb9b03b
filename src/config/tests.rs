use preheat_backends::{Gpus, Runtime};

use super::*;

const EXAMPLE: &str = r#"listen = "127.0.0.1:8080"
database = "sqlite://preheat.db"
[scaler]
slot = "1m"
[functions.hello]
command = ["python3", "hello.py"]
concurrency = 1
min = 0
max = 20
idle = "10m"
"#;

fn read_in(folder: &Path, content: &[u8]) -> Result<(Config, ServingConfig), String> {
    let path = folder.join("my.toml");
    std::fs::write(&path, content).unwrap();
    Config::read_for_gateway(&path).map_err(|error| format!("{error:#}"))
}

#[test]
fn the_example_spells_out_the_defaults() {
    let folder = tempfile::tempdir().unwrap();
    let example = read_in(folder.path(), include_bytes!("../../examples/preheat.toml")).unwrap();
    assert_eq!(read_in(folder.path(), b"functions.hello.command = ['python3', 'hello.py']").as_ref(), Ok(&example));
    assert!(example.0.listen.ip().is_loopback());
    assert_eq!(example.0.database, Database::Sqlite(example.0.state_folder.join("preheat.db")));
    assert!(!example.0.state_folder.starts_with(folder.path()));
}

#[test]
fn encodings_line_endings_and_unit_spellings_give_the_same_config() {
    let folder = tempfile::tempdir().unwrap();
    let clean = read_in(folder.path(), EXAMPLE.as_bytes()).unwrap();
    let windows = format!("\u{feff}{}", EXAMPLE.replace('\n', "\r\n"));
    let utf16: Vec<u8> = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for content in [windows.as_bytes(), &utf16, EXAMPLE.replace("10m", "10 Min").as_bytes()] {
        assert_eq!(read_in(folder.path(), content).as_ref(), Ok(&clean));
    }
}

#[test]
fn a_function_overrides_the_defaults() {
    let folder = tempfile::tempdir().unwrap();
    let text = "[defaults]\nslo = '2s'\nmax = 3\nenv = { A = '1', B = '1' }\n\
        [functions.f]\ncommand = ['x']\nmax = 5\nenv.B = '2'";
    let function = read_in(folder.path(), text.as_bytes()).unwrap().1.functions.remove(0);
    assert_eq!((function.settings.slo, function.settings.max), (Duration::from_secs(2), 5));
    let Runtime::Process(program) = function.runtime else { panic!("{function:?}") };
    assert_eq!(program.env.values().collect::<Vec<_>>(), ["1", "2"]);
}

#[test]
fn an_error_names_the_file_the_line_the_key_and_what_was_expected() {
    let folder = tempfile::tempdir().unwrap();
    for (right, wrong, place, expected) in [
        ("127.0.0.1:8080", "8080", "line 1: `listen`", "address and port"),
        ("sqlite://", "mysql://", "line 2: `database`", "sqlite://PATH"),
        ("sqlite://", "sqlite://nowhere/", "line 2: `database`", "a folder that exists"),
        ("\"1m\"", "\"100ms\"", "line 4: `scaler.slot`", "from 1s to 1h"),
        ("slot = \"1m\"", "device = \"tpu\"", "line 4: `scaler.device`", "auto, cpu or cuda"),
        ("[scaler]", "[scalar]", "line 3: `scalar`", "`scaler`"),
        ("functions.hello", "functions.\"a/b\"", "line 5: `functions.a/b`", "letters, digits"),
        ("command = [\"python3\", \"hello.py\"]", "", "line 5: `functions.hello.command`", "the program to run"),
        ("[\"python3\", \"hello.py\"]", "\"python3 hello.py\"", "line 6: `functions.hello.command`", "a list"),
        ("concurrency = 1", "concurrency = -1", "line 7: `functions.hello.concurrency`", "a whole number"),
        ("concurrency", "concurency", "line 7: `functions.hello.concurency`", "`concurrency`"),
        ("min = 0", "min = 21", "line 8: `functions.hello.min`", "at most `max`"),
        ("max = 20", "max = 0", "line 9: `functions.hello.max`", "1 to 10000"),
        ("\"10m\"", "600", "line 10: `functions.hello.idle`", "with a unit"),
        ("\"10m\"", "10m", "line 10: `idle`", "expected"),
        (
            "idle = \"10m\"",
            "policy = \"kap\"",
            "line 10: `functions.hello.policy`",
            "hprl-cas, keda, keda+floor, keep-alive",
        ),
    ] {
        let message = read_in(folder.path(), EXAMPLE.replace(right, wrong).as_bytes()).unwrap_err();
        assert!(message.contains(&format!("my.toml, {place}")) && message.contains(expected), "{wrong}: {message}");
    }
}

#[test]
fn a_model_server_can_be_configured_and_defaults_for_another_runtime_are_ignored() {
    let folder = tempfile::tempdir().unwrap();
    std::fs::write(folder.path().join("key"), "\u{feff}hunter2\r\n").unwrap();
    let text = "[defaults]\ncommand = ['x']\n[functions.llm]\nimage = 'team/llm:1'\ngpus = ['0', '1']\ncpus = 1.5\n\
        volumes = ['.:/models:ro', 'cache:/cache']\nsecret_env.KEY = 'key'\ntoken_file = 'key'";
    let function = read_in(folder.path(), text.as_bytes()).unwrap().1.functions.remove(0);
    assert!(!format!("{function:?}").contains("hunter2"));
    assert_eq!(function.http.token, Some(preheat_gateway::TokenHash::of(b"hunter2")));
    let Runtime::Image(image) = function.runtime else { panic!("{function:?}") };
    assert_eq!((image.millicpus, image.memory_mb), (Some(1500), None));
    assert_eq!(image.gpus, Some(Gpus::Devices(vec!["0".into(), "1".into()])));
    let models = format!("{}:/models:ro", folder.path().canonicalize().unwrap().display());
    assert_eq!(image.volumes, [&models, "cache:/cache"]);
    assert_eq!(image.secret_env["KEY"].expose_text(), "hunter2");
}

#[test]
fn invalid_runtime_and_network_settings_are_reported_by_key() {
    let folder = tempfile::tempdir().unwrap();
    for (text, key, expected) in [
        ("functions.f = { image = 'a', command = ['x'] }", "functions.f.command", "use `entrypoint` or `args`"),
        ("functions.f = { command = ['x'], gpus = 1 }", "functions.f.gpus", "with `command` cannot have this"),
        ("functions.f = { image = 'a b' }", "functions.f.image", "the name of an image"),
        ("functions.f = { image = 'a', volumes = ['./none:/x'] }", "functions.f.volumes", "cannot find ./none"),
        ("functions.f = { image = 'a', networks = ['host'] }", "functions.f.networks", "each container an address"),
        (
            "functions.f = { image = 'a', secret_env.A = 'hunter2' }",
            "functions.f.secret_env",
            "for A, expected the path",
        ),
        ("functions.f = { container = 'db', max = 2 }", "functions.f.max", "one instance"),
        ("functions = { f.container = 'db', g.container = 'db' }", "functions.g.container", "belongs to f"),
        ("functions.f = { url = 'https://a' }", "functions.f.url", "http://HOST"),
        ("functions.f = { url = 'http://a', hosts = ['a:80'] }", "functions.f.hosts", "with no port"),
        ("functions.f = { url = 'http://a', ready_path = 'up' }", "functions.f.ready_path", "a path"),
        ("functions.f = { url = 'http://a', token_sha256 = 'hunter2' }", "functions.f.token_sha256", "64 hexadecimal"),
        ("functions.f = { url = 'http://10.0.0.1', floor = 'knative' }", "functions.f.floor", "knative:NAME.NAMESPACE"),
        ("functions.f = { url = 'http://a.b.svc', floor = 'knative' }", "functions.f.floor", "a [knative] table"),
        ("functions.f = { url = 'http://a/function/b', floor = 'openfaas' }", "functions.f.floor", "[openfaas] table"),
        ("kubernetes.namespaces = ['../a']", "kubernetes.namespaces", "lower-case letters"),
        ("kubernetes.gateways = 'all'", "listen", "other gateways can reach"),
        ("knative.version = 'latest'", "knative.version", "a version"),
        ("keda.listen = '127.0.0.1:0'", "keda", "[prometheus] too"),
        ("openfaas.url = 'http://admin:hunter2@a'", "openfaas.url", "with no user"),
        ("prometheus = { url = 'http://a', queries = 'knative' }", "prometheus", "run `preheat scaler`"),
        ("defaults.rate_limit.per_second = 0", "defaults.rate_limit", "calls a second"),
        ("trusted_proxies = ['proxy']", "trusted_proxies", "an address or a range"),
        ("limits.header_kb = 0", "limits.header_kb", "1 to 1024"),
        ("async.callback_hosts = ['http://a/']", "async.callback_hosts[0]", "expected a host"),
        (
            "tls = { listen = '127.0.0.1:0', certificates = [{ certificate = 'my.toml', key = 'my.toml' }] }",
            "tls.certificates",
            "PEM",
        ),
    ] {
        let message = read_in(folder.path(), text.as_bytes()).unwrap_err();
        assert!(message.contains(&format!("line 1: `{key}`")) && message.contains(expected), "{message}");
        assert!(!message.contains("hunter2"), "{message}");
    }
}

#[test]
fn a_damaged_file_is_read_or_refused_with_its_name() {
    let folder = tempfile::tempdir().unwrap();
    // The sample has no listen address, because a mutated one would cause a DNS lookup.
    let functions = r#"warm_budget_mb = 900
trusted_proxies = ["10.0.0.0/8"]
async = { callback_hosts = ["*.team.example"], body_kb = 9 }
scaler = { slot = "5s", mode = "shadow", idle_price = 0.1 }
placer = { interval = "5s", aggregator = "a:1", energy = 0.5 }
[knative]
[functions.a]
image = "app:1"
volumes = ["data:/data:ro"]
gpus = "all"
cpus = 0.5
schedule = ["Mon-Fri 06:00-22:00 UTC min=2"]
rate_limit = { per_second = 10, burst = 20 }
[functions.b]
url = "http://shop.default.svc/function/x"
floor = "knative"
policy = "kpa:delay=5m"
"#;
    preheat_testkit::fuzz(&[functions], 3000, |bytes| {
        read_in(folder.path(), bytes).map_err(|error| assert!(error.contains("my.toml"), "{error}")).is_ok()
    });
}
