//! Tests with real llama.cpp servers and OpenAI's own Python client.

use std::process::Command;

use super::*;

const LIMIT_MB: u32 = 620;

#[test]
#[ignore = "needs llama.cpp and a model, which scripts/llama.sh fetches: make test-all"]
fn eight_openai_clients_share_three_llama_servers_under_a_limit_that_fits_one() {
    let root = env!("CARGO_MANIFEST_DIR");
    let fetched = Command::new(format!("{root}/scripts/llama.sh")).output().unwrap();
    assert!(fetched.status.success(), "{}", text(&fetched.stderr));
    let llama = text(&fetched.stdout).trim().to_owned();

    let function = |(name, model): (&str, &str)| {
        let options = "'--port', '$PORT', '--ctx-size', '2048', '--cache-ram', '0', '--threads', '1'";
        format!(
            "[functions.{name}]\nmodels = ['{model}']\ncommand = ['{llama}/bin/llama-server', '--model', '{llama}/model.gguf', {options}]\n"
        )
    };
    let functions = [("one", "org/one"), ("two", "two"), ("three", "three")].map(function).concat();
    let site = site(
        &format!("memory_limit_mb = {LIMIT_MB}"),
        &format!("memory_mb = 450\ntoken_file = 'key'\nstart_timeout = '5m'\n{functions}"),
    );
    std::fs::write(site.path("key"), "sesame").unwrap();
    let gateway = site.start("gateway");

    let mut clients = Command::new(format!("{llama}/python/bin/python"));
    clients.arg(format!("{root}/tests/programs/models/openai_clients.py")).arg(&gateway.url).arg(site.path(""));
    let output = clients.arg(LIMIT_MB.to_string()).env("no_proxy", "127.0.0.1").output().unwrap();
    print!("{}", text(&output.stdout));
    assert!(output.status.success(), "{}", text(&output.stderr));
}
