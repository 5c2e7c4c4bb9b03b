//! `/function/NAME/…`: gets the call an instance, and streams both ways.

use std::net::IpAddr;

use axum::body::Body;
use axum::response::Response;
use hyper::body::Incoming;
use hyper::{Request, StatusCode, Uri, Version};
use tokio::time::timeout;

use crate::call::{CallBody, OpenCall};
use crate::detachable::Detachable;
use crate::failure::{Failure, error_response};
use crate::upstream::{Connection, SendError};
use crate::{Functions, headers};

type Answer = (Response<Incoming>, Connection);

const PREFIX: &str = "/function/";

pub(crate) async fn call(functions: &Functions, caller: IpAddr, request: Request<Body>) -> Response {
    let (mut head, body) = request.into_parts();
    let target = head.uri.path_and_query().map_or("", |target| target.as_str());
    let Some(named) = target.strip_prefix(PREFIX) else {
        return error_response(StatusCode::NOT_FOUND, "unknown-path", "calls go to /function/NAME/\n".into());
    };
    let (name, rest) = named.split_at(named.find(['/', '?']).unwrap_or(named.len()));
    let Some(function) = functions.get(name) else {
        return error_response(StatusCode::NOT_FOUND, "unknown-function", "there is no function of that name\n".into());
    };
    let Ok(uri) = (if rest.starts_with('/') { rest.parse::<Uri>() } else { format!("/{rest}").parse() }) else {
        return error_response(StatusCode::BAD_REQUEST, "bad-path", "the path is not valid\n".into());
    };
    headers::for_instance(&mut head.headers, caller, &target[..PREFIX.len() + name.len()]);
    (head.uri, head.version) = (uri, Version::HTTP_11);

    let (mut call, answer) = forward(OpenCall::new(function.clone()), Request::from_parts(head, body)).await;
    match answer {
        Ok((mut response, connection)) => {
            call.status = response.status().as_u16();
            headers::for_caller(response.headers_mut());
            // An instance that speaks HTTP/1.0 must not cost the caller its keep-alive.
            *response.version_mut() = Version::HTTP_11;
            response.map(|body| Body::new(CallBody::new(body, connection, call)))
        }
        Err(failure) => {
            let response = failure.response(&function.name, &function.settings);
            function.shared.metrics.count_failure(&function.name, failure.name());
            (call.status, call.outcome) = (response.status().as_u16(), failure.outcome());
            response
        }
    }
}

/// A call is sent again only if nothing of it reached an instance, so it runs at most once.
async fn forward(mut call: OpenCall, mut request: Request<Body>) -> (OpenCall, Result<Answer, Failure>) {
    let function = call.function.clone();
    loop {
        let permit = match function.admit(call.permit.take()).await {
            Ok(permit) => permit,
            Err(refusal) => return (call, Err(Failure::Refused(refusal))),
        };
        let upstream = permit.upstream.clone();
        call.permit = Some(permit);
        let exchange = async move {
            let sent = timeout(call.function.settings.response_timeout.into(), upstream.send(request)).await;
            if let Some(permit) = &mut call.permit {
                permit.timed_out = sent.is_err();
            }
            (call, sent)
        };
        (call, request) = match Detachable::new(exchange, &function.shared.cut_calls).await {
            (call, Ok(Err(SendError::Refused(unsent)))) => (call, *unsent),
            (call, Ok(Ok(answer))) => return (call, Ok(answer)),
            (call, Ok(Err(SendError::Broken(cause)))) => return (call, Err(Failure::Broken(cause))),
            (call, Err(_)) => return (call, Err(Failure::ResponseDeadline)),
        };
    }
}
