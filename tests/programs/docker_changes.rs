//! Tests that the gateway ends up agreeing with a real Docker engine after someone else changes a container.

use crate::docker_engine::*;
use crate::running::*;

/// Starts a gateway whose function `f` is a stopped container that the user made. The container has the image's name.
fn with_a_container(keys: &str) -> (TestImage, Site, Running) {
    let image = TestImage::build("");
    docker(&format!("create --name {0} {0}", image.name));
    let site = Site::new(SQLITE, &format!("[functions.f]\ncontainer = '{}'\n{keys}", image.name));
    let gateway = site.start("gateway");
    (image, site, gateway)
}

fn state(image: &TestImage) -> String {
    docker(&format!("inspect --format {{{{.State.Status}}}} --type container {}", image.name))
}

fn ready(gateway: &Running) -> f64 {
    gateway.metric(r#"preheat_instances{function="f",state="ready"}"#)
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_container_that_someone_else_starts_is_counted_and_stopped_when_unused() {
    let (image, _site, gateway) = with_a_container("idle = '3s'");
    for _ in 0..2 {
        docker(&format!("start {}", image.name));
        eventually("the container counted", || ready(&gateway) == 1.0);
        eventually("the container stopped", || state(&image) == "exited" && ready(&gateway) == 0.0);
    }
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 0.0);
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_container_that_someone_else_stops_restarts_pauses_or_replaces_serves_the_next_call() {
    let (image, _site, gateway) = with_a_container("response_timeout = '10s'");
    let name = &image.name;
    let replacing = format!("rm --force {name};run --detach --name {name} {name}");
    for (number, change) in
        [format!("stop {name}"), format!("restart {name}"), format!("pause {name}"), replacing].iter().enumerate()
    {
        assert_eq!(inside(&gateway, "f", "echo before"), "before");
        change.split(';').for_each(|command| drop(docker(command)));
        let noticed = |words: &str| gateway.log().matches(words).count();
        eventually(change, || noticed("ended by itself") + noticed("stopped by someone else") > number);
        assert_eq!(inside(&gateway, "f", "echo after"), "after");
        assert_eq!((state(&image), ready(&gateway)), ("running".into(), 1.0));
    }
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn an_instance_that_someone_else_pauses_or_disconnects_is_replaced() {
    let image = TestImage::build("");
    let site = Site::new(SQLITE, &format!("[functions.f]\nimage = '{}'\nmin = 1\nmax = 1", image.name));
    let gateway = site.start("gateway");
    for change in ["pause", "network disconnect bridge"] {
        let before = inside(&gateway, "f", "hostname");
        docker(&format!("{change} {before}"));
        eventually(change, || !image.containers().contains(&before));
        assert_ne!(inside(&gateway, "f", "hostname"), before);
    }
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_rollback_starts_the_image_that_worked_even_if_its_tag_has_moved() {
    let (good, bad) = (TestImage::build(""), TestImage::build("ENTRYPOINT [\"false\"]"));
    let function = |version: u32| format!("[functions.f]\nimage = '{}'\nmax = 1\nversion = '{version}'", good.name);
    let site = Site::new(SQLITE, &function(1));
    let gateway = site.start("gateway");
    let before = inside(&gateway, "f", "hostname");
    docker(&format!("tag {} {}", bad.name, good.name));
    site.configure(&function(2));
    gateway.reload();
    eventually("the old container gone", || !good.containers().contains(&before));
    assert_eq!(inside(&gateway, "f", "echo up"), "up");
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn a_container_gets_the_time_that_it_needs_to_save_its_state() {
    let slow = r#"ENTRYPOINT ["sh", "-c", "trap 'sleep 12; exit 0' TERM; httpd -f -p 8080 -h /www & wait"]"#;
    let image = TestImage::build(slow);
    docker(&format!("create --name {0} {0}", image.name));
    let site = Site::new(SQLITE, &format!("[functions.f]\ncontainer = '{}'\nidle = '1s'", image.name));
    let gateway = site.start("gateway");
    inside(&gateway, "f", "true");
    gateway.wait_for_log("f#1 has stopped");
    assert_eq!(docker(&format!("inspect --format {{{{.State.ExitCode}}}} --type container {}", image.name)), "0");
}
