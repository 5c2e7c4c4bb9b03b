//! Tests of container engines that differ from the one the other tests use, or that fail. A script stands in for them.

use std::os::unix::net::UnixStream;
use std::process::{Child, Command, Stdio};

use serde_json::{Value, json};

use crate::openfaas::Admin;
use crate::running::*;

struct StandIn(Child);

impl Drop for StandIn {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// The stand-in behaves according to which of the files `podman`, `running` and `stuck` exist.
fn start(files: &[&str], keys: &str) -> (Site, StandIn, Running) {
    let site = Site::new(SQLITE, "");
    let host = format!("unix://{}", site.path("engine.sock").display());
    site.configure(&format!("[docker]\nhost = '{host}'\n[functions.f]\ncontainer = 'app'\n{keys}"));
    files.iter().for_each(|name| std::fs::write(site.path(name), "").unwrap());
    let mut script = Command::new("python3");
    script.args(["-c", include_str!("engine_stand_in.py")]).current_dir(site.path("")).stderr(Stdio::null());
    let engine = StandIn(script.spawn().unwrap());
    eventually("the engine", || UnixStream::connect(site.path("engine.sock")).is_ok());
    let gateway = site.start("gateway");
    (site, engine, gateway)
}

#[test]
fn a_rootless_engines_container_is_reached_by_its_published_port() {
    let (_site, _engine, gateway) = start(&[], "");
    assert_eq!(gateway.get("/function/f"), (200, "mine".into()));
}

#[test]
fn podmans_own_states_break_neither_the_list_nor_a_start() {
    let (_site, _engine, gateway) = start(&["podman", "running"], "idle = '1s'");
    eventually("the container adopted and stopped", || {
        assert!(!gateway.log().contains("cannot list"));
        gateway.log().contains("f#1 has stopped")
    });
    assert_eq!(gateway.get("/function/f").0, 200);
}

#[test]
fn a_stop_that_fails_is_not_reported_as_done_and_is_tried_again() {
    let (site, _engine, gateway) = start(&["running", "stuck"], "idle = '1s'");
    eventually("a second attempt", || {
        assert!(!gateway.log().contains("has stopped"));
        site.read("requests").matches("/stop").count() > 1
    });
    assert!(gateway.log().contains("it does not stop"));
    std::fs::remove_file(site.path("stuck")).unwrap();
    gateway.wait_for_log("has stopped");
    assert!(site.read("requests").contains("/containers/c0ffee/stop"), "its name may be another's by now");
}

#[test]
fn a_deployment_pulls_its_image_again_unless_it_was_built_on_this_engine() {
    let (site, _engine, gateway) = start(&[], "");
    let admin = Admin::of(&site, &gateway);
    let pulls = |name: &str| {
        site.read("requests").lines().filter(|line| line.contains("/images/create") && line.contains(name)).count()
    };
    for name in ["built", "pulled"] {
        let deployment: Value = json!({"service": name, "image": format!("team/{name}:1")});
        assert_eq!(admin.status("POST", "functions", deployment), 202);
        eventually("a look at the image", || site.read("requests").contains(&format!("/images/team/{name}")));
    }
    eventually("a pull", || pulls("pulled") > 0);
    assert_eq!(pulls("built"), 0);
}
