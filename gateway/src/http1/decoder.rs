//! Takes a body off the wire.

use std::task::{Context, Poll, ready};

use bytes::{Buf, Bytes};
use httparse::{EMPTY_HEADER, Status};
use hyper::body::Frame;
use tokio::io::AsyncRead;

use super::head::MOST_HEADERS;
use super::{Fault, Reader};
use crate::message::Headers;

const LONGEST_CHUNK_LINE: usize = 4 << 10;
const LARGEST_TRAILERS: usize = 16 << 10;
const BAD_CHUNK: Fault = Fault::Malformed("a chunk is not valid");

/// What comes next.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Decoder {
    /// So many bytes, and then the end.
    Length(u64),
    UntilClosed,
    ChunkSize,
    /// So many bytes, and then a line's end.
    Chunk(u64),
    Trailers,
}

impl Decoder {
    pub(crate) fn is_done(self) -> bool {
        self == Self::Length(0)
    }

    pub(crate) fn poll_frame(
        &mut self,
        reader: &mut Reader<impl AsyncRead + Unpin>,
        context: &mut Context<'_>,
    ) -> Poll<Result<Option<Frame<Bytes>>, Fault>> {
        loop {
            let frame = self.decode(&mut reader.unread)?;
            reader.consume(0);
            if frame.is_some() || self.is_done() {
                return Poll::Ready(Ok(frame));
            }
            match (ready!(reader.poll_more(context))?, *self) {
                (true, _) => {}
                (false, Self::UntilClosed) => *self = Self::Length(0),
                (false, _) => return Poll::Ready(Err(Fault::Closed)),
            }
        }
    }

    /// Nothing if it is done, or needs more.
    fn decode(&mut self, unread: &mut Bytes) -> Result<Option<Frame<Bytes>>, Fault> {
        while !unread.is_empty() {
            match self {
                Self::Length(0) => break,
                Self::UntilClosed => return Ok(Some(Frame::data(std::mem::take(unread)))),
                Self::Chunk(0) => match unread[..] {
                    [b'\r'] => break,
                    [b'\r', b'\n', ..] => {
                        unread.advance(2);
                        *self = Self::ChunkSize;
                    }
                    _ => return Err(BAD_CHUNK),
                },
                Self::Length(left) | Self::Chunk(left) => {
                    let length = (unread.len() as u64).min(*left);
                    *left -= length;
                    return Ok(Some(Frame::data(unread.split_to(length as usize))));
                }
                Self::ChunkSize => match unread.iter().take(LONGEST_CHUNK_LINE).position(|byte| *byte == b'\n') {
                    Some(end) => {
                        let size = chunk_size(&unread[..end]).ok_or(BAD_CHUNK)?;
                        unread.advance(end + 1);
                        *self = if size == 0 { Self::Trailers } else { Self::Chunk(size) };
                    }
                    None if unread.len() < LONGEST_CHUNK_LINE => break,
                    None => return Err(BAD_CHUNK),
                },
                Self::Trailers => return self.trailers(unread),
            }
        }
        Ok(None)
    }

    fn trailers(&mut self, unread: &mut Bytes) -> Result<Option<Frame<Bytes>>, Fault> {
        let (mut room, within) = ([EMPTY_HEADER; MOST_HEADERS], &unread[..unread.len().min(LARGEST_TRAILERS)]);
        let Status::Complete((length, parsed)) = httparse::parse_headers(within, &mut room)? else {
            return if unread.len() < LARGEST_TRAILERS { Ok(None) } else { Err(Fault::TooLarge) };
        };
        // A proxy in front may not take a bare line feed for a line's end.
        if within[..length].split_inclusive(|byte| *byte == b'\n').any(|line| !line.ends_with(b"\r\n")) {
            return Err(BAD_CHUNK);
        }
        let mut trailers = Headers::default();
        parsed.iter().for_each(|trailer| trailers.add(trailer.name, trailer.value));
        let trailers = (!parsed.is_empty()).then(|| trailers.to_map());
        unread.advance(length);
        *self = Self::Length(0);
        Ok(trailers.map(Frame::trailers))
    }
}

fn chunk_size(line: &[u8]) -> Option<u64> {
    let line = line.strip_suffix(b"\r").filter(|line| !line.contains(&b'\r'))?;
    let (digits, rest) = line.split_at(line.iter().take_while(|byte| byte.is_ascii_hexdigit()).count());
    let size = u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok()?;
    matches!(rest.trim_ascii_start(), [] | [b';', ..]).then_some(size)
}
