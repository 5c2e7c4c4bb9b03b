//! Tests of where state is kept, and of who can read it.

use std::fs;
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::Signal;

use crate::running::*;
use preheat_testkit::PostgresServer;

/// A config whose function fails until the file `open` exists, and then appends each call to the file `received`.
pub(crate) const RECEIVER: &str = r#"[async]
first_pause = '200ms'
attempts = 1000
[functions.receiver]
command = ['python3', '-c', '''
import http.server, os
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"])).decode()
        is_open = os.path.exists("open")
        if is_open:
            with open("received", "a") as file:
                file.write(f"{self.path} {self.headers['authorization']} {body}\n")
        self.send_response(200 if is_open else 503)
        self.end_headers()
        self.wfile.write(b"private-reply")
http.server.HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()''']
"#;
const FILE_SERVER: &str = "[functions.files]\ncommand = ['sh', '-c', 'exec python3 -m http.server -b 127.0.0.1 $PORT']";

pub(crate) fn files_under(folder: &Path) -> Vec<PathBuf> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut files = Vec::from_iter(paths.flat_map(|path| if path.is_dir() { files_under(&path) } else { vec![path] }));
    files.sort();
    files
}

/// Whether a file of the database in this folder has the word in it.
pub(crate) fn database_holds(folder: &Path, word: &str) -> bool {
    let has_word = |name: &&str| text(&fs::read(folder.join(name)).unwrap_or_default()).contains(word);
    ["preheat.db", "preheat.db-wal"].iter().any(has_word)
}

pub(crate) fn mode(path: &Path) -> u32 {
    path.metadata().unwrap().permissions().mode() & 0o777
}

/// Starts the program, asserts that it refuses to run, and returns its log.
pub(crate) fn refusal(site: &Site, mut program: Command, subcommand: &str) -> String {
    program.args(subcommand.split(' '));
    let mut refused = site.spawn(program);
    eventually("a refusal or a start", || {
        refused.log().contains("error: ") || refused.log().contains("dashboard is on")
    });
    assert!(refused.log().contains("error: ") && !refused.wait());
    refused.log()
}

fn call_later(gateway: &Running, headers: &[(&str, &str)]) {
    let headers = [headers, &[("authorization", "Bearer private-token")]].concat();
    let sent = gateway.send("POST", "/async-function/receiver/?private-query", &headers, "private-body");
    assert_eq!(sent.unwrap().0, 202);
}

#[test]
fn a_function_that_serves_its_folder_cannot_serve_the_password_the_key_or_the_database() {
    let site = Site::with_defaults(FILE_SERVER);
    let gateway = site.start("gateway");
    assert_eq!(gateway.get("/function/files/function.py").0, 200);
    for path in ["preheat.state/admin-password", "preheat.state/secrets-key", "preheat.db"] {
        assert_eq!(gateway.get(&format!("/function/files/{path}")).0, 404, "{path}");
    }
    assert_eq!(files_under(&site.path("")), ["function.py", "preheat.toml"].map(|name| site.path(name)));

    let folder = site.state_folder();
    assert!(folder.starts_with(site.state_home.path().join("preheat")) && mode(&folder) == 0o700);
    assert!(["admin-password", "secrets-key", "preheat.db"].iter().all(|name| folder.join(name).exists()));
    assert!(text(&site.run("status").stdout).contains(folder.to_str().unwrap()));
    assert!(site.run(&format!("logs files --gateway {}", gateway.url)).status.success());
}

#[test]
fn in_the_home_folder_a_function_must_be_given_a_directory_and_init_gives_it_one() {
    let site = Site::with_defaults(FILE_SERVER);
    let at_home = || {
        let mut program = Command::new(PREHEAT);
        program.env("HOME", site.path("")).env("XDG_STATE_HOME", "").current_dir(site.path(""));
        program
    };
    assert!(refusal(&site, at_home(), "gateway").contains("expected a `directory` for this function"));

    fs::remove_file(site.path("preheat.toml")).unwrap();
    assert!(at_home().arg("init").status().unwrap().success());
    let mut program = at_home();
    program.env("PREHEAT_LISTEN", "127.0.0.1:0");
    let gateway = site.start_with(program, "gateway");
    assert_eq!(gateway.get("/function/hello/").0, 200);
    assert!(site.path(".local/state/preheat").is_dir() && !gateway.log().contains("does not serve it"));
}

