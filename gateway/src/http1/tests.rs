//! Seeded fuzzing, with hyper as the second reader. `PROPTEST_CASES` makes it longer.

use std::convert::Infallible;
use std::future::poll_fn;
use std::sync::Arc;

use futures_util::{FutureExt, stream};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Bytes, Frame, Incoming};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed};
use tokio::io::AsyncRead;
use tokio_util::io::StreamReader;

use super::head::parse_response;
use super::{Decoder, Message, Reader, parse_request};
use crate::message::Request;

const REQUESTS: [&str; 5] = [
    "GET /a?b HTTP/1.1\r\nHost: x\r\nX-Empty:\r\n\r\n",
    "POST /b HTTP/1.1\r\nHost: x\r\nContent-Length: 19\r\n\r\nGET /c HTTP/1.1\r\n\r\n",
    "POST /d HTTP/1.1\r\nHost: x\r\nTransfer-Encoding: chunked\r\n\r\n5;a=b\r\nhello\r\nA\r\n0\r\n\r\nGET /\r\n0\r\n\r\n",
    "PUT http://y/e HTTP/1.1\r\nHost: y\r\ntransfer-encoding: Chunked\r\n\r\n1\r\n!\r\n0\r\nDigest: 1\r\n\r\n",
    "POST /f HTTP/1.0\r\nConnection: keep-alive\r\nContent-Length: 2\r\nContent-Length: 2\r\n\r\nok",
];
const SPLICES: [&str; 14] = [
    "",
    "\r",
    "\n",
    "\r\n",
    " ",
    "\t",
    "\0",
    "0",
    "+",
    ";",
    "ffffffffffffffff",
    ", chunked",
    "\r\nContent-Length: 3",
    "\r\nTransfer-Encoding: chunked",
];

fn damaged(samples: &'static [&str]) -> impl Strategy<Value = Vec<u8>> {
    let edits = prop::collection::vec((any::<Index>(), 0..3_usize, select(&SPLICES[..])), 0..3);
    (prop::collection::vec(select(samples), 1..4), edits).prop_map(|(messages, edits)| {
        let mut bytes = messages.concat().into_bytes();
        for (at, removed, splice) in edits {
            let at = at.index(bytes.len());
            bytes.splice(at..bytes.len().min(at + removed), splice.bytes());
        }
        bytes
    })
}

fn in_pieces(bytes: &[u8], piece: usize) -> Reader<impl AsyncRead + Unpin> {
    Reader::new(StreamReader::new(stream::iter(bytes.chunks(piece).map(std::io::Result::Ok))))
}

async fn body(mut decoder: Decoder, reader: &mut Reader<impl AsyncRead + Unpin>) -> Option<Vec<u8>> {
    let mut body = Vec::new();
    while let Some(frame) = poll_fn(|context| decoder.poll_frame(reader, context)).await.ok()? {
        body.extend(frame.into_data().unwrap_or_default());
    }
    Some(body)
}

/// The whole requests before the first fault.
async fn ours(bytes: &[u8], piece: usize) -> Vec<Request<Vec<u8>>> {
    let (mut reader, mut requests) = (in_pieces(bytes, piece), Vec::new());
    while let Ok(request) = reader.head(1024, parse_request).await
        && let Some(body) = body(request.body.body, &mut reader).await
    {
        requests.push(request.map(|_| body));
    }
    requests
}

async fn hypers(bytes: &[u8]) -> Vec<(String, Vec<u8>)> {
    let seen = Arc::new(Mutex::new(Vec::new()));
    let service = hyper::service::service_fn(|request: hyper::Request<Incoming>| {
        let (seen, method) = (seen.clone(), request.method().to_string());
        request.into_body().collect().map(move |body| {
            seen.lock().push((method, body?.to_bytes().to_vec()));
            hyper::Result::Ok(hyper::Response::new(String::new()))
        })
    });
    let io = TokioIo::new(tokio::io::join(bytes, tokio::io::sink()));
    let _ = hyper::server::conn::http1::Builder::new().half_close(true).serve_connection(io, service).await;
    seen.lock().clone()
}

fn gist(requests: &[Request<Vec<u8>>]) -> Vec<(String, Vec<u8>)> {
    requests.iter().map(|request| (request.method.to_string(), request.body.clone())).collect()
}

async fn sent_on(requests: &[Request<Vec<u8>>]) -> Vec<u8> {
    let mut bytes = Vec::new();
    for mut request in requests.iter().cloned() {
        request.target = "/".into();
        request.headers.remove("connection");
        let frames =
            |body: Vec<u8>| Vec::from_iter(body.chunks(3).map(|data| Frame::data(Bytes::copy_from_slice(data))));
        let mut request =
            request.map(|body| StreamBody::new(stream::iter(frames(body).into_iter().map(Ok::<_, Infallible>))));
        Message::request(&mut request).write(request.body, &mut bytes).await.unwrap();
    }
    bytes
}

fn run<T>(work: impl Future<Output = T>) -> T {
    tokio::runtime::Builder::new_current_thread().build().unwrap().block_on(work)
}

#[test]
fn whole_requests_are_all_read() {
    let bodies = Vec::from_iter(run(ours(REQUESTS.concat().as_bytes(), 7)).into_iter().map(|request| request.body));
    assert_eq!(bodies, ["", "GET /c HTTP/1.1\r\n\r\n", "hello0\r\n\r\nGET /", "!", "ok"].map(str::as_bytes));
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, cases: Config::default().cases.max(5000), ..Config::default() })]

    #[test]
    fn requests_end_where_hyper_says_however_they_are_cut(bytes in damaged(&REQUESTS), piece in 1..40_usize) {
        let requests = run(ours(&bytes, piece));
        prop_assert_eq!(gist(&requests), gist(&run(ours(&bytes, usize::MAX))));
        for (our, their) in gist(&requests).iter().zip(run(hypers(&bytes))) {
            prop_assert_eq!(our, &their);
        }
        prop_assert_eq!(run(hypers(&run(sent_on(&requests)))), gist(&requests));
    }

    #[test]
    fn a_response_is_the_same_however_it_is_cut(
        bytes in damaged(&[
            "HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nok",
            "HTTP/1.1 200\r\nTransfer-Encoding: chunked\r\n\r\n2\r\nok\r\n0\r\nA: b\r\n\r\n",
            "HTTP/1.0 404 Gone away\nServer: x\n\nuntil the end",
        ]),
        piece in 1..40_usize,
    ) {
        let read = async |piece: usize| {
            let mut reader = in_pieces(&bytes, piece);
            let head = reader.head(1024, |bytes| parse_response(bytes, false)).await.ok()?;
            Some((head.status, head.headers.to_map(), body(head.body.body, &mut reader).await))
        };
        prop_assert_eq!(run(read(piece)), run(read(usize::MAX)));
    }
}
