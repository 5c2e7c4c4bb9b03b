//! HTTP/1.1 on the wire, to callers and to instances. httparse reads the heads, and this frames the bodies.
//!
//! hyper's would give each connection lasting buffers, and each to an instance a task and channels. Every message is
//! framed anew here, so that no two readers can disagree on where it ends.

mod client;
mod decoder;
mod head;
mod reader;
#[cfg(test)]
mod tests;
mod writer;

use std::io;

pub(crate) use self::client::{Connection, Download};
pub(crate) use self::decoder::Decoder;
pub(crate) use self::head::{Sequel, parse_request};
pub(crate) use self::reader::Reader;
pub(crate) use self::writer::{Asked, Message};

/// Why a message did not get through.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Fault {
    #[error("the connection closed before the message was complete")]
    Closed,
    #[error("the connection closed before any reply")]
    NoReply,
    #[error("the head is too large, or has over {} headers", head::MOST_HEADERS)]
    TooLarge,
    #[error("{0}")]
    Malformed(&'static str),
    #[error("the body to be sent broke off, or had another length than it said")]
    Body,
    #[error(transparent)]
    Io(#[from] io::Error),
}

impl Fault {
    fn before_any_reply(self) -> Self {
        if matches!(self, Self::Closed | Self::Io(_)) { Self::NoReply } else { self }
    }
}
