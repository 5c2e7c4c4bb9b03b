//! Tests of Postgres with TLS, and behind PgBouncer.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use crate::kept::shell;
use crate::running::*;
use crate::state::refusal;
use preheat_testkit::{NOBODY, PostgresServer};

const CERTIFICATES: &str = "
request='openssl req -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes'
for name in right wrong; do $request -x509 -subj /CN=$name -keyout $name.key -out $name.crt; done
$request -subj /CN=127.0.0.1 -keyout server.key -out server.csr
sign='openssl x509 -req -in server.csr -CA right.crt -CAkey right.key'
$sign -extfile <(echo subjectAltName=IP:127.0.0.1) -out server.crt";
/// A self-signed certificate of X.509 version 1, which OpenSSL 3.2 and later make only when asked to.
const VERSION_1: &str = "
openssl req -x509 -x509v1 -config /dev/null -key server.key -subj /CN=127.0.0.1 -out server.crt ||
    openssl x509 -req -in server.csr -key server.key -out server.crt
openssl x509 -in server.crt -noout -text | grep 'Version: 1 '";

/// Runs `status` on an empty database. Getting as far as seeing that it is empty counts as connecting.
fn connect(site: &Site, url: &str, variables: &[(&str, &str)]) -> Result<(), String> {
    let mut program = Command::new(PREHEAT);
    program.arg("status").env("PREHEAT_DATABASE", url).env("HOME", site.path("")).envs(variables.iter().copied());
    let output = site.isolate(&mut program).current_dir(site.path("")).output().unwrap();
    let complaint = text(&output.stderr);
    if output.status.success() || complaint.contains("nothing has run") { Ok(()) } else { Err(complaint) }
}

#[test]
#[ignore = "starts a Postgres server: make test-all"]
fn the_servers_certificate_is_checked_as_psql_checks_it() {
    let (site, server) = (Site::new(SQLITE, ""), PostgresServer::start());
    shell(&site, CERTIFICATES);
    server.use_tls(&site.path(""));
    let refused_for = |query: &str, variables: &[(&str, &str)], cause: &str| {
        let complaint = connect(&site, &format!("{}?{query}", server.url()), variables).unwrap_err();
        assert!(complaint.contains(cause), "{query}: {complaint}");
    };
    refused_for("sslmode=require&sslrootcert=wrong.crt", &[], "not signed by");
    refused_for("", &[("PGSSLMODE", "require"), ("PGSSLROOTCERT", "wrong.crt")], "not signed by");
    refused_for("sslmode=require&sslrootcert=wrong.crt", &[("SSL_CERT_FILE", "right.crt")], "not signed by");
    refused_for("sslrootcert=system", &[], "not signed by");
    refused_for("sslmode=require&sslrootcert=system", &[], "needs sslmode=verify-full");
    refused_for("sslmode=require&sslrootcert=missing.crt", &[], "cannot read sslrootcert missing.crt");
    refused_for("sslmode=verify-ca", &[], "needs sslrootcert");
    for query in
        ["sslmode=require", "sslmode=require&sslrootcert=right.crt", "sslmode=verify-full&sslrootcert=right.crt"]
    {
        connect(&site, &format!("{}?{query}", server.url()), &[]).unwrap();
    }
    connect(&site, &format!("{}?sslrootcert=system", server.url()), &[("SSL_CERT_FILE", "right.crt")]).unwrap();
    let by_another_name = |mode: &str| {
        connect(&site, &format!("{}?sslmode={mode}&sslrootcert=right.crt&host=localhost", server.url()), &[])
    };
    by_another_name("require").unwrap();
    assert!(by_another_name("verify-full").unwrap_err().contains("not valid for name"));
    shell(&site, "install -D wrong.crt .postgresql/root.crt");
    refused_for("sslmode=require", &[], "not signed by");

    let wrong = format!("{}?sslmode=require&sslrootcert={}", server.url(), site.path("wrong.crt").display());
    assert!(refusal(&Site::new(&wrong, ""), Command::new(PREHEAT), "gateway").contains("not signed by"));
    shell(&site, VERSION_1);
    server.use_tls(&site.path(""));
    refused_for("", &[], "X.509 version 1");
}

struct PgBouncer {
    process: Child,
    url: String,
    _folder: tempfile::TempDir,
}

impl PgBouncer {
    fn start(server: &PostgresServer, settings: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
        let config = format!(
            "[databases]\npostgres = host=127.0.0.1 port={} user=preheat\n[pgbouncer]\nlisten_addr = 127.0.0.1\n\
            listen_port = {port}\nunix_socket_dir =\nauth_type = any\n{settings}\n",
            server.port
        );
        fs::write(folder.path().join("pgbouncer.ini"), config).unwrap();
        // Debian installs PgBouncer outside an ordinary user's PATH.
        let mut command = Command::new("sh");
        command.args(["-c", "PATH=$PATH:/usr/sbin exec pgbouncer pgbouncer.ini"]).current_dir(&folder);
        if rustix::process::geteuid().is_root() {
            std::os::unix::fs::chown(&folder, Some(NOBODY), Some(NOBODY)).unwrap();
            command.uid(NOBODY).gid(NOBODY);
        }
        let mut process = command.stderr(Stdio::null()).spawn().unwrap();
        eventually("PgBouncer", || {
            assert!(process.try_wait().unwrap().is_none(), "this test needs PgBouncer");
            TcpStream::connect(("127.0.0.1", port)).is_ok()
        });
        Self { process, url: format!("postgres://preheat@127.0.0.1:{port}/postgres"), _folder: folder }
    }

    /// Whether PgBouncer supports prepared statements, which it does from version 1.21.
    fn can_keep_prepared_statements() -> bool {
        let output = Command::new("sh").args(["-c", "PATH=$PATH:/usr/sbin exec pgbouncer -V"]).output().unwrap();
        text(&output.stdout).split('.').nth(1).unwrap().parse::<u32>().unwrap() >= 21
    }
}

impl Drop for PgBouncer {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}

#[test]
#[ignore = "starts Postgres and PgBouncer: make test-all"]
fn behind_pgbouncer_a_gateway_works_or_says_at_the_start_what_it_needs() {
    const IGNORING: &str = "ignore_startup_parameters = extra_float_digits";
    let (server, is_recent) = (PostgresServer::start(), PgBouncer::can_keep_prepared_statements());
    let without_statements = if is_recent { "max_prepared_statements = 0" } else { "" };
    for (settings, need) in [
        ("pool_mode = transaction".to_owned(), IGNORING),
        (format!("pool_mode = transaction\n{IGNORING}\n{without_statements}"), "max_prepared_statements"),
    ] {
        let pooler = PgBouncer::start(&server, &settings);
        assert!(refusal(&Site::new(&pooler.url, ""), Command::new(PREHEAT), "gateway").contains(need));
    }

    let mode = if is_recent { "transaction\nmax_prepared_statements = 200" } else { "session\ndefault_pool_size = 40" };
    let pooler = PgBouncer::start(&server, &format!("pool_mode = {mode}\n{IGNORING}"));
    let (site, direct) = (Site::new(&pooler.url, "[functions.f]"), Site::new(&server.url(), ""));
    for calls in 1..=2 {
        let gateway = site.start("gateway");
        gateway.call("f");
        eventually("a row", || direct.number("SELECT COUNT(*) FROM invocations") == calls);
        assert!(refusal(&Site::new(&pooler.url, ""), Command::new(PREHEAT), "gateway").contains("another gateway"));
    }
}
