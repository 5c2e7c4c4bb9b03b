//! Helpers that run a `preheat` process in its own folder.

use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Command, Output, Stdio};
use std::sync::{Arc, Mutex};
use std::thread::sleep;
use std::time::{Duration, Instant};

use preheat_storage::Database;
use rustix::process::{Pid, Signal, kill_process};
use sqlx::{AnyConnection, Connection, Executor};
use tempfile::TempDir;
use ureq::http::{Request, Response};
use ureq::{Agent, Body};

pub(crate) const PREHEAT: &str = env!("CARGO_BIN_EXE_preheat");
pub(crate) const SQLITE: &str = "sqlite://preheat.db";

pub(crate) struct Site {
    folder: TempDir,
    /// Stands in for the user's `XDG_STATE_HOME`.
    pub(crate) state_home: TempDir,
    /// The database URL, or an empty string for the default.
    database: String,
}

impl Site {
    /// Creates a site with one-second slots, where every function runs function.py unless it has its own command.
    pub(crate) fn new(database: &str, functions: &str) -> Self {
        let [folder, state_home] = [(); 2].map(|()| tempfile::tempdir().unwrap());
        let site = Self { folder, state_home, database: database.to_owned() };
        site.configure(functions);
        std::fs::write(site.path("function.py"), include_str!("function.py")).unwrap();
        site
    }

    /// Creates a site whose config names neither a database nor a state folder.
    pub(crate) fn with_defaults(functions: &str) -> Self {
        Self::new("", functions)
    }

    pub(crate) fn configure(&self, functions: &str) {
        let database = if self.database.is_empty() { "".into() } else { format!("database = '{}'", self.database) };
        let head = format!("listen = '127.0.0.1:0'\n{database}\n[scaler]\nslot = '1s'");
        let config = format!("{head}\n[defaults]\ncommand = ['python3', 'function.py']\n{functions}");
        std::fs::write(self.path("preheat.toml"), config).unwrap();
    }

    /// Returns a file's text, or an empty string if the file does not exist.
    pub(crate) fn read(&self, name: &str) -> String {
        text(&std::fs::read(self.path(name)).unwrap_or_default())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Makes a copy of the program with no `preheat-ml` beside it.
    pub(crate) fn lone_program(&self) -> PathBuf {
        // `cp` makes the copy. If this process wrote it, a fork could inherit the open file and stop it from being run.
        assert!(Command::new("cp").arg(PREHEAT).arg(self.path("preheat")).status().unwrap().success());
        self.path("preheat")
    }

    pub(crate) fn start(&self, subcommand: &str) -> Running {
        self.start_with(Command::new(PREHEAT), subcommand)
    }

    pub(crate) fn start_with(&self, mut program: Command, subcommand: &str) -> Running {
        program.arg(subcommand);
        let mut running = self.spawn(program);
        if subcommand != "scaler" {
            running.wait_for_log("listening on ");
            running.url = running.log().split(' ').find(|word| word.starts_with("http://")).unwrap().to_owned();
            running.get("/healthz");
            // A gateway starts serving without its database if the disk is slow.
            if [SQLITE, ""].contains(&&*self.database) && running.log().contains("serving without it") {
                eventually("its database", || running.get("/readyz").0 == 200);
            }
        }
        running
    }

    /// Starts the program with the site's config file, and does not wait for it to be ready.
    pub(crate) fn spawn(&self, mut program: Command) -> Running {
        self.isolate(&mut program).arg("--config").arg(self.path("preheat.toml"));
        Running::spawn(&mut program)
    }

    pub(crate) fn run(&self, arguments: &str) -> Output {
        let mut program = Command::new(PREHEAT);
        self.isolate(&mut program).args(arguments.split(' ')).current_dir(self.folder.path()).output().unwrap()
    }

    /// Keeps the program away from the user's own state. Most tests find the program's credentials in `preheat.state`.
    pub(crate) fn isolate<'a>(&self, program: &'a mut Command) -> &'a mut Command {
        if program.get_envs().all(|(name, _)| name != "XDG_STATE_HOME") {
            program.env("XDG_STATE_HOME", self.state_home.path());
        }
        if !self.database.is_empty() && !self.read("preheat.toml").contains("state_folder") {
            program.env("PREHEAT_STATE_FOLDER", "preheat.state");
        }
        program
    }

    /// Returns the state folder that `status` reports.
    pub(crate) fn state_folder(&self) -> PathBuf {
        self.json("status")["state_folder"].as_str().unwrap().into()
    }

    /// Runs a command with `--json`, asserts that it succeeds, and returns its output.
    pub(crate) fn json(&self, arguments: &str) -> serde_json::Value {
        let output = self.run(&format!("{arguments} --json"));
        assert!(output.status.success(), "{arguments}: {output:?}");
        serde_json::from_slice(&output.stdout).unwrap()
    }

    pub(crate) fn with_database<T>(&self, work: impl AsyncFnOnce(&mut AnyConnection) -> T) -> T {
        sqlx::any::install_default_drivers();
        let url = Database::parse(&self.database, self.folder.path()).unwrap().expose();
        let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
        runtime.block_on(async {
            let mut connection = AnyConnection::connect(&url).await.unwrap();
            let result = work(&mut connection).await;
            connection.close().await.unwrap();
            result
        })
    }

    pub(crate) fn execute(&self, sql: &'static str) {
        self.with_database(async |connection| connection.execute(sql).await.unwrap());
    }

    /// Runs a query for one number. Returns zero if the query fails, as it does before the table exists.
    pub(crate) fn number(&self, sql: &'static str) -> i64 {
        self.with_database(async |connection| sqlx::query_scalar(sql).fetch_one(connection).await.unwrap_or(0))
    }
}

