//! Tests of the paths under `/v1/`.

use serde_json::json;
use sha2::{Digest, Sha256};

use super::*;

const TWO: &str =
    "[functions.a]\nmodels = ['org/a', 'default']\nenv.NAME = 'a'\n[functions.b]\nmodels = ['b']\nenv.NAME = 'b'\n";

fn sha256(text: &str) -> String {
    Sha256::digest(text).iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn a_json_or_multipart_body_reaches_its_model_unchanged() {
    let site = site("", TWO);
    let gateway = site.start("gateway");
    let listed: Value = serde_json::from_str(&gateway.get("/v1/models").1).unwrap();
    assert!(listed["data"].as_array().unwrap().iter().map(|model| &model["id"]).eq(["b", "default", "org/a"]));
    assert_eq!((gateway.get("/v1/models/org%2Fa").0, gateway.get("/v1/models/c").0), (200, 404));
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="a"}"#), 0.0);

    let image = "A".repeat(60 << 20);
    let part = |name: &str, text: &str| format!("--x\r\nContent-Disposition: form-data; name={name}\r\n\r\n{text}\r\n");
    let form = part(r#""file"; filename="a.wav""#, &image[..26 << 20]) + &part(r#""model""#, "b") + "--x--\r\n";
    for (kind, body, name) in [
        (
            "application/json",
            json!({ "messages": [{ "model": "b", "image": image }], "model": "org/a" }).to_string(),
            "a",
        ),
        ("application/x-www-form-urlencoded", r#" {"model": "\u0064efault"}"#.into(), "a"),
        ("Multipart/Form-Data; boundary=x", form, "b"),
    ] {
        let (status, answer) = post(&gateway, &[("content-type", kind)], &body);
        let expected = (200, &json!(name), &json!("/v1/chat/completions"), &json!(sha256(&body)));
        assert_eq!((status, &answer["name"], &answer["path"], &answer["sha256"]), expected, "{kind}");
    }
}

#[test]
fn a_bad_request_gets_an_error_in_openais_shape_and_wakes_nothing() {
    let site = site("", &format!("{TWO}[limits]\nmodel_body_mb = 1"));
    let gateway = site.start("gateway");
    let (large, deep) =
        (format!(r#"{{"model": "b", "x": "{}"}}"#, "A".repeat(1 << 20)), format!(r#"{{"x": {}"#, "[".repeat(500_000)));
    for (body, status, code, cause) in [
        (r#"{"model": "c"}"#, 404, "model_not_found", r#"no model "c""#),
        (&json!({ "model": "c".repeat(500_000) }).to_string(), 404, "model_not_found", r#"c" for this key"#),
        (r#"{"messages": []}"#, 400, "no_model", "must name a `model`"),
        (r#"["b"]"#, 400, "no_model", "JSON object"),
        (r#"{"model": 7}"#, 400, "no_model", "expected a string"),
        (r#"{"model": "b", "model": "default"}"#, 400, "no_model", "duplicate"),
        (&deep, 400, "no_model", "EOF"),
        (&large, 413, "too_large", "model_body_mb = 1"),
    ] {
        let (found, answer) = post(&gateway, &[], body);
        assert_eq!((found, answer["error"]["code"].as_str()), (status, Some(code)), "{answer}");
        assert!(
            answer["error"]["message"].as_str().is_some_and(|text| text.contains(cause) && text.len() < 300),
            "{answer}"
        );
    }
    assert_eq!(gateway.get("/v1/files").0, 405);
    assert!(!gateway.log().contains("is ready"));
}

#[test]
fn each_models_token_and_rate_limit_apply() {
    let guard = |token: &str| format!("token_sha256 = '{}'\nrate_limit = {{ per_second = 0.01 }}\n", sha256(token));
    let site = site(
        "",
        &format!("[functions.a]\nmodels = ['a']\n{}[functions.b]\nmodels = ['b']\n{}", guard("one"), guard("two")),
    );
    let gateway = site.start("gateway");
    let key = [("authorization", "Bearer one")];
    let listed = gateway.send("GET", "/v1/models", &key, "").unwrap().1;
    assert!(listed.contains(r#""a""#) && !listed.contains(r#""b""#) && gateway.get("/v1/models").0 == 401);

    let code = |headers, model: &str| {
        post(&gateway, headers, &json!({ "model": model }).to_string()).1["error"]["code"].clone()
    };
    assert_eq!([code(&[], "unknown"), code(&key, "b")], ["invalid_api_key", "model_not_found"]);
    let (status, answer) = post(&gateway, &key, r#"{"model": "a"}"#);
    assert!(status == 200 && answer["key"].is_null());
    assert_eq!(code(&key, "a"), "rate_limit_exceeded");
}

#[test]
fn a_burst_at_a_cold_model_waits_until_one_copy_has_loaded() {
    let site = site("", "[functions.a]\nmodels = ['a']\nconcurrency = 2\nenv.LOAD_SECONDS = '2'");
    let gateway = site.start("gateway");
    std::thread::scope(|scope| (0..16).for_each(|_| drop(scope.spawn(|| chat(&gateway, "a")))));
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="a"}"#), 1.0);
}
