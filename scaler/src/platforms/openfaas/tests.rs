use preheat_common::http::Login;
use preheat_storage::Database;
use serde_json::Value;

use super::*;

fn provider(url: String, folder: &tempfile::TempDir) -> Provider {
    let store = Store::new(Database::parse("sqlite://preheat.db", folder.path()).unwrap()).unwrap();
    Provider::new(OpenFaasOptions { url, login: Login::Anonymous, namespaces: Vec::new() }, store)
}

/// The Community Edition's gateway accepts any count but caps it at five, and its provider refuses the count.
#[tokio::test]
async fn a_count_that_the_community_edition_refuses_is_reported_with_the_cause() {
    use axum::http::StatusCode;
    use axum::routing::post;
    let routes = axum::Router::new()
        .route("/system/scale-function/capped", post(StatusCode::ACCEPTED))
        .route("/system/scale-function/refused", post((StatusCode::BAD_REQUEST, "too many")));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, routes).into_future());
    let folder = tempfile::tempdir().unwrap();
    let mut provider = provider(url, &folder);
    for (name, cause) in [
        ("capped", "keeps the count at 5 when asked for 8"),
        ("refused", r#"refused a replica count of 8 with "too many""#),
    ] {
        for second in 1..10 {
            provider
                .apply_floor(
                    &FunctionStatus { name: name.into(), replicas: 5, ..FunctionStatus::default() },
                    8,
                    Time::ZERO + Duration::SECOND * second,
                )
                .await;
        }
        let ScaleUp { refusal, ignored_requests, .. } = &provider.raised[&(name.into(), String::new())];
        assert!(
            refusal.as_ref().is_some_and(|text| text.contains(cause) && text.ends_with(EDITION_LIMIT_HINT))
                && *ignored_requests <= 4,
            "{refusal:?}"
        );
    }
}

#[tokio::test]
async fn a_count_is_restored_if_the_scaler_stops_before_openfaas_answers() {
    let (tell, mut asked) = tokio::sync::mpsc::unbounded_channel();
    let scale = async move |body: String| {
        let body: Value = body.parse().unwrap();
        tell.send(body["replicas"].as_u64()).unwrap();
        if body["replicas"] == 8 {
            std::future::pending::<()>().await;
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(scale)).into_future());
    let folder = tempfile::tempdir().unwrap();
    let mut provider = provider(url, &folder);
    let [before, after] =
        [2, 8].map(|replicas| FunctionStatus { name: "f".into(), replicas, ..FunctionStatus::default() });
    tokio::select! {
        () = provider.apply_floor(&before, 8, wall_clock()) => panic!("the request should never be answered"),
        count = asked.recv() => assert_eq!(count, Some(Some(8))),
    }
    provider.apply_floor(&after, 0, wall_clock()).await;
    assert_eq!(asked.try_recv(), Ok(Some(2)));
}
