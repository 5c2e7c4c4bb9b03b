//! Tests of what the default settings guarantee when callers, apps and new versions misbehave.
//!
//! These tests speak to the program over sockets, so they do not depend on how it frames HTTP.

mod bad_versions;
mod browsers;
mod caller;
mod http;
mod isolation;
mod leaks;
mod soak;

use crate::running::*;

/// The commands of the three apps, which all serve the same paths.
const PLAIN: &str = "command = ['python3', 'plain_app.py']";
const UVICORN: &str = "command = ['uvicorn', 'fastapi_app:app', '--port', '$PORT', '--log-level', 'critical']";
const GUNICORN: &str = "command = ['gunicorn', 'wsgi_app:app', '--threads', '4', '--bind', '127.0.0.1:$PORT']";

fn site_with_apps(functions: &str) -> Site {
    let site = Site::new(SQLITE, functions);
    for (name, source) in [
        ("plain_app.py", include_str!("plain_app.py")),
        ("fastapi_app.py", include_str!("fastapi_app.py")),
        ("wsgi_app.py", include_str!("wsgi_app.py")),
    ] {
        std::fs::write(site.path(name), source).unwrap();
    }
    site
}

/// Starts a gateway with one function `f`, which runs the plain app and has these extra config keys.
fn plain_app(keys: &str) -> (Site, Running) {
    let site = site_with_apps(&format!("[functions.f]\n{PLAIN}\n{keys}"));
    let gateway = site.start("gateway");
    (site, gateway)
}
