//! Reads the head of a request or a response, and refuses any whose body's end is in doubt.

use std::mem::MaybeUninit;

use httparse::{Header, ParserConfig, Status};
use hyper::{Method, StatusCode, Uri, Version};

use super::reader::Parsed;
use super::{Decoder, Fault};
use crate::message::{Headers, Request, Response, is_among};

pub(super) const MOST_HEADERS: usize = 100;

/// What a head says of its connection. `Transfer-Encoding` is not among its headers.
#[derive(Clone, Copy)]
pub(crate) struct Sequel {
    pub(crate) body: Decoder,
    pub(crate) keeps_alive: bool,
}

struct Fields {
    headers: Headers,
    length: Option<u64>,
    is_chunked: bool,
    keeps_alive: bool,
}

pub(crate) fn parse_request(bytes: &[u8]) -> Parsed<Request<Sequel>> {
    let (mut room, mut parsed) = ([MaybeUninit::uninit(); MOST_HEADERS], httparse::Request::new(&mut []));
    let Status::Complete(size) = parsed.parse_with_uninit_headers(bytes, &mut room)? else { return Ok(None) };
    let version = version(parsed.version);
    let Fields { headers, length, is_chunked, keeps_alive } = Fields::read(parsed.headers, size, version, true)?;
    let body = match (is_chunked, length) {
        (false, length) => Decoder::Length(length.unwrap_or(0)),
        (true, None) => Decoder::ChunkSize,
        (true, Some(_)) => return Err(Fault::Malformed("it has both Content-Length and Transfer-Encoding")),
    };
    if version == Version::HTTP_11 && headers.get("host").is_none() {
        return Err(Fault::Malformed("it has no Host"));
    }
    let method =
        Method::from_bytes(parsed.method.unwrap_or_default().as_bytes()).map_err(|_| httparse::Error::Token)?;
    let target = parsed.path.unwrap_or_default().to_owned();
    let mut request = Request { method, target, version, headers, body: Sequel { body, keeps_alive } };
    if !request.target.starts_with('/') {
        let uri: Uri = request.target.parse().map_err(|_| Fault::Malformed("the target is not valid"))?;
        request.aim_at(&uri);
    }
    Ok(Some((size, request)))
}

pub(super) fn parse_response(bytes: &[u8], is_to_head: bool) -> Parsed<Response<Sequel>> {
    let (mut room, mut parsed) = ([MaybeUninit::uninit(); MOST_HEADERS], httparse::Response::new(&mut []));
    let outcome = ParserConfig::default().parse_response_with_uninit_headers(&mut parsed, bytes, &mut room)?;
    let Status::Complete(size) = outcome else { return Ok(None) };
    let status = StatusCode::from_u16(parsed.code.unwrap_or(0)).map_err(|_| httparse::Error::Status)?;
    let Fields { mut headers, length, is_chunked, mut keeps_alive } =
        Fields::read(parsed.headers, size, version(parsed.version), false)?;
    if is_chunked && length.is_some() {
        headers.remove("content-length");
        keeps_alive = false;
    }
    let body = match length {
        _ if is_to_head || has_no_body(status) => Decoder::Length(0),
        _ if is_chunked => Decoder::ChunkSize,
        Some(length) => Decoder::Length(length),
        None => Decoder::UntilClosed,
    };
    let reason = parsed.reason.filter(|reason| Some(*reason) != status.canonical_reason()).map(Box::from);
    let body = Sequel { body, keeps_alive: keeps_alive && body != Decoder::UntilClosed };
    Ok(Some((size, Response { status, reason, headers, body })))
}

pub(super) fn has_no_body(status: StatusCode) -> bool {
    matches!(status.as_u16(), 100..200 | 204 | 304)
}

impl Fields {
    /// Programs that copy another's headers into their reply repeat some, and that leaves no doubt.
    fn read(parsed: &[Header<'_>], size: usize, version: Version, is_request: bool) -> Result<Self, Fault> {
        let mut headers = Headers::with_capacity(parsed.len(), size);
        let (mut length, mut is_chunked, mut has_host, mut has_connection) = (None, false, false, false);
        for &Header { name, value } in parsed {
            let is = |other: &str| name.eq_ignore_ascii_case(other);
            if is("transfer-encoding") {
                if !is_request && is_among(value, ["identity"]) {
                    continue;
                }
                if (is_chunked && is_request) || version == Version::HTTP_10 || !is_among(value, ["chunked"]) {
                    return Err(Fault::Malformed("Transfer-Encoding can only be chunked, once, in HTTP/1.1"));
                }
                is_chunked = true;
                continue;
            }
            match is("content-length").then(|| length.replace(value)).flatten() {
                Some(earlier) if earlier == value => continue,
                Some(_) => return Err(Fault::Malformed("it has two different Content-Lengths")),
                None if is_request && is("host") && std::mem::replace(&mut has_host, true) => {
                    return Err(Fault::Malformed("it has two Hosts"));
                }
                None => headers.add(name, value),
            }
            has_connection |= is("connection");
        }
        let number = |_| headers.content_length().ok_or(Fault::Malformed("Content-Length is not a number"));
        let says = |token: &str| has_connection && headers.has_token("connection", token);
        let keeps_alive = !says("close") && (version == Version::HTTP_11 || says("keep-alive"));
        Ok(Self { length: length.map(number).transpose()?, headers, is_chunked, keeps_alive })
    }
}

fn version(minor: Option<u8>) -> Version {
    if minor == Some(1) { Version::HTTP_11 } else { Version::HTTP_10 }
}

impl From<httparse::Error> for Fault {
    fn from(error: httparse::Error) -> Self {
        match error {
            httparse::Error::TooManyHeaders => Self::TooLarge,
            httparse::Error::HeaderName => Self::Malformed("a header's name is not valid"),
            httparse::Error::HeaderValue => Self::Malformed("a header's value is not valid"),
            _ => Self::Malformed("the first line is not that of HTTP/1.0 or HTTP/1.1"),
        }
    }
}