#[test]
fn each_config_has_its_own_state_and_init_names_no_place() {
    let site = Site::with_defaults("");
    let _first = site.start("gateway");
    site.json("init --config other.toml");
    assert!(!site.read("other.toml").lines().any(|line| line.starts_with("database") || line.starts_with("state")));

    let mut program = Command::new(PREHEAT);
    program.args(["gateway", "--config", "other.toml"]).env("PREHEAT_LISTEN", "127.0.0.1:0").current_dir(site.path(""));
    let _second = Running::spawn(site.isolate(&mut program));
    eventually("the second's database", || site.run("status --config other.toml").status.success());
    assert_ne!(site.json("status --config other.toml")["state_folder"], site.json("status")["state_folder"]);
}

#[test]
fn gateways_that_have_only_variables_are_told_apart_by_their_databases() {
    let site = Site::with_defaults("");
    fs::remove_file(site.path("preheat.toml")).unwrap();
    symlink("/dev/null", site.path("preheat.toml")).unwrap();
    for name in ["one", "other", "one"] {
        let mut program = Command::new(PREHEAT);
        program.env("PREHEAT_LISTEN", "127.0.0.1:0").env("PREHEAT_DATABASE", format!("sqlite://{name}.db"));
        assert!(site.start_with(program, "gateway").end(Signal::TERM));
    }
    assert_eq!(files_under(site.state_home.path()).iter().filter(|path| path.ends_with("id")).count(), 2);
}

#[test]
fn places_that_the_config_names_are_honoured() {
    let site = Site::with_defaults("");
    let start = |variable: &str, value: &str| {
        let mut program = Command::new(PREHEAT);
        program.env(variable, value);
        assert!(site.start_with(program, "gateway").end(Signal::TERM));
    };
    start("PREHEAT_STATE_FOLDER", "own");
    assert!(site.path("own/preheat.db").exists() && files_under(site.state_home.path()).is_empty());
    start("PREHEAT_DATABASE", SQLITE);
    assert!(site.read("preheat.db").starts_with("SQLite") && !site.path("preheat.state").exists());
    assert!(files_under(site.state_home.path()).iter().all(|path| !path.ends_with("preheat.db")));
}

#[test]
fn state_stays_with_a_config_that_is_replaced_reached_by_a_link_or_moved_with_its_folder() {
    let (site, elsewhere) = (Site::with_defaults(""), tempfile::tempdir().unwrap());
    assert!(site.start("gateway").end(Signal::TERM));
    let password = fs::read(site.state_folder().join("admin-password")).unwrap();
    let password_for = |config: PathBuf| {
        let status = site.json(&format!("status --config {}", config.display()));
        fs::read(Path::new(status["state_folder"].as_str().unwrap()).join("admin-password")).unwrap()
    };
    fs::rename(site.path("preheat.toml"), site.path("version-2")).unwrap();
    symlink("version-2", site.path("preheat.toml")).unwrap();
    symlink(site.path(""), elsewhere.path().join("link")).unwrap();
    assert_eq!(password_for(elsewhere.path().join("link/preheat.toml")), password);

    let moved = elsewhere.path().join("moved");
    fs::rename(site.path(""), &moved).unwrap();
    fs::create_dir(site.path("")).unwrap();
    assert_eq!(password_for(moved.join("preheat.toml")), password);
    let mut program = Command::new(PREHEAT);
    let gateway = Running::spawn(site.isolate(program.arg("gateway").current_dir(&moved)));
    gateway.wait_for_log("dashboard is on");
    assert_eq!(password_for(moved.join("preheat.toml")), password);
    assert_eq!(site.state_home.path().join("preheat").read_dir().unwrap().count(), 1);
}

