//! gRPC over HTTP/2 without TLS, with tonic at both ends.

use axum::Router;
use axum::routing::post;
use futures_util::{StreamExt, stream};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::HttpConnector;
use hyper_util::rt::TokioExecutor;
use preheat_core::Settings;
use preheat_gateway::{GatewayConfig, HttpConfig};
use tonic::{Code, Request, Response, Status, Streaming, client, server};
use tonic_prost::ProstCodec;
use tower::service_fn;

use crate::rig::*;

type Codec = ProstCodec<String, String>;

/// `Shout` answers in capitals. `Talk` does so for each message, and ends with a status that has metadata.
fn service() -> Router {
    let shout = async |request: Request<String>| match request.get_ref().as_str() {
        "hang" => std::future::pending().await,
        text => Ok(Response::new(text.to_uppercase())),
    };
    let talk = async |request: Request<Streaming<String>>| {
        let mut ending = Status::aborted("that was all");
        ending.metadata_mut().insert("x-turns", "2".parse().unwrap());
        let answers = request.into_inner().map(|text| Ok(text?.to_uppercase()));
        Ok(Response::new(answers.chain(stream::iter([Err(ending)]))))
    };
    let grpc = || server::Grpc::new(Codec::default());
    Router::new()
        .route(
            "/test.Voice/Shout",
            post(async move |call: axum::extract::Request| grpc().unary(service_fn(shout), call).await),
        )
        .route(
            "/test.Voice/Talk",
            post(async move |call: axum::extract::Request| grpc().streaming(service_fn(talk), call).await),
        )
}

async fn client(origin: String) -> client::Grpc<Client<HttpConnector, tonic::body::Body>> {
    let http = Client::builder(TokioExecutor::new()).http2_only(true).build_http();
    let mut client = client::Grpc::with_origin(http, origin.parse().unwrap());
    client.ready().await.unwrap();
    client
}

async fn shout(origin: String, text: &str) -> Result<String, Status> {
    let (request, path) = (Request::new(text.to_owned()), "/test.Voice/Shout".parse().unwrap());
    Ok(client(origin).await.unary(request, path, Codec::default()).await?.into_inner())
}

async fn sleeping() -> Rig {
    let http = HttpConfig { hosts: vec![parsed("127.0.0.1")], ..HttpConfig::default() };
    Rig::with(service(), Settings::default(), http, GatewayConfig::default()).await
}

#[tokio::test]
async fn a_unary_call_wakes_a_function() {
    let rig = sleeping().await;
    assert_eq!(shout(format!("http://{}", rig.address), "hello").await.unwrap(), "HELLO");
}

#[tokio::test]
async fn a_two_way_stream_wakes_a_function_and_its_trailers_survive() {
    let rig = sleeping().await;
    let (say, mut said) = tokio::sync::mpsc::channel::<String>(1);
    let request = Request::new(stream::poll_fn(move |context| said.poll_recv(context)));
    let mut client = client(format!("http://{}", rig.address)).await;
    let mut heard =
        client.streaming(request, "/test.Voice/Talk".parse().unwrap(), Codec::default()).await.unwrap().into_inner();
    for (text, answer) in [("one", "ONE"), ("two", "TWO")] {
        say.send(text.into()).await.unwrap();
        assert_eq!(heard.message().await.unwrap().unwrap(), answer);
    }
    drop(say);
    let ending = heard.message().await.unwrap_err();
    assert_eq!((ending.code(), ending.message()), (Code::Aborted, "that was all"));
    assert_eq!(ending.metadata().get("x-turns").unwrap(), "2");
    rig.until_running(0).await;
}

#[tokio::test]
async fn a_refusal_is_a_grpc_status_and_a_cancelled_call_frees_its_instance() {
    let rig = Rig::with(
        service(),
        Settings { max: 1, queue: 1, ..one_at_a_time() },
        HttpConfig::default(),
        GatewayConfig::default(),
    )
    .await;
    let origin = format!("http://{}/function/f0", rig.address);
    let hanging = tokio::spawn(shout(origin.clone(), "hang"));
    rig.until_running(1).await;
    let waiting = tokio::spawn(shout(origin.clone(), "next"));
    eventually("a full queue", async || rig.control.status("f0").unwrap().pool.waiting == 1).await;
    let refusal = shout(origin, "more").await.unwrap_err();
    assert_eq!((refusal.code(), refusal.message()), (Code::Unavailable, "function f0: its queue is full (queue = 1)"));
    hanging.abort();
    assert_eq!(waiting.await.unwrap().unwrap(), "NEXT");
}