pub(crate) struct Running {
    child: Child,
    log: Arc<Mutex<String>>,
    pub(crate) url: String,
}

impl Running {
    pub(crate) fn spawn(program: &mut Command) -> Self {
        let mut child = program.stderr(Stdio::piped()).spawn().unwrap();
        let log = Arc::new(Mutex::new(String::new()));
        let (lines, written) = (BufReader::new(child.stderr.take().unwrap()).lines(), log.clone());
        std::thread::spawn(move || lines.for_each(|line| *written.lock().unwrap() += &(line.unwrap() + "\n")));
        Self { child, log, url: String::new() }
    }

    pub(crate) fn get(&self, path: &str) -> (u16, String) {
        self.send("GET", path, &[], "").unwrap()
    }

    pub(crate) fn send(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<(u16, String), ureq::Error> {
        let mut response = self.open(method, path, headers, body)?;
        Ok((response.status().as_u16(), response.body_mut().read_to_string()?))
    }

    pub(crate) fn open(
        &self,
        method: &str,
        path: &str,
        headers: &[(&str, &str)],
        body: &str,
    ) -> Result<Response<Body>, ureq::Error> {
        let request = Request::builder().method(method).uri(format!("{}{path}", self.url));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let config = Agent::config_builder().http_status_as_error(false).proxy(None);
        let agent = Agent::from(config.timeout_global(Some(Duration::from_secs(90))).build());
        if body.is_empty() { agent.run(request.body(())?) } else { agent.run(request.body(body)?) }
    }

    pub(crate) fn address(&self) -> &str {
        self.url.trim_start_matches("http://")
    }

    /// Makes the process reload its config, and waits for the result.
    pub(crate) fn reload(&self) {
        let answers = || self.log().matches(" reloaded").count();
        let before = answers();
        kill_process(self.pid(), Signal::HUP).unwrap();
        eventually("a reload", || answers() > before);
    }

    /// Returns a memory figure of the process. `field` is `RssAnon` for the current heap, or `VmHWM` for the peak.
    pub(crate) fn megabytes(&self, field: &str) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        let kilobytes = status.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().nth(1));
        kilobytes.unwrap().parse::<f64>().unwrap() / 1024.0
    }

    /// Calls the function, and returns the processes of the instance that served the call.
    pub(crate) fn call(&self, function: &str) -> Vec<Pid> {
        let (status, body) = self.get(&format!("/function/{function}"));
        assert_eq!(status, 200, "{body}");
        body.split(' ').map(|pid| Pid::from_raw(pid.parse().unwrap()).unwrap()).collect()
    }

    pub(crate) fn metric(&self, series: &str) -> f64 {
        self.get("/metrics").1.lines().find_map(|line| line.strip_prefix(series)?.trim().parse().ok()).unwrap()
    }

    pub(crate) fn log(&self) -> String {
        self.log.lock().unwrap().clone()
    }

    pub(crate) fn wait_for_log(&self, text: &str) {
        eventually(text, || self.log().contains(text));
    }

    pub(crate) fn pid(&self) -> Pid {
        Pid::from_child(&self.child)
    }

    /// Returns the running child process with this name, if there is one.
    pub(crate) fn child_named(&self, name: &str) -> Option<Pid> {
        std::fs::read_dir("/proc").unwrap().flatten().find_map(|entry| {
            let stat = std::fs::read_to_string(entry.path().join("stat")).ok()?;
            let (pid, rest) = stat.split_once(&format!(" ({name}) "))?;
            let is_ours = !rest.starts_with('Z') && rest.split(' ').nth(1)? == self.child.id().to_string();
            Pid::from_raw(pid.parse().ok().filter(|_| is_ours)?)
        })
    }

    /// Sends the signal, and returns whether the process exited successfully.
    pub(crate) fn end(&mut self, signal: Signal) -> bool {
        kill_process(self.pid(), signal).unwrap();
        self.wait()
    }

    /// Waits for the process, and returns whether it exited successfully.
    pub(crate) fn wait(&mut self) -> bool {
        self.child.wait().unwrap().success()
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.log());
        }
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

/// Whether any thread of the process is left, since its sockets stay open until the last one ends. This reads the
/// thread count, because a listing of threads may skip some while others end.
pub(crate) fn is_alive(pid: &Pid) -> bool {
    let status = std::fs::read_to_string(format!("/proc/{}/status", pid.as_raw_pid()));
    status.is_ok_and(|status| !(status.contains("State:\tZ") && status.contains("Threads:\t1\n")))
}

pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(90);
    while !holds() {
        assert!(Instant::now() < deadline, "never happened: {what}");
        sleep(Duration::from_millis(50));
    }
}

pub(crate) fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

/// Runs one of the scripts beside this file, which must succeed.
pub(crate) fn python(script: &str, arguments: &[&str]) {
    let folder = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs");
    // This is Debian's Python, which has Debian's `jsonschema` package.
    let output = Command::new("/usr/bin/python3")
        .env("PYTHONPATH", folder)
        .arg("-B")
        .arg(format!("{folder}/{script}"))
        .args(arguments)
        .output()
        .unwrap();
    print!("{}", text(&output.stdout));
    assert!(output.status.success(), "{}", text(&output.stderr));
}
