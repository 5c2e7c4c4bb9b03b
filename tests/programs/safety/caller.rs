//! A caller that keeps one connection, and sends exactly the bytes that it is given.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use crate::running::*;

pub(super) struct Caller(pub(super) BufReader<TcpStream>);

#[derive(Debug)]
pub(super) struct Reply {
    pub(super) status: u16,
    head: String,
    pub(super) body: String,
}

impl Caller {
    pub(super) fn of(gateway: &Running) -> Self {
        let stream = TcpStream::connect(gateway.address()).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self(BufReader::new(stream))
    }

    pub(super) fn write(&mut self, bytes: &str) -> io::Result<()> {
        self.0.get_mut().write_all(bytes.as_bytes())
    }

    /// A reply may come before all of the request has been taken, so a failure to write is not yet an error.
    pub(super) fn ask(&mut self, request: &str) -> io::Result<Reply> {
        let _ = self.write(request);
        self.read()
    }

    /// Reads the next final reply, whose body must have a Content-Length.
    pub(super) fn read(&mut self) -> io::Result<Reply> {
        let mut head = String::new();
        while !head.ends_with("\r\n\r\n") {
            if self.0.read_line(&mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut reply = Reply { status: head[9..12].parse().unwrap(), head, body: String::new() };
        let mut body = vec![0; reply.header("content-length").map_or(0, |length| length.parse().unwrap())];
        self.0.read_exact(&mut body)?;
        reply.body = text(&body);
        if reply.status < 200 { self.read() } else { Ok(reply) }
    }
}

impl Reply {
    pub(super) fn header(&self, name: &str) -> Option<&str> {
        let mut fields = self.head.lines().filter_map(|line| line.split_once(':'));
        fields.find(|(found, _)| found.eq_ignore_ascii_case(name)).map(|(_, value)| value.trim())
    }

    pub(super) fn is(&self, status: u16, body: &str) -> bool {
        self.status == status && self.body == body
    }
}

/// Formats a request. Each line of `headers` must end in CRLF.
pub(super) fn request(method: &str, path: &str, headers: &str, body: &str) -> String {
    let length = if body.is_empty() { String::new() } else { format!("Content-Length: {}\r\n", body.len()) };
    format!("{method} {path} HTTP/1.1\r\nHost: localhost\r\n{headers}{length}\r\n{body}")
}

/// Makes one call on a new connection.
pub(super) fn ask(gateway: &Running, method: &str, path: &str, headers: &str, body: &str) -> Reply {
    Caller::of(gateway).ask(&request(method, path, headers, body)).unwrap()
}
