//! The load generator: the callers and the upstream server, in one epoll loop.

use std::collections::{HashMap, VecDeque};
use std::io::{ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::buffer::spare_capacity;
use rustix::event::Timespec;
use rustix::event::epoll::{self, CreateFlags, Event, EventData, EventFlags};

const BODY: &[u8] = b"{\"greeting\":\"Hello, world\"}\n";
const HEAD: &str =
    "HTTP/1.1 200 OK\r\nServer: bench\r\nDate: Thu, 01 Jan 2026 00:00:00 GMT\r\nContent-Type: application/json";
const MAX_CALL: Duration = Duration::from_secs(30);

pub(crate) struct Load {
    pub(crate) upstream: SocketAddr,
    listener: TcpListener,
    epoll: OwnedFd,
    events: Vec<Event>,
    sockets: HashMap<RawFd, Socket>,
    /// Callers with no call under way, the longest unused first.
    free: VecDeque<RawFd>,
    under_way: usize,
    requests: Vec<Vec<u8>>,
    reply: Vec<u8>,
    sent: usize,
    latencies: Vec<Duration>,
}

pub(crate) struct Callers(VecDeque<RawFd>);

struct Socket {
    stream: TcpStream,
    read: Vec<u8>,
    /// For a caller, when its last call was due.
    due: Option<Instant>,
}

impl Load {
    pub(crate) fn new() -> Result<Self> {
        let (listener, epoll) = (TcpListener::bind("127.0.0.1:0")?, epoll::create(CreateFlags::CLOEXEC)?);
        listener.set_nonblocking(true)?;
        rustix::net::listen(&listener, 8192)?;
        epoll::add(&epoll, &listener, EventData::new_u64(listener.as_raw_fd() as u64), EventFlags::IN)?;
        Ok(Self {
            upstream: listener.local_addr()?,
            listener,
            epoll,
            events: Vec::with_capacity(256),
            sockets: HashMap::new(),
            free: VecDeque::new(),
            under_way: 0,
            requests: Vec::new(),
            reply: [format!("{HEAD}\r\nContent-Length: {}\r\n\r\n", BODY.len()).as_bytes(), BODY].concat(),
            sent: 0,
            latencies: Vec::new(),
        })
    }

    /// Replaces the callers. They will call the functions `f0`, `f1` and so on in turn.
    pub(crate) fn connect(&mut self, address: SocketAddr, callers: usize, functions: usize) -> Result<()> {
        self.hang_up();
        self.pause(Duration::from_millis(100))?;
        self.free = self.more_callers(address, callers, functions)?.0;
        Ok(())
    }

    /// Connects callers that stay quiet until they are passed to [`Self::turn`].
    pub(crate) fn more_callers(&mut self, address: SocketAddr, callers: usize, functions: usize) -> Result<Callers> {
        let headers = "Host: shop.example\r\nUser-Agent: bench/1.0\r\nAccept: */*\r\n";
        let request =
            |function: usize| format!("GET /function/f{function}/items?page=2 HTTP/1.1\r\n{headers}\r\n").into_bytes();
        self.requests = (0..functions).map(request).collect();
        let connect = |_| {
            self.poll()?;
            self.watch(TcpStream::connect(address)?, Some(Instant::now()))
        };
        Ok(Callers((0..callers).map(connect).collect::<Result<_>>()?))
    }

    /// Makes all these callers call as fast as they can, and returns the number of calls.
    pub(crate) fn turn(&mut self, callers: &mut Callers, length: Duration) -> Result<usize> {
        std::mem::swap(&mut self.free, &mut callers.0);
        let calls = self.flat_out(length, usize::MAX);
        std::mem::swap(&mut self.free, &mut callers.0);
        calls
    }

    pub(crate) fn hang_up(&mut self) {
        self.sockets.retain(|_, socket| socket.due.is_none());
        self.free.clear();
    }

    /// Keeps `at_once` calls in flight for `length`, and returns the number of calls.
    pub(crate) fn flat_out(&mut self, length: Duration, at_once: usize) -> Result<usize> {
        let began = Instant::now();
        while began.elapsed() < length {
            while self.under_way < at_once && self.call(began)? {}
            self.poll()?;
        }
        Ok(self.finish()?.len())
    }

    /// Calls at even intervals. A latency counts from when the call was due, so a stall delays every call behind it.
    pub(crate) fn paced(&mut self, length: Duration, rate: f64) -> Result<Vec<Duration>> {
        let (mut due, interval) = (Instant::now(), Duration::from_secs_f64(1.0 / rate));
        let end = due + length;
        while due < end {
            while due <= Instant::now().min(end) && self.call(due)? {
                due += interval;
            }
            self.poll()?;
        }
        self.finish()
    }

    pub(crate) fn pause(&mut self, length: Duration) -> Result<()> {
        self.flat_out(length, 0).map(drop)
    }

    fn finish(&mut self) -> Result<Vec<Duration>> {
        let began = Instant::now();
        while self.under_way > 0 {
            ensure!(began.elapsed() < MAX_CALL, "{} calls got no answer", self.under_way);
            self.poll()?;
        }
        Ok(std::mem::replace(&mut self.latencies, Vec::with_capacity(1 << 20)))
    }

    /// Sends a call from a free caller, and returns whether there was one.
    fn call(&mut self, due: Instant) -> Result<bool> {
        let Some(caller) = self.free.pop_front().and_then(|caller| self.sockets.get_mut(&caller)) else {
            return Ok(false);
        };
        caller.stream.write_all(&self.requests[self.sent % self.requests.len()])?;
        (caller.due, self.sent, self.under_way) = (Some(due), self.sent + 1, self.under_way + 1);
        Ok(true)
    }

    fn watch(&mut self, stream: TcpStream, due: Option<Instant>) -> Result<RawFd> {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
        let descriptor = stream.as_raw_fd();
        epoll::add(&self.epoll, &stream, EventData::new_u64(descriptor as u64), EventFlags::IN)?;
        self.sockets.insert(descriptor, Socket { stream, read: Vec::new(), due });
        Ok(descriptor)
    }

    fn poll(&mut self) -> Result<()> {
        self.events.clear();
        epoll::wait(&self.epoll, spare_capacity(&mut self.events), Some(&Timespec::default()))?;
        for at in 0..self.events.len() {
            let descriptor = self.events[at].data.u64() as RawFd;
            if descriptor != self.listener.as_raw_fd() {
                self.read(descriptor)?;
                continue;
            }
            while let Ok((stream, _)) = self.listener.accept() {
                self.watch(stream, None)?;
            }
        }
        Ok(())
    }

    fn read(&mut self, descriptor: RawFd) -> Result<()> {
        let (socket, mut buffer) = (self.sockets.get_mut(&descriptor).context("an unknown socket")?, [0; 1024]);
        match socket.stream.read(&mut buffer) {
            Ok(length @ 1..) => socket.read.extend_from_slice(&buffer[..length]),
            Err(error) if error.kind() == ErrorKind::WouldBlock => return Ok(()),
            _ => {
                ensure!(socket.due.is_none(), "the proxy closed a caller's connection");
                self.sockets.remove(&descriptor);
                return Ok(());
            }
        }
        match socket.due {
            None if socket.read.ends_with(b"\r\n\r\n") => socket.stream.write_all(&self.reply)?,
            Some(due) if socket.read.ends_with(BODY) => {
                self.latencies.push(due.elapsed());
                self.free.push_back(descriptor);
                self.under_way -= 1;
            }
            None => return Ok(()),
            Some(_) => {
                let is_fine = socket.read.iter().zip(b"HTTP/1.1 200").all(|(got, wanted)| got == wanted);
                ensure!(is_fine, "a call failed: {}", String::from_utf8_lossy(&socket.read));
                return Ok(());
            }
        }
        socket.read.clear();
        Ok(())
    }
}
