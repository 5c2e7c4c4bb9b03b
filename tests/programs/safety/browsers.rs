//! Tests of what browsers need from the gateway.

use super::caller::ask;
use super::plain_app;
use crate::running::*;

const NAVIGATION: &str = "Accept: text/html,application/xhtml+xml;q=0.9,*/*;q=0.8\r\n";

#[test]
fn a_browser_is_sent_to_the_path_with_a_slash_and_other_callers_are_not() {
    let (_site, gateway) = plain_app("");
    let reply = ask(&gateway, "GET", "/function/f?a=1&b=%2F", NAVIGATION, "");
    assert_eq!((reply.status, reply.header("location")), (307, Some("/function/f/?a=1&b=%2F")));
    let from_a_stranger = format!("{NAVIGATION}X-Forwarded-Prefix: //elsewhere.example\r\n");
    assert_eq!(ask(&gateway, "GET", "/function/f", &from_a_stranger, "").header("location"), Some("/function/f/"));
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 0.0);

    for (method, path, headers) in [
        ("GET", "/function/f", "Accept: */*\r\n"),
        ("POST", "/function/f", NAVIGATION),
        ("GET", "/function/f/", NAVIGATION),
    ] {
        assert!(ask(&gateway, method, path, headers, "").is(200, "/"), "{method} {path} {headers}");
    }
}

#[test]
fn a_preflight_needs_no_token_and_wakes_nothing() {
    // The token is "test".
    let (_site, gateway) =
        plain_app("token_sha256 = '9f86d081884c7d659a2feaa0c55ad015a3bf4f1b2b0b822cd15d6c15b0f00a08'");
    let origin = "Origin: https://page.example\r\n";
    let asking =
        format!("{origin}Access-Control-Request-Method: PUT\r\nAccess-Control-Request-Headers: authorization\r\n");
    let reply = ask(&gateway, "OPTIONS", "/function/f/echo", &asking, "");
    let allowed = ["origin", "methods", "headers", "credentials"]
        .map(|what| reply.header(&format!("access-control-allow-{what}")));
    assert_eq!(
        (reply.status, allowed),
        (204, [Some("https://page.example"), Some("PUT"), Some("authorization"), None])
    );

    for method in ["POST", "OPTIONS"] {
        assert_eq!(ask(&gateway, method, "/function/f/echo", origin, "").status, 401);
    }
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 0.0);
    assert_eq!(ask(&gateway, "POST", "/function/f/echo", "Authorization: Bearer test\r\n", "").status, 200);
}

/// Each visit gets an image of its own, which only the process that made it can serve.
const STREAMLIT_APP: &str = "import numpy, streamlit\nstreamlit.image(numpy.random.rand(64, 64))";

#[test]
#[ignore = "needs Streamlit and Chromium"]
fn streamlit_serves_three_tabs_from_one_process_at_its_host_and_under_its_prefix() {
    let flags = "'--server.port', '$PORT', '--server.address', '127.0.0.1', '--server.headless', 'true'";
    let command = format!("command = ['streamlit', 'run', 'app.py', {flags}, '--browser.gatherUsageStats', 'false']");
    let site = Site::new(SQLITE, &format!("[functions.f]\n{command}\nhosts = ['app.localhost']"));
    std::fs::write(site.path("app.py"), STREAMLIT_APP).unwrap();
    let gateway = site.start("gateway");
    python("streamlit_tabs.py", &[&gateway.url.replace("127.0.0.1", "app.localhost")]);
    python("streamlit_tabs.py", &[&format!("{}/function/f", gateway.url)]);
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 1.0);
}
