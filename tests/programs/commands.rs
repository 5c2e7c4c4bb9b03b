//! Tests of the commands that set up and manage a gateway, and of settings from the environment.

use std::process::Command;

use serde_json::{Value, json};

use crate::docker_engine::{TestImage, docker, inside};
use crate::running::*;

fn fails_with(site: &Site, arguments: &str, cause: &str) {
    let output = site.run(arguments);
    assert!(!output.status.success() && text(&output.stderr).contains(cause), "{arguments}: {output:?}");
}

#[test]
fn init_writes_a_working_config_and_overwrites_no_file() {
    let site = Site::new(SQLITE, "");
    fails_with(&site, "init", "preheat.toml already exists");
    assert!(!site.path("hello.py").exists());
    std::fs::remove_file(site.path("preheat.toml")).unwrap();
    fails_with(&site, "check", "`preheat init` writes one");

    assert_eq!(site.json("init")["written"], json!(["preheat.toml", "hello.py"]));
    for arguments in ["--image app:1 --config image.toml", "--prometheus http://127.0.0.1:1 --config sidecar.toml"] {
        site.json(&format!("init {arguments}"));
        assert_eq!(site.json(&format!("check {}", arguments.splitn(3, ' ').last().unwrap()))["ok"], true);
    }
    let mut program = Command::new(PREHEAT);
    program.env("PREHEAT_LISTEN", "127.0.0.1:0");
    let gateway = site.start_with(program, "gateway");
    assert_eq!(site.json(&format!("invoke hello --gateway {}", gateway.url))["status"], 200);

    site.configure("[docker]\ndiscover = true");
    assert!(text(&site.run("check").stdout).contains("valid (the functions that containers' labels define)"));
    site.configure("[functions.f]\nschedule = ['Mon 06:00-06:00 UTC min=1']");
    fails_with(&site, "check", "line 8: `functions.f.schedule`: the window 06:00-06:00 is empty");
    assert_eq!(text(&site.run("check --json").stdout).parse::<Value>().unwrap()["ok"], false);
}

#[test]
fn the_environment_overrides_the_file_and_stays_out_of_functions_and_logs_can_be_json() {
    let site = Site::new(SQLITE, "[functions.f]\ncommand = ['sh', '-c', 'env; exec python3 function.py']\nmax = 9");
    let with = |variables: &[(&str, &str)]| {
        let mut program = Command::new(PREHEAT);
        program
            .envs(variables.iter().map(|(name, value)| (format!("PREHEAT_{name}"), value)))
            .current_dir(site.path(""));
        program
    };
    for (variable, value, cause) in [
        ("SCALER__MODE", "dark", "the variable PREHEAT_SCALER__MODE: expected off, shadow or on"),
        ("SCALER__MODES", "on", "the variable PREHEAT_SCALER__MODES: unknown key"),
        ("FUNCTIONS__F__MIN", "10", "the variable PREHEAT_FUNCTIONS__F__MIN: expected at most `max`, which is 9"),
        ("SCALER_MODE", "shadow", "expected PREHEAT_SCALER__MODE"),
        ("LISTEN", "8080", "the variable PREHEAT_LISTEN: "),
    ] {
        let output = with(&[(variable, value)]).arg("check").output().unwrap();
        assert!(text(&output.stderr).contains(cause), "{output:?}");
    }

    let variables =
        [("LOG_FORMAT", "json"), ("FUNCTIONS__F__MIN", "1"), ("DEFAULTS__ENV__Level", "7"), ("GATEWAY_PORT", "x")];
    let mut program = with(&variables);
    program.arg("up");
    let up = site.spawn(program);
    ["f#1 | Level=7", "device: "].iter().for_each(|line| up.wait_for_log(line));
    assert!(!up.log().contains("| PREHEAT_"));
    for line in up.log().lines() {
        let line: Value = line.parse().unwrap();
        assert!(["timestamp", "level", "message"].iter().all(|key| line[key].is_string()), "{line}");
    }
}

fn diagnosis(site: &Site) -> Vec<String> {
    let state = |one: &Value| format!("{} {}", one["part"], one["state"]).replace('"', "");
    site.json("doctor")["findings"].as_array().unwrap().iter().map(state).collect()
}

