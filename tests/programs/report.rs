//! `preheat replay --report`.

use std::process::Command;

use crate::replay::{replay, trace_in};
use crate::running::*;

const HOSTILE: &str = "</td><script>document.body.remove()</script><img src=x>";

fn page_in(site: &Site) -> String {
    let trace = trace_in(site);
    std::fs::write(&trace, std::fs::read_to_string(&trace).unwrap().replace("timer", HOSTILE)).unwrap();
    let output = replay(PREHEAT, &trace, &format!("--score-from 1h --report {}", site.path("page.html").display()));
    assert!(text(&output.stdout).contains("at once as cheap and as seldom late as hprl-cas"), "{output:?}");
    std::fs::read_to_string(site.path("page.html")).unwrap()
}

#[test]
fn the_config_on_the_page_starts_a_gateway() {
    let site = Site::new(SQLITE, "");
    let page = page_in(&site);
    let config = page.split_once("<pre").unwrap().1.split(['>', '<']).nth(1).unwrap().replace("&quot;", "\"");
    std::fs::write(site.path("preheat.toml"), format!("listen = '127.0.0.1:0'\n{config}")).unwrap();
    assert!(site.start("gateway").log().contains("for 2 function(s)"));
}

#[test]
#[ignore = "starts Chromium: make test-all"]
fn in_chromium_the_page_has_its_charts_shows_names_as_text_and_loads_nothing() {
    let site = Site::new(SQLITE, "");
    page_in(&site);
    let mut chromium = Command::new("chromium");
    chromium.args(["--headless", "--no-sandbox", "--disable-background-networking", "--dump-dom"]);
    chromium.arg(format!("--user-data-dir={}", site.path("profile").display())).arg(site.path("page.html"));
    let document = text(&chromium.output().unwrap().stdout);

    assert!(
        document.contains(&format!("<code>{}</code>", HOSTILE.replace('<', "&lt;").replace('>', "&gt;"))),
        "{document}"
    );
    let elements = |name: &str| document.matches(&format!("<{name}")).count();
    assert!(elements("circle") > 40 && elements("svg") >= 5 && !document.contains("NaN"));
    assert_eq!(["link", "iframe", "object"].map(elements), [0; 3]);
    assert!(!document.contains("url(") && !document.contains("href="));
}
