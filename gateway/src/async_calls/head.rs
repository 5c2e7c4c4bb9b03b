//! The head of a request or a reply as it is stored. New fields need defaults.

use hyper::header::{HeaderMap, HeaderName, HeaderValue};
use preheat_storage::Message;
use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Head {
    /// A request's path and query.
    target: String,
    /// Each byte of a value is one character, since a value need not be UTF-8.
    headers: Vec<(String, String)>,
}

impl Head {
    pub(super) fn message(target: String, headers: &HeaderMap, body: Vec<u8>) -> Message {
        // The stored body is complete, so the headers about its transfer are dropped.
        let is_kept = |name: &HeaderName| {
            !["content-length", "transfer-encoding", "expect", "trailer", "connection", "upgrade"]
                .contains(&name.as_str())
        };
        let as_text = |value: &HeaderValue| value.as_bytes().iter().copied().map(char::from).collect();
        let headers =
            headers.iter().filter(|(name, _)| is_kept(name)).map(|(name, value)| (name.to_string(), as_text(value)));
        Message { head: serde_json::json!(Self { target, headers: headers.collect() }).to_string(), body }
    }

    /// Returns the target and the headers of a stored message.
    pub(super) fn read(message: &Message) -> anyhow::Result<(String, HeaderMap)> {
        let Self { target, headers } = serde_json::from_str(&message.head)?;
        let header = |(name, value): (String, String)| {
            let bytes: Vec<u8> = value.chars().map(u8::try_from).collect::<Result<_, _>>()?;
            anyhow::Ok((HeaderName::try_from(name)?, HeaderValue::try_from(bytes)?))
        };
        Ok((target, headers.into_iter().map(header).collect::<Result<_, _>>()?))
    }
}