#[test]
fn doctor_fails_only_for_what_the_config_needs() {
    let site = Site::new(SQLITE, "[functions.f]\n[docker]\nhost = 'unix:///no/such.sock'");
    let found = diagnosis(&site);
    for expected in ["config ok", "libtorch ok", "database ok", "Docker absent", "cluster absent"] {
        assert!(found.contains(&expected.into()), "{found:?}");
    }
    assert!(!site.path("preheat.db").exists());

    let output = Command::new(site.lone_program()).arg("doctor").current_dir(site.path("")).output().unwrap();
    assert!(
        output.status.success() && text(&output.stdout).contains("absent  libtorch    forecasting needs preheat-ml")
    );
    site.configure(
        "[functions.f]\nimage = 'app:1'\n[functions.g]\ncommand = ['pyhton3']\n[docker]\nhost = 'unix:///no/such.sock'",
    );
    std::fs::write(site.path("preheat.db"), "this is no database, though it is long enough to have a header").unwrap();
    fails_with(&site, "doctor", "checks failed: database, Docker, function");
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn doctor_names_an_image_that_must_be_pulled_and_fails_for_a_container_that_does_not_exist() {
    let image = TestImage::build("");
    let name = &image.name;
    let functions = format!("[functions.f]\nimage = '{name}'\n[functions.g]\nimage = '{name}:2'\n[functions.h]");
    let site = Site::new(SQLITE, &format!("{functions}\ncontainer = '{name}'"));
    fails_with(&site, "doctor", "checks failed: container");
    docker(&format!("create --name {name} {name}"));
    assert_eq!(diagnosis(&site)[4..], ["Docker ok", "image absent", "parking ok", "cluster absent"]);
    assert!(text(&site.run("doctor").stdout).contains(&format!("g runs {name}:2, which has not been pulled yet")));
}

#[test]
fn invoke_and_logs_reach_a_running_gateway() {
    let site = Site::new(SQLITE, "[functions.f]\nenv.KEY = 'blue'");
    let gateway = site.start("gateway");
    let at = format!("--gateway {}", gateway.url);
    assert_eq!(text(&site.run(&format!("invoke f /a?b=c --data @function.py {at}")).stdout), site.read("function.py"));
    assert!(site.read("calls").starts_with("began /a?b=c "));
    eventually("the line", || text(&site.run(&format!("logs f {at}")).stdout).ends_with(" f-1 | my key is blue\n"));
    assert_eq!(site.json(&format!("logs f --tail 1 {at}"))["text"], "my key is blue");
    for (arguments, cause) in [
        ("invoke g", "404"),
        ("invoke f/../g", "expected a name"),
        ("logs g", "there is no function"),
        ("remove f", "config file"),
        ("logs f --password-file function.py", "the admin's password"),
        ("deploy g --image app:1 --set mode=dark", "expected off, shadow or on"),
    ] {
        fails_with(&site, &format!("{arguments} {at}"), cause);
    }
    fails_with(&site, "invoke f", "pass --gateway");
}

#[test]
#[ignore = "needs Docker: make test-all"]
fn deploy_makes_and_updates_a_function_and_remove_takes_it_away() {
    let (image, site) = (TestImage::build(""), Site::new(SQLITE, ""));
    let gateway = site.start("gateway");
    let at = format!("--gateway {}", gateway.url);
    for (colour, is_new) in [("red", true), ("blue", false)] {
        let deployed =
            site.json(&format!("deploy g --image {} --env COLOUR={colour} --set priority=-2 {at}", image.name));
        assert_eq!(deployed["created"], is_new);
        eventually(colour, || inside(&gateway, "g", "echo $COLOUR") == colour);
    }
    site.json(&format!("remove g {at}"));
    fails_with(&site, &format!("invoke g {at}"), "404");
    eventually("its containers gone", || image.containers().is_empty());
}

#[test]
fn bash_completes_the_commands() {
    let script = r#"source <("$0" completions bash); COMP_WORDS=(preheat do); COMP_CWORD=1; _preheat preheat do preheat; echo "${COMPREPLY[*]}""#;
    assert_eq!(text(&Command::new("bash").args(["-c", script, PREHEAT]).output().unwrap().stdout), "doctor\n");
}
