//! Puts a message on the wire, with framing headers that are true of what follows.

use std::future::poll_fn;
use std::io::Write;
use std::pin::Pin;
use std::task::Poll;
use std::time::SystemTime;

use bytes::Bytes;
use futures_util::FutureExt;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame};
use hyper::header::HeaderName;
use hyper::{StatusCode, Version};
use tokio::io::{AsyncWrite, AsyncWriteExt};

use super::Fault;
use super::head::has_no_body;
use crate::message::{Headers, Request, Response, is_among};

const USUAL_MESSAGE: usize = 512;
/// Frames that are at hand go out together, up to this.
const MOST_GATHERED: usize = 32 << 10;

/// What of a request shapes its response.
#[derive(Clone, Copy)]
pub(crate) struct Asked {
    pub(crate) is_head: bool,
    pub(crate) version: Version,
    pub(crate) keeps_alive: bool,
}

/// What is ready to be written, and how the rest is framed.
pub(crate) struct Message {
    bytes: Vec<u8>,
    framing: Framing,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Framing {
    /// Whatever the headers say.
    NoBody,
    Length(u64),
    Chunked,
    UntilClosed,
}

impl Message {
    pub(super) fn request(request: &mut Request<impl Body>) -> Self {
        let Request { method, target, headers, body, .. } = request;
        let declared = headers.content_length();
        let length = declared.or(body.size_hint().exact().filter(|_| !body.is_end_stream()));
        let framing =
            length.map_or(if body.is_end_stream() { Framing::NoBody } else { Framing::Chunked }, Framing::Length);
        let mut message = Self { bytes: Vec::with_capacity(USUAL_MESSAGE), framing };
        message.put([method.as_str().as_bytes(), b" ", target.as_bytes(), b" HTTP/1.1\r\n"]);
        message.put_headers(headers, declared, length);
        message.put([b"\r\n"]);
        message
    }

    /// Returns whether the connection can be used again, too.
    pub(crate) fn response(response: &mut Response<impl Body>, asked: Asked) -> (Self, bool) {
        let &mut Response { status, ref reason, ref mut headers, ref body } = response;
        let declared = headers.content_length();
        let length = match status {
            StatusCode::NOT_MODIFIED => declared,
            _ if has_no_body(status) => None,
            _ => {
                declared.or_else(|| body.size_hint().exact().or((!asked.is_head && body.is_end_stream()).then_some(0)))
            }
        };
        let framing = match length {
            _ if asked.is_head || has_no_body(status) => Framing::NoBody,
            Some(length) => Framing::Length(length),
            None if asked.version == Version::HTTP_10 => Framing::UntilClosed,
            None => Framing::Chunked,
        };
        let mut message = Self { bytes: Vec::with_capacity(USUAL_MESSAGE), framing };
        let reason = reason.as_deref().or(status.canonical_reason()).unwrap_or_default();
        message.put([b"HTTP/1.1 ", status.as_str().as_bytes(), b" ", reason.as_bytes(), b"\r\n"]);
        message.put_headers(headers, declared, length);
        if headers.get("date").is_none() {
            let _ = write!(message.bytes, "date: {}\r\n", httpdate::HttpDate::from(SystemTime::now()));
        }
        let keeps_alive = asked.keeps_alive && framing != Framing::UntilClosed;
        message.put([match (keeps_alive, asked.version) {
            _ if status == StatusCode::SWITCHING_PROTOCOLS => b"\r\n",
            (false, _) => b"connection: close\r\n\r\n",
            (true, Version::HTTP_10) => b"connection: keep-alive\r\n\r\n",
            (true, _) => b"\r\n",
        }]);
        (message, keeps_alive)
    }