#[test]
fn state_goes_to_the_home_folder_without_a_state_home_and_a_place_that_cannot_be_made_is_named() {
    let site = Site::with_defaults("");
    let with_home = |home: &Path| {
        let mut program = Command::new(PREHEAT);
        program.env_remove("XDG_STATE_HOME").env("HOME", home);
        program
    };
    drop(site.start_with(with_home(site.state_home.path()), "gateway"));
    assert!(site.state_home.path().join(".local/state/preheat").is_dir());
    let log = refusal(&site, with_home(&site.path("function.py")), "gateway");
    assert!(log.contains("function.py/.local/state/preheat/") && log.contains("set `state_folder`"), "{log}");
}

#[test]
fn the_database_and_its_journal_are_for_their_owner_alone() {
    let site = Site::new(SQLITE, "[functions.f]");
    for _ in ["a new database", "one that others could read"] {
        let mut shell = Command::new("sh");
        shell.args(["-c", r#"umask 022; exec "$0" "$@""#, PREHEAT]);
        let mut gateway = site.start_with(shell, "gateway");
        let files = ["preheat.db", "preheat.db-wal", "preheat.db-shm"].map(|name| site.path(name));
        eventually("its journal", || files.iter().all(|file| file.exists()));
        assert_eq!(files.each_ref().map(|file| mode(file)), [0o600; 3]);
        gateway.end(Signal::KILL);
        files.iter().for_each(|file| fs::set_permissions(file, fs::Permissions::from_mode(0o644)).unwrap());
    }
}

#[test]
fn an_asynchronous_call_its_callback_and_its_reply_are_never_in_the_database_in_clear() {
    // The callback server never answers, so the reply stays stored.
    let callback = TcpListener::bind("127.0.0.1:0").unwrap();
    let host = callback.local_addr().unwrap();
    let site = Site::new(SQLITE, &RECEIVER.replace("[async]", &format!("[async]\ncallback_hosts = ['{host}']")));
    let mut gateway = site.start("gateway");
    call_later(&gateway, &[("x-callback-url", &format!("http://{host}/private-callback"))]);
    assert!(database_holds(&site.path(""), "receiver") && !database_holds(&site.path(""), "private-"));
    assert!(gateway.end(Signal::TERM));

    fs::write(site.path("open"), "").unwrap();
    let _gateway = site.start("gateway");
    eventually("a stored reply", || site.number("SELECT COUNT(reply) FROM async_calls") == 1);
    assert_eq!(site.read("received"), "/?private-query Bearer private-token private-body\n");
    assert!(!database_holds(&site.path(""), "private-"));
}

#[test]
fn a_call_whose_key_is_lost_becomes_a_dead_letter_and_holds_up_no_other() {
    let site = Site::new(SQLITE, RECEIVER);
    let mut gateway = site.start("gateway");
    call_later(&gateway, &[]);
    assert!(gateway.end(Signal::TERM));
    fs::remove_file(site.path("preheat.state/secrets-key")).unwrap();
    fs::write(site.path("open"), "").unwrap();

    let gateway = site.start("gateway");
    gateway.wait_for_log("cannot be decrypted");
    call_later(&gateway, &[]);
    eventually("the later call", || site.read("received").lines().count() == 1);
    eventually("a dead letter", || site.number("SELECT COUNT(*) FROM async_calls WHERE due_us IS NULL") == 1);
    assert!(text(&site.run("doctor").stdout).contains("1 call cannot be read with the key"));
}

#[test]
#[ignore = "starts a Postgres server: make test-all"]
fn an_asynchronous_call_is_encrypted_in_postgres() {
    let server = PostgresServer::start();
    let site = Site::new(&server.url(), RECEIVER);
    let gateway = site.start("gateway");
    eventually("its database", || gateway.get("/readyz").0 == 200);
    call_later(&gateway, &[]);
    let in_clear = "SELECT COUNT(*) FROM async_calls WHERE request LIKE '%private%' OR request_body LIKE '%private%'";
    assert_eq!((site.number("SELECT COUNT(*) FROM async_calls"), site.number(in_clear)), (1, 0));
    fs::write(site.path("open"), "").unwrap();
    eventually("the call", || site.read("received").contains("Bearer private-token private-body"));
}
