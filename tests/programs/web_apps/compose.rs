//! Stacks that the real Docker Compose has made, with real Django and Postgres.

use std::path::{Path, PathBuf};

use rustix::process::Signal;

use super::*;
use crate::docker_engine::*;

/// A Compose project, which is removed afterwards. Its services all use one image of busybox.
struct Project {
    image: TestImage,
    file: PathBuf,
}

impl Project {
    fn new(site: &Site) -> Self {
        Self { image: TestImage::build("EXPOSE 8080"), file: site.path("compose.yaml") }
    }

    fn write(&self, services: &str) {
        let text = format!("name: {0}\nservices:\n{1}", self.image.name, services.replace("IMAGE", &self.image.name));
        std::fs::write(&self.file, text).unwrap();
    }

    fn compose(&self, arguments: &str) -> bool {
        let mut compose = Command::new(format!("{}/docker-compose", web_tools()));
        let output = compose.arg("--file").arg(&self.file).args(arguments.split(' ')).output().unwrap();
        print!("{}", text(&output.stderr));
        output.status.success()
    }

    fn running(&self) -> String {
        let format = "{{.Label\t\"com.docker.compose.service\"}}";
        let listed = docker(&format!("ps --filter label={} --format {format}", self.image.name));
        let mut services = Vec::from_iter(listed.lines());
        services.sort_unstable();
        services.join(" ")
    }
}

impl Drop for Project {
    fn drop(&mut self) {
        self.compose("down --timeout 0 --volumes");
    }
}

/// A gateway that discovers containers would take those of the other such test.
static ONE_AT_A_TIME: std::sync::Mutex<()> = std::sync::Mutex::new(());

/// No image can be pulled, so the containers run this machine's Python and Postgres.
fn django_and_postgres(site: &Site, web_labels: &str, db_labels: &str) -> String {
    let output = |program: &str, arguments: &[&str]| {
        text(&Command::new(program).args(arguments).output().unwrap().stdout).trim().to_owned()
    };
    let gunicorn = PathBuf::from(output("sh", &["-c", "command -v gunicorn"]));
    let venv = gunicorn.ancestors().nth(2).expect("this test needs the servers in .ci/app-servers.txt").display();
    let python = output(&format!("{venv}/bin/python"), &["-c", "import sys; print(sys.base_prefix)"]);
    let postgres = output("sh", &["-c", "ls -d /usr/lib/postgresql/*/bin | tail -1"]);
    let mut mounts =
        vec!["/usr".into(), "/lib".into(), "/lib64".into(), "/etc/passwd".into(), venv.to_string(), python];
    mounts.retain(|path| Path::new(path).exists());
    let mounts = std::collections::BTreeSet::from_iter(mounts.iter().map(|path| format!("'{path}:{path}:ro'")));
    let mounts = Vec::from_iter(mounts).join(", ");
    std::fs::write(site.path("shop.py"), include_str!("django_app.py")).unwrap();
    format!(
        r#"
  web:
    image: IMAGE
    entrypoint: [{venv}/bin/python, -m, gunicorn, --bind, "0.0.0.0:8080", --threads, "4", --preload, --chdir, /app, shop]
    volumes: [{mounts}, "./shop.py:/app/shop.py:ro"]
    depends_on: {{ db: {{ condition: service_healthy }} }}
{web_labels}
  db:
    image: IMAGE
    user: "65534"
    environment: {{ PGDATA: /tmp/data, PATH: "{postgres}:/bin" }}
    entrypoint: [sh, -c, "test -d /tmp/data || (initdb -U shop --no-sync && echo host all all all trust >> /tmp/data/pg_hba.conf); exec postgres -h '*' -k /tmp"]
    stop_signal: SIGINT
    volumes: [{mounts}]
    healthcheck: {{ test: [CMD, pg_isready, -h, 127.0.0.1], interval: 1s, retries: 120 }}
{db_labels}
"#
    )
}

/// Returns the labels that the tutorial gives a service.
fn labels_in_tutorial(service: &str) -> String {
    let tutorial = std::fs::read_to_string(format!("{ROOT}/docs/tutorial-compose.md")).unwrap();
    let lines =
        tutorial.lines().skip_while(|line| *line != format!("  {service}:")).skip_while(|line| *line != "    labels:");
    Vec::from_iter(lines.take_while(|line| line.starts_with("    "))).join("\n")
}

#[test]
#[ignore = "needs Docker, Compose, Django, Postgres and Chromium: make test-all"]
fn by_the_tutorial_a_compose_stack_of_django_and_postgres_sleeps_and_wakes_in_chromium() {
    let _alone = ONE_AT_A_TIME.lock();
    let site = Site::with_defaults("");
    let project = Project::new(&site);
    project.write(&django_and_postgres(&site, "", ""));
    assert!(project.compose("up --detach"));

    std::fs::remove_file(site.path("preheat.toml")).unwrap();
    assert!(site.run("init --template compose").status.success());
    let mut program = Command::new(PREHEAT);
    program.env("PREHEAT_LISTEN", "127.0.0.1:0");
    let mut gateway = site.start_with(program, "up");
    project.write(&django_and_postgres(&site, &labels_in_tutorial("web"), &labels_in_tutorial("db")));
    assert!(project.compose("up --detach"));

    let monitor =
        || gateway.send("GET", "/", &[("host", "shop.localhost"), ("user-agent", "Uptime-Kuma/1.23")], "").unwrap();
    let sleeps_while_polled = || {
        eventually("both asleep", || monitor().0 == 200 && project.running().is_empty());
        assert_eq!(monitor(), (200, "asleep\n".into()));
    };
    eventually("the running app", || monitor() == (200, "the shop".into()));
    sleeps_while_polled();
    let dashboard = site.json("dashboard")["url"].as_str().unwrap().to_owned();
    python("web_apps/shop_visitor.py", &[&gateway.url, &dashboard, &format!("{}-db", project.image.name)]);
    sleeps_while_polled();
    assert!(gateway.end(Signal::TERM));
    let postgres_log = Command::new("docker").args(["logs", &format!("{}-db-1", project.image.name)]).output().unwrap();
    assert!(!text(&postgres_log.stderr).contains("startup packet"), "Postgres was sent HTTP");
}

