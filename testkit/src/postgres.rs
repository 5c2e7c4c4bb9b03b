//! A real Postgres server for one test, in a temporary folder.

use std::net::SocketAddr;
use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use tempfile::TempDir;
use tokio::net::TcpSocket;

/// The id of the user `nobody`. Postgres refuses to run as root, so tests that run as root start it as this user.
pub const NOBODY: u32 = 65534;

pub struct PostgresServer {
    folder: TempDir,
    host: &'static str,
    pub port: u16,
    /// A socket that never listens. It reserves the port against other tests while the server is down.
    _holder: TcpSocket,
}

impl PostgresServer {
    pub fn start() -> Self {
        Self::start_on("127.0.0.1")
    }

    /// Starts a server on this address. It accepts any client without a password.
    pub fn start_on(host: &'static str) -> Self {
        let holder = TcpSocket::new_v4().unwrap();
        holder.set_reuseaddr(true).unwrap();
        holder.bind(SocketAddr::new(host.parse().unwrap(), 0)).unwrap();
        let port = holder.local_addr().unwrap().port();
        let server = Self { folder: tempfile::tempdir().unwrap(), host, port, _holder: holder };
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(server.folder.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        assert!(server.run("initdb", &["--username=preheat", "--auth=trust", "--no-sync", "--no-locale", "-EUTF8"]));
        std::fs::write(server.folder.path().join("data/pg_hba.conf"), "host all all all trust").unwrap();
        server.resume();
        server
    }

    pub fn url(&self) -> String {
        format!("postgres://preheat@{}:{}/postgres", self.host, self.port)
    }

    /// Restarts the server with TLS, using `server.crt` and `server.key` from this folder.
    pub fn use_tls(&self, from: &Path) {
        assert!(self.kill());
        let data = self.folder.path().join("data");
        let owner = data.metadata().unwrap();
        for name in ["server.crt", "server.key"] {
            std::fs::copy(from.join(name), data.join(name)).unwrap();
            std::os::unix::fs::chown(data.join(name), Some(owner.uid()), Some(owner.gid())).unwrap();
        }
        std::fs::write(data.join("postgresql.auto.conf"), "ssl = on").unwrap();
        self.resume();
    }

    /// Stops the server without warning its clients, as a crash would.
    pub fn kill(&self) -> bool {
        self.run("pg_ctl", &["stop", "--mode=immediate"])
    }

    pub fn resume(&self) {
        let options = format!("-p {} -h {} -c unix_socket_directories= -c fsync=off", self.port, self.host);
        assert!(self.run("pg_ctl", &["start", "--wait", "--log=log", "-o", &options]));
    }

    fn run(&self, program: &str, arguments: &[&str]) -> bool {
        // Debian keeps the server's programs off the PATH.
        let versions = std::fs::read_dir("/usr/lib/postgresql").into_iter().flatten().flatten();
        let debian =
            versions.map(|version| version.path().join("bin").join(program)).filter(|path| path.exists()).max();
        let mut command = Command::new(debian.unwrap_or(PathBuf::from(program)));
        command.args(arguments).current_dir(self.folder.path()).env("PGDATA", "data").stdout(Stdio::null());
        if rustix::process::geteuid().is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command.status().unwrap_or_else(|error| panic!("this test needs Postgres's {program}: {error}")).success()
    }
}

impl Drop for PostgresServer {
    fn drop(&mut self) {
        self.kill();
    }
}