    /// Nothing waits here while the body does. The body is dropped before its last bytes go out, so that an
    /// instance is free by the time its caller can call again.
    pub(crate) async fn write(
        mut self,
        mut body: impl Body<Data = Bytes> + Unpin,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Result<(), Fault> {
        let mut is_whole = true;
        while is_whole && self.framing != Framing::NoBody && !body.is_end_stream() {
            let at_hand = poll_fn(|context| Poll::Ready(Pin::new(&mut body).poll_frame(context).map_err(drop))).await;
            let frame = match at_hand {
                Poll::Ready(frame) => frame,
                Poll::Pending if self.framing == Framing::Length(0) => None,
                // Both at once, so that a body which has more to give is not taken for the slow side.
                Poll::Pending => {
                    let frame = body.frame().map(|frame| Ok(frame.map(|frame| frame.map_err(drop))));
                    tokio::try_join!(self.flush(stream), frame)?.1
                }
            };
            is_whole = match frame {
                Some(frame) => frame.is_ok_and(|frame| self.put_frame(frame)),
                None => break,
            };
            if self.bytes.len() >= MOST_GATHERED && !body.is_end_stream() {
                self.flush(stream).await?;
            }
        }
        drop(body);
        match self.framing {
            Framing::Chunked if is_whole => self.put([b"0\r\n\r\n"]),
            Framing::Length(1..) => is_whole = false,
            _ => {}
        }
        self.flush(stream).await?;
        if is_whole { Ok(()) } else { Err(Fault::Body) }
    }

    async fn flush(&mut self, stream: &mut (impl AsyncWrite + Unpin)) -> Result<(), Fault> {
        stream.write_all(&std::mem::take(&mut self.bytes)).await?;
        Ok(stream.flush().await?)
    }

    /// Returns whether it fits.
    fn put_frame(&mut self, frame: Frame<Bytes>) -> bool {
        match (frame.into_data().map_err(Frame::into_trailers), self.framing) {
            (Ok(data), _) if data.is_empty() => {}
            (Ok(data), Framing::Chunked) => {
                let _ = write!(self.bytes, "{:x}\r\n", data.len());
                self.bytes.reserve(data.len() + 2);
                self.put([&data, b"\r\n"]);
            }
            (Ok(data), Framing::Length(left)) => {
                let Some(left) = left.checked_sub(data.len() as u64) else { return false };
                self.framing = Framing::Length(left);
                self.put([&data]);
            }
            (Ok(data), _) => self.put([&data]),
            (Err(Ok(trailers)), Framing::Chunked) => {
                self.put([b"0\r\n"]);
                for (name, value) in trailers.iter().filter(|(name, _)| may_trail(name)) {
                    self.put([name.as_str().as_bytes(), b": ", value.as_bytes(), b"\r\n"]);
                }
                self.put([b"\r\n"]);
                self.framing = Framing::Length(0);
            }
            (Err(_), _) => {}
        }
        true
    }

    /// Headers that came over HTTP/2 may state a length twice, or one that is no number.
    fn put_headers(&mut self, headers: &mut Headers, declared: Option<u64>, length: Option<u64>) {
        let is_stated = declared.is_some() && declared == length;
        let mut keeps_one = is_stated;
        headers.retain(|name| {
            !is_among(name, ["transfer-encoding"])
                && (!is_among(name, ["content-length"]) || std::mem::take(&mut keeps_one))
        });
        headers.write_to(&mut self.bytes);
        if let Some(length) = length.filter(|_| !is_stated) {
            let _ = write!(self.bytes, "content-length: {length}\r\n");
        } else if self.framing == Framing::Chunked {
            self.put([b"transfer-encoding: chunked\r\n"]);
        }
    }

    #[inline]
    fn put<const N: usize>(&mut self, pieces: [&[u8]; N]) {
        pieces.iter().for_each(|piece| self.bytes.extend_from_slice(piece));
    }
}

/// Some servers add trailers to the headers, past the gateway's checks.
fn may_trail(name: &HeaderName) -> bool {
    const REFUSED: [&str; 15] = [
        "authorization",
        "cache-control",
        "connection",
        "content-encoding",
        "content-length",
        "content-range",
        "content-type",
        "cookie",
        "forwarded",
        "host",
        "max-forwards",
        "set-cookie",
        "te",
        "trailer",
        "transfer-encoding",
    ];
    let name = name.as_str();
    !REFUSED.contains(&name) && !name.starts_with("x-forwarded-") && !name.starts_with("x-preheat-")
}
