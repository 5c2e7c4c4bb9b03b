//! Tests of model servers: routing by model, the memory limit, and a server's own sleep mode.

mod limit;
mod llama;
mod routing;

use serde_json::Value;

use crate::running::*;

/// A site whose functions run the stand-in for a model server. `top` holds the keys that come before any table.
fn site(top: &str, functions: &str) -> Site {
    let site = Site::new(SQLITE, functions);
    std::fs::write(site.path("function.py"), include_str!("stand_in.py")).unwrap();
    std::fs::write(site.path("preheat.toml"), format!("{top}\n{}", site.read("preheat.toml"))).unwrap();
    site
}

fn post(gateway: &Running, headers: &[(&str, &str)], body: &str) -> (u16, Value) {
    let (status, answer) = gateway.send("POST", "/v1/chat/completions", headers, body).unwrap();
    (status, serde_json::from_str(&answer).expect(&answer))
}

/// Calls a model, and returns the id of the process that answered.
fn chat(gateway: &Running, model: &str) -> i64 {
    let (status, answer) = post(gateway, &[], &format!(r#"{{"model": "{model}"}}"#));
    assert_eq!(status, 200, "{answer}");
    answer["pid"].as_i64().unwrap()
}
