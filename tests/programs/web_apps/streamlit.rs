//! A real Streamlit app whose tab is left open.

use super::*;

const APP: &str =
    "import streamlit\nstreamlit.write('Hello')\nif streamlit.checkbox('More'): streamlit.write('Here is more')";

#[test]
#[ignore = "needs Streamlit and Chromium: make test-all"]
fn a_streamlit_app_sleeps_with_a_tab_open_and_works_when_the_visitor_returns() {
    let flags = "'--server.port', '$PORT', '--server.address', '127.0.0.1', '--server.headless', 'true'";
    let command = format!("command = ['streamlit', 'run', 'app.py', {flags}, '--browser.gatherUsageStats', 'false']");
    let keys = "hosts = ['app.localhost']\nwaiting_page = true\nignore_heartbeats = true\nidle = '15s'";
    let site = Site::new(SQLITE, &format!("[functions.f]\n{command}\n{keys}"));
    std::fs::write(site.path("app.py"), APP).unwrap();
    let gateway = site.start("gateway");
    python("web_apps/streamlit_visitor.py", &[&gateway.url]);
    assert_eq!(gateway.metric(r#"preheat_starts_total{function="f"}"#), 2.0);
}
