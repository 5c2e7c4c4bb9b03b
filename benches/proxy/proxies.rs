//! The four proxies, each set up to do the same work: drop a prefix, add the forwarding headers, and reuse connections.

use std::fs::{self, File};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::time::{Duration, Instant};
use std::{fmt, io};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

const CONFIG_FILE: &str = "config.toml";

#[derive(Clone, Copy)]
pub(crate) enum Kind {
    /// Preheat with this many functions, and with metrics and recording at their defaults.
    Preheat(usize),
    Nginx,
    Haproxy,
    Traefik,
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Preheat(1) => f.write_str("Preheat"),
            Self::Preheat(functions) => write!(f, "Preheat, {functions} functions"),
            Self::Nginx => f.write_str("nginx"),
            Self::Haproxy => f.write_str("HAProxy"),
            Self::Traefik => f.write_str("Traefik"),
        }
    }
}

impl Kind {
    /// Returns the command, which takes the config's path as its last argument, and the config.
    fn setup(self, address: SocketAddr, upstream: SocketAddr) -> (&'static [&'static str], String) {
        match self {
            Self::Preheat(functions) => {
                let functions: String = (0..functions).map(|index| format!("[functions.f{index}]\n")).collect();
                // The queue is long because the other proxies do not limit theirs.
                let config = format!("listen = '{address}'\nstate_folder = 'state'\n[defaults]\nurl = 'http://{upstream}'\nqueue = 10000\n{functions}");
                (&[env!("CARGO_BIN_EXE_preheat"), "gateway", "--config"], config)
            }
            Self::Nginx => (
                &["/usr/sbin/nginx", "-p", ".", "-e", "stderr", "-c"],
                format!(
                    "daemon off; master_process off; pid nginx.pid;
                    events {{ worker_connections 16000; }}
                    http {{
                        client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .; uwsgi_temp_path .; scgi_temp_path .;
                        access_log access.log combined buffer=64k flush=1s;
                        keepalive_requests 100000000;
                        upstream service {{ server {upstream}; keepalive 5000; keepalive_requests 100000000; }}
                        server {{
                            listen {address} backlog=4096;
                            location /function/f0/ {{
                                proxy_pass http://service/;
                                proxy_http_version 1.1;
                                proxy_set_header Connection '';
                                proxy_set_header X-Forwarded-For $remote_addr;
                                proxy_set_header X-Forwarded-Host $http_host;
                                proxy_set_header X-Forwarded-Proto $scheme;
                                proxy_set_header X-Forwarded-Prefix /function/f0;
                            }}
                        }}
                    }}"
                ),
            ),
            Self::Haproxy => (
                &["/usr/sbin/haproxy", "-db", "-f"],
                format!(
                    "global\n nbthread 1\n maxconn 8000
                    defaults\n mode http\n timeout connect 5s\n timeout client 75s\n timeout server 5m
                    listen service
                        bind {address}
                        http-reuse always
                        option forwardfor
                        http-request set-path %[path,bytes(12)]
                        http-request set-header X-Forwarded-Host %[req.hdr(host)]
                        http-request set-header X-Forwarded-Proto http
                        http-request set-header X-Forwarded-Prefix /function/f0
                        server one {upstream}\n"
                ),
            ),
            // One file holds both Traefik's static and its dynamic configuration.
            Self::Traefik => (
                &["traefik", "--configfile"],
                format!(
                    "global = {{ checkNewVersion = false, sendAnonymousUsage = false }}
                    entryPoints.web.address = '{address}'
                    serversTransport.maxIdleConnsPerHost = 5000
                    providers.file.filename = '{CONFIG_FILE}'
                    [http]
                    routers.f0 = {{ rule = 'PathPrefix(`/function/f0/`)', middlewares = ['strip'], service = 'f0' }}
                    middlewares.strip.stripPrefix.prefixes = ['/function/f0']
                    services.f0.loadBalancer.servers = [{{ url = 'http://{upstream}' }}]\n"
                ),
            ),
        }
    }
}

pub(crate) struct Proxy {
    pub(crate) kind: Kind,
    pub(crate) address: SocketAddr,
    process: Child,
    _folder: TempDir,
}

impl Proxy {
    pub(crate) fn start(kind: Kind, core: usize, upstream: SocketAddr) -> Result<Self> {
        let (folder, address) = (tempfile::tempdir()?, TcpListener::bind("127.0.0.1:0")?.local_addr()?);
        let ((program, config), log) = (kind.setup(address, upstream), folder.path().join("log"));
        fs::write(folder.path().join(CONFIG_FILE), config)?;
        let mut command = Command::new("taskset");
        command.arg("--cpu-list").arg(core.to_string()).args(program).arg(folder.path().join(CONFIG_FILE));
        let process = command.current_dir(&folder).stderr(File::create(&log)?).spawn().context("cannot run taskset")?;
        let (proxy, began) = (Self { kind, address, process, _folder: folder }, Instant::now());
        while TcpStream::connect(address).is_err() {
            ensure!(began.elapsed() < Duration::from_secs(10), "{kind} did not start: {}", fs::read_to_string(&log)?);
            std::thread::sleep(Duration::from_millis(20));
        }
        if let Kind::Traefik = kind {
            // Traefik listens before it has loaded its routes.
            std::thread::sleep(Duration::from_secs(3));
        }
        Ok(proxy)
    }

    /// Returns the user and system CPU time of all the proxy's threads. Linux counts it in hundredths of a second.
    pub(crate) fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let fields = stat.rsplit(") ").next().unwrap_or_default().split(' ');
        Ok(fields.skip(11).take(2).map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
    }

    /// Returns a memory figure of the proxy. `field` is `VmRSS` for the current size, or `VmHWM` for the peak.
    pub(crate) fn megabytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        let kilobytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        Ok(kilobytes.context("the kernel reports no memory figure")?.parse::<f64>()? * 1024.0 / 1e6)
    }

    pub(crate) fn scrape(&self) -> Result<()> {
        if let Kind::Preheat(_) = self.kind {
            let request = ureq::get(format!("http://{}/metrics", self.address)).config().proxy(None).build();
            io::copy(&mut request.call()?.into_body().into_reader(), &mut io::sink())?;
        }
        Ok(())
    }

    pub(crate) fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.process), if is_frozen { Signal::STOP } else { Signal::CONT })?)
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
