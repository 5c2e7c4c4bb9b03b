//! Tests of the Docker backend, on a real engine.

use std::process::{Child, Command, Stdio};

use rustix::process::Signal;

use crate::docker_engine::*;
use crate::running::*;

fn ready(gateway: &Running) -> f64 {
    gateway.metric(r#"preheat_instances{function="f",state="ready"}"#)
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_container_gets_what_the_config_gives_it_and_is_removed_when_unused() {
    let image = TestImage::build("EXPOSE 9000\nUSER 1000");
    let name = &image.name;
    docker(&format!("network create {name}"));
    let function = format!(
        "[functions.plain]\nimage = '{name}'\nidle = '1s'\ncpus = 1000\n[functions.f]\nimage = '{name}'\nargs = ['--fast']\nenv.MODE = 'a b'\n\
         secrets.db-key = 'key'\nsecret_env.KEY = 'key'\nmemory_mb = 64\ncpus = 0.5\nshm_mb = 96\nread_only = true\n\
         volumes = ['./function.py:/model:ro']\nnetworks = ['{name}', 'bridge']\n"
    );
    let site = Site::new(SQLITE, &function);
    std::fs::write(site.path("key"), "hunter2\n").unwrap();
    let mut gateway = site.start("gateway");
    let facts =
        "echo $PORT $MODE $KEY; cat /var/openfaas/secrets/db-key; head -c 3 /model; echo; ls /sys/class/net | wc -l";
    assert_eq!(inside(&gateway, "f", facts), "9000 a b hunter2\nhunter2\n\"\"\"\n3");
    let limits =
        "{{.HostConfig.Memory}},{{.HostConfig.NanoCpus}},{{.HostConfig.ShmSize}},{{.HostConfig.ReadonlyRootfs}}";
    assert_eq!(
        docker(&format!("inspect --format {limits} {}", image.containers()[0])),
        "67108864,500000000,100663296,true"
    );
    gateway.wait_for_log("f#1 | serving --fast [secret]");

    assert!(!inside(&gateway, "plain", "env; cat /var/openfaas/secrets/*").contains("hunter2"));
    eventually("the unused container removed", || image.containers().len() == 1);
    assert!(gateway.end(Signal::TERM) && image.containers().is_empty() && !gateway.log().contains("hunter2"));
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn readiness_follows_the_health_check_and_an_unhealthy_container_is_replaced() {
    let image = TestImage::build("ENV HEALTHY_AFTER=2\nHEALTHCHECK --interval=3s --retries=1 CMD test -e /tmp/healthy");
    let site = Site::new(SQLITE, &format!("[functions.f]\nimage = '{}'\nmax = 1", image.name));
    let gateway = site.start("gateway");
    let first = inside(&gateway, "f", "test -e /tmp/healthy && hostname");
    assert_eq!(image.containers(), std::slice::from_ref(&first));
    assert_eq!(inside(&gateway, "f", "rm /tmp/healthy && hostname"), first);
    gateway.wait_for_log("f#1 ended by itself: Docker found it unhealthy");
    assert_ne!(inside(&gateway, "f", "hostname"), first);
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_published_port_is_not_taken_for_readiness() {
    let image = TestImage::build("ENV LISTEN_AFTER=2");
    let site = Site::new(SQLITE, &format!("[docker]\npublish_ports = true\n[functions.f]\nimage = '{}'", image.name));
    let gateway = site.start("gateway");
    assert_eq!(inside(&gateway, "f", "echo up"), "up");
    gateway.wait_for_log("f#1 is ready on 127.0.0.1:");
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_container_that_cannot_start_says_why() {
    let image = TestImage::build("");
    let cases = [
        ("entrypoint = ['sh', '-c', 'exit 7']", "exit code 7"),
        ("entrypoint = ['nothing']", "executable file not found"),
        ("networks = ['no-such-network']", "no-such-network not found"),
        ("memory_mb = 8\nentrypoint = ['dd', 'if=/dev/zero', 'of=/dev/null', 'bs=64M']", "out of memory"),
        // Sometimes Docker reports only this exit code for a container that ran out of memory.
        ("entrypoint = ['sh', '-c', 'exit 137']", "killed (exit code 137), perhaps because it ran out of memory"),
        // This fails on an engine with GPUs too, since none has this name.
        ("gpus = ['GPU-none']", "gpu"),
    ];
    let functions =
        cases.iter().enumerate().map(|(at, case)| format!("[functions.f{at}]\nimage = '{}'\n{}\n", image.name, case.0));
    let site = Site::new(SQLITE, &functions.collect::<String>());
    let gateway = site.start("gateway");
    for (at, (_, cause)) in cases.iter().enumerate() {
        let (status, body) = gateway.get(&format!("/function/f{at}"));
        assert!(status == 503 && body.to_lowercase().contains(cause), "{body}");
    }
    eventually("no container left", || image.containers().is_empty());
}

#[test]
fn without_docker_other_functions_are_served_and_the_cause_is_named() {
    let site = Site::new(SQLITE, "[docker]\nhost = 'unix://none.sock'\n[functions.f]\nimage = 'a'\n[functions.g]");
    let gateway = site.start("gateway");
    let (status, body) = gateway.get("/function/f");
    assert!(status == 503 && body.contains("cannot reach Docker"), "{body}");
    gateway.call("g");
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn containers_are_adopted_after_a_kill_with_no_dip_and_no_duplicate() {
    let image = TestImage::build("");
    let function = |name: &str, rest: &str| format!("[functions.{name}]\nimage = '{}'\n{rest}\n", image.name);
    let site = Site::new(SQLITE, &function("f", "min = 7"));
    let mut gateway = site.start("gateway");
    eventually("seven containers", || ready(&gateway) == 7.0);
    let seven = image.containers();
    site.configure(&(function("f", "min = 2") + &function("dropped", "min = 1")));
    gateway.reload();
    inside(&gateway, "dropped", "true");
    gateway.end(Signal::KILL);

    site.configure(&(function("f", "min = 2") + "[docker]\nkeep_on_exit = true"));
    let mut gateway = site.start("gateway");
    assert!(seven.contains(&inside(&gateway, "f", "hostname")));
    eventually("the seven, and no other", || ready(&gateway) == 7.0 && image.containers() == seven);
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 0.0);
    assert!(gateway.end(Signal::TERM) && image.containers() == seven);

    // Containers of an earlier version serve until they are replaced.
    site.configure(&function("f", "env.VERSION = '2'"));
    let gateway = site.start("gateway");
    eventually("seven new containers", || {
        assert!(gateway.metric(r#"gateway_service_count{function_name="f.openfaas-fn"}"#) >= 7.0);
        Some(image.containers()).is_some_and(|now| now.len() == 7 && !now.iter().any(|id| seven.contains(id)))
    });
    assert_eq!(inside(&gateway, "f", "echo $VERSION"), "2");
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_users_own_container_is_woken_stopped_and_adopted_but_never_removed() {
    let image = TestImage::build("ENV PORT=3000\nEXPOSE 3000");
    let name = &image.name;
    docker(&format!("create --name {name} {name}"));
    let is_running = || docker(&format!("inspect --format {{{{.State.Running}}}} {name}")) == "true";
    let site = Site::new(SQLITE, &format!("[functions.f]\ncontainer = '{name}'\nidle = '1s'"));
    let mut gateway = site.start("gateway");
    for visits in ["1", "2"] {
        assert_eq!(inside(&gateway, "f", "echo >> /visits; wc -l < /visits"), visits);
        eventually("the container stopped", || !is_running());
    }
    gateway.end(Signal::TERM);

    docker(&format!("start {name}"));
    let gateway = site.start("gateway");
    eventually("the container stopped", || !is_running());
    assert_eq!((gateway.metric(r#"preheat_starts_total{function="f"}"#), image.containers().len()), (0.0, 1));

    docker(&format!("run --detach --rm --name {name}-fleeting {name}"));
    site.configure(&format!("[functions.f]\ncontainer = '{name}-fleeting'"));
    gateway.reload();
    assert_eq!(inside(&gateway, "f", "wc -l < /visits"), "2", "it is rolled back to the first container");
    assert!(gateway.log().contains("was run with --rm") && image.containers().len() == 2);
}

struct Registry(Child);

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
#[ignore = "needs Docker and Debian's docker-registry: make test-all"]
fn an_image_is_pulled_ahead_of_need_with_the_registrys_credentials() {
    let image = TestImage::build("");
    let host = std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap();
    let remote = format!("{host}/team/app");
    let function = format!("[functions.f]\nimage = '{remote}'\n");
    let site = Site::new(SQLITE, &function);
    let settings = format!(
        "version: 0.1\nstorage: {{filesystem: {{rootdirectory: images}}}}\nhttp: {{addr: '{host}'}}\n\
         auth: {{htpasswd: {{realm: test, path: users}}}}"
    );
    // The password encodes differently in standard and URL-safe base64. The file `users` holds its bcrypt hash.
    for (name, content) in [
        ("users", "me:$2b$04$vLS/E6KAwWyJzRWgybMhYe.Pqk0VXQk3nkkujEdhJNz.PAT0crHeq"),
        ("registry.yml", &settings),
        ("password", "???~~~>>>\n"),
        ("config.json", &format!(r#"{{"auths": {{"{host}": {{"auth": "bWU6Pz8/fn5+Pj4+"}}}}}}"#)),
    ] {
        std::fs::write(site.path(name), content).unwrap();
    }
    let mut registry = Command::new("docker-registry");
    registry.args(["serve", "registry.yml"]).current_dir(site.path("")).stdout(Stdio::null()).stderr(Stdio::null());
    let _registry = Registry(registry.spawn().unwrap());
    eventually("the registry", || std::net::TcpStream::connect(host).is_ok());
    docker(&format!("tag {} {remote}", image.name));
    docker(&format!("--config {} push {remote}", site.path("").display()));
    docker(&format!("rmi {remote}"));

    let mut gateway = site.start("gateway");
    let (status, body) = gateway.get("/function/f");
    assert!(status == 503 && body.contains("cannot pull") && body.contains("credentials"), "{body}");
    gateway.wait_for_log(&format!("cannot pull {remote}"));
    gateway.end(Signal::TERM);
    site.configure(&format!("{function}[docker.registries.'{host}']\nusername = 'me'\npassword_file = 'password'"));
    let gateway = site.start("gateway");
    gateway.wait_for_log(&format!("pulled {remote}"));
    assert!(image.containers().is_empty());
    assert_eq!(inside(&gateway, "f", "echo up"), "up");
}
