use serde_json::{Value, json};

use super::*;

fn spec_of(mut fields: Value) -> Result<FunctionSpec> {
    let fields = fields.as_object_mut().unwrap();
    fields.entry("service").or_insert("f".into());
    fields.entry("image").or_insert("team/app:1".into());
    Deployment::parse(fields.clone())?.to_spec(&ServingConfig::default(), &Secrets::new(), Time::ZERO)
}

fn scaled(labels: &[(&str, &str)]) -> Settings {
    let labels: Value = labels.iter().map(|(name, value)| (format!("com.openfaas.scale.{name}"), *value)).collect();
    spec_of(json!({ "labels": labels })).unwrap().settings
}

#[test]
fn scaling_labels_mean_what_they_do_in_openfaas() {
    let sizes = |labels| Some(scaled(labels)).map(|s| (s.min, s.min_awake, s.max)).unwrap();
    assert_eq!(sizes(&[]), (0, 0, 20));
    assert_eq!(sizes(&[("min", "2"), ("max", "5")]), (2, 0, 5));
    assert_eq!(sizes(&[("min", "30")]), (30, 0, 30));
    assert_eq!(sizes(&[("min", "2"), ("zero", "True")]), (0, 2, 20));
    assert_eq!(sizes(&[("zero", "false")]), (1, 0, 20));
    assert_eq!(sizes(&[("min", "3"), ("factor", "0")]), (3, 0, 3));
    assert_eq!(scaled(&[("zero-duration", "2m30s")]).idle, Duration::from_secs(150));

    let targets = |labels| Some(scaled(labels)).map(|s| (s.target_rps, s.target_concurrency)).unwrap();
    assert_eq!(targets(&[]), (Some(45.0), None));
    assert_eq!(targets(&[("type", "capacity"), ("target", "10"), ("target-proportion", "0.5")]), (None, Some(5.0)));
}

#[test]
fn the_watchdogs_variables_and_our_annotations_are_followed() {
    let function = spec_of(json!({
        "envProcess": "cat",
        "envVars": { "max_inflight": "3", "exec_timeout": "20m", "port": "9000", "ready_path": "/up" },
        "annotations": { "com.preheat.policy": "kpa", "com.preheat.slo": "2s", "com.preheat.queue": "7", "topic": "x" },
        "limits": { "memory": "0.5Gi", "cpu": "250m" },
        "labels": null,
    }))
    .unwrap();
    let Settings { concurrency, target_rps, memory_mb, queue, slo, policy, response_timeout, .. } = function.settings;
    assert_eq!((concurrency, target_rps, memory_mb, queue, slo), (3, None, Some(512), 7, Duration::from_secs(2)));
    assert_eq!((policy.name(), response_timeout), ("kpa", Duration::from_secs(1201)));
    assert_eq!(function.http.ready_path, "/_/ready".to_owned().try_into().ok());
    let Runtime::Image(image) = function.runtime else { panic!("{function:?}") };
    assert_eq!(
        (image.port, image.millicpus, &*image.env["fprocess"], image.hardened),
        (Some(9000), Some(250), "cat", true)
    );
}

#[test]
fn an_invalid_deployment_is_refused_with_its_cause() {
    for (fields, cause) in [
        (json!({ "command": ["sh"] }), "`command` cannot be set"),
        (json!({ "Volumes": ["/:/host"] }), "`Volumes` cannot be set"),
        (json!({ "privileged": true }), "`privileged` cannot be set"),
        (json!({ "limits": { "nvidia.com/gpu": "1" } }), "cannot be set"),
        (json!({ "annotations": { "com.preheat.volumes": "/:/host" } }), "no such setting can be given here"),
        (json!({ "annotations": { "com.preheat.max": "0" } }), "the setting `max`"),
        (json!({ "labels": { "com.openfaas.scale.min": "many" } }), "com.openfaas.scale.min: expected a whole number"),
        (json!({ "labels": { "com.openfaas.scale.target": "NaN" } }), "a number above 0"),
        (json!({ "annotations": { "com.openfaas.retry.codes": "429,x" } }), "expected HTTP statuses"),
        (json!({ "annotations": { "com.openfaas.retry.min_wait": "never" } }), "expected a duration"),
        (json!({ "annotations": { "com.openfaas.retry.attempt": "3" } }), "expected the key to end in"),
        (json!({ "service": "A\"b" }), "`service`"),
        (json!({ "image": "../x" }), "`image`"),
        (json!({ "namespace": "dev" }), "the only namespace"),
        (json!({ "envVars": { "A": 1 } }), "`envVars.A`"),
        (json!({ "limits": { "memory": "lots" } }), "`limits.memory`"),
        (json!({ "secrets": ["key"] }), "no secret \"key\""),
    ] {
        let error = spec_of(fields).unwrap_err();
        assert!(matches!(&error, Error::Invalid(message) if message.contains(cause)), "{error:?}");
    }
}

#[test]
fn a_stored_deployment_with_an_invalid_retry_annotation_keeps_the_valid_ones() {
    let annotations = json!({ "com.openfaas.retry.attempts": "many", "com.openfaas.retry.max_wait": "1m30s" });
    let stored = json!({ "service": "f", "image": "app", "annotations": annotations });
    let stored: Deployment = serde_json::from_value(stored).unwrap();
    let retry = stored.to_spec(&ServingConfig::default(), &Secrets::new(), Time::ZERO).unwrap().http.retry.clone();
    assert_eq!((retry.attempts, retry.longest_pause), (None, Some(Duration::from_secs(90))));
}