#[test]
#[ignore = "needs Docker and Compose: make test-all"]
fn a_dependency_is_stopped_only_if_it_is_ours_and_no_running_container_names_it() {
    let _alone = ONE_AT_A_TIME.lock();
    let site = Site::new(SQLITE, "[docker]\ndiscover = true");
    let project = Project::new(&site);
    let services = |labels: &str| {
        project.write(&format!(
            "  web: {{ image: IMAGE, labels: {{ com.preheat.function: web, {labels} }},\n    \
             depends_on: {{ cache: {{ condition: service_started }}, migrate: {{ condition: service_completed_successfully }} }} }}\n  \
             migrate: {{ image: IMAGE, entrypoint: ['true'], depends_on: [db] }}\n  \
             worker: {{ image: IMAGE, depends_on: [db] }}\n  \
             db: {{ image: IMAGE, environment: {{ LISTEN_AFTER: 1 }} }}\n  \
             cache: {{ image: IMAGE }}\n"
        ));
    };
    services("com.preheat.idle: 1h");
    assert!(project.compose("up --detach cache") && project.compose("create"));
    let mut gateway = site.start("gateway");
    let name = |service: &str| format!("{}-{service}", project.image.name);
    assert_eq!(inside(&gateway, "web", "wget -qO- 'db:8080/cgi-bin/run?echo%20up'"), "up");
    assert_eq!(project.running(), "cache db web");
    assert_eq!(gateway.get(&format!("/function/{}/cgi-bin/run?true", name("db"))).0, 404);

    docker(&format!("start {}-1", name("worker")));
    assert_outcome(tell(&site, &gateway, "sleep web"), true, "asleep");
    let kept_by = |service: &str| site.json(&format!("explain {}", name(service)))["now"]["kept_awake_by"].to_string();
    eventually("the worker as the reason", || kept_by("db").contains("worker-1 depends on it"));
    assert!(kept_by("cache").contains("Preheat did not start"));
    std::thread::sleep(std::time::Duration::from_secs(8));
    assert_eq!(project.running(), "cache db worker");
    docker(&format!("stop {}-1", name("worker")));
    eventually("the database stopped", || project.running() == "cache");

    services("com.preheat.idel: 1h");
    assert!(project.compose("create web"));
    gateway.wait_for_log("web-1 keeps its previous settings: the label com.preheat.idel");
    eventually("the label in the status", || site.json("status")["notes"].to_string().contains("com.preheat.idel"));
    assert_eq!(inside(&gateway, "web", "echo again"), "again");
    assert!(project.compose("rm --stop --force web"));
    eventually("the function gone", || gateway.get("/function/web/").0 == 404);
    assert!(gateway.end(Signal::TERM));
    assert_eq!(project.running(), "cache");
}

#[test]
#[ignore = "needs Docker and Compose: make test-all"]
fn what_the_owner_stops_stays_stopped_but_a_dependency_that_crashes_is_started_again() {
    let _alone = ONE_AT_A_TIME.lock();
    let site = Site::new(SQLITE, "[docker]\ndiscover = true");
    let project = Project::new(&site);
    project.write(
        "  web: { image: IMAGE, labels: { com.preheat.function: web, com.preheat.idle: 1h }, depends_on: [db] }\n  \
         db: { image: IMAGE, labels: { com.preheat.function: db, com.preheat.idle: 1s } }\n",
    );
    assert!(project.compose("create"));
    let mut gateway = site.start("gateway");
    let stays = |services: &str| {
        std::thread::sleep(std::time::Duration::from_secs(4));
        assert_eq!(project.running(), services);
    };
    assert_outcome(tell(&site, &gateway, "wake web"), true, "awake");
    assert_outcome(tell(&site, &gateway, "rollback web"), false, "so it has no versions");

    let pid = docker(&format!("inspect --format {{{{.State.Pid}}}} {}-db-1", project.image.name));
    assert!(Command::new("kill").args(["-KILL", pid.trim()]).status().unwrap().success());
    gateway.wait_for_log("db#2 is ready");

    assert!(project.compose("stop --timeout 1 db"));
    assert_eq!(inside(&gateway, "web", "echo served"), "served");
    stays("web");
    assert_outcome(tell(&site, &gateway, "restart web"), true, "restarted");
    assert_eq!(project.running(), "db web");

    assert!(project.compose("stop --timeout 1"));
    stays("");
    assert_eq!(inside(&gateway, "web", "wget -qO- 'db:8080/cgi-bin/run?echo%20up'"), "up");
    assert!(gateway.end(Signal::TERM));
}
