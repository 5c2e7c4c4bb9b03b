//! A minimal HTTP server and client, so that the benchmark's time is spent in the gateway.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

const AGE_HEADER: &str = "x-listening-micros: ";

/// Answers each call with how long it had been accepting connections when the call came.
pub(crate) fn serve() -> Result<()> {
    // The start time varies, or else the start would always end at the same point between two probes.
    std::thread::sleep(Duration::from_micros(10_000 + u64::from(std::process::id()) * 7919 % 10_000));
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, std::env::var("PORT")?.parse()?))?;
    let listening_since = Instant::now();
    for stream in listener.incoming() {
        let mut stream = BufReader::new(stream?);
        std::thread::spawn(move || -> Result<()> {
            loop {
                read_head(&mut stream)?;
                let micros = listening_since.elapsed().as_micros();
                stream
                    .get_mut()
                    .write_all(format!("HTTP/1.1 204 No Content\r\n{AGE_HEADER}{micros}\r\n\r\n").as_bytes())?;
            }
        });
    }
    Ok(())
}

pub(crate) struct Client(BufReader<TcpStream>);

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Result<Self> {
        Ok(Self(BufReader::new(TcpStream::connect(address)?)))
    }

    /// Returns how long the instance had been accepting connections.
    pub(crate) fn call(&mut self, function: &str) -> Result<Duration> {
        self.0.get_mut().write_all(format!("GET /function/{function} HTTP/1.1\r\nHost: bench\r\n\r\n").as_bytes())?;
        let head = read_head(&mut self.0)?;
        let micros = head.lines().find_map(|line| line.strip_prefix(AGE_HEADER)).with_context(|| head.clone())?;
        Ok(Duration::from_micros(micros.parse()?))
    }
}

fn read_head(stream: &mut BufReader<TcpStream>) -> Result<String> {
    let mut head = String::new();
    while !head.ends_with("\r\n\r\n") {
        ensure!(stream.read_line(&mut head)? > 0, "the connection closed");
    }
    Ok(head)
}
