//! The recipes in deploy/proxies, with the real nginx, Caddy and Traefik in front of a gateway.

use std::net::TcpListener;
use std::process::Stdio;

use rustix::process::Signal;

use super::*;

/// The bcrypt hash of `sesame`.
const PASSWORD_HASH: &str = "$2a$14$aTDzBc7dGZjNCoMOcGDBw.0xNfZInYx.W4tbG4TdFA2iMlorBz7H6";

/// Writes a recipe for a test, on ports of its own and with a certificate in place of ACME.
fn write_recipe(site: &Site, name: &str, changes: &[(&str, &str)]) -> String {
    let mut recipe = std::fs::read_to_string(format!("{ROOT}/deploy/proxies/{name}")).unwrap();
    for (from, to) in changes {
        assert!(recipe.contains(from), "{name} has no {from:?}");
        recipe = recipe.replace(from, to);
    }
    std::fs::write(site.path(name), recipe).unwrap();
    site.path(name).display().to_string()
}

/// Checks a login, the waiting page, the caller's own address and scheme, a WebSocket and an event stream.
fn check(proxy: impl FnOnce(&Site, &str, &str) -> Command) {
    let keys = "hosts = ['app.example.com']\nwaiting_page = true\ncommand = ['python3', 'echo_app.py']";
    let site = Site::new(SQLITE, &format!("[functions.f]\n{keys}"));
    std::fs::write(
        site.path("preheat.toml"),
        format!("trusted_proxies = ['127.0.0.1']\n{}", site.read("preheat.toml")),
    )
    .unwrap();
    std::fs::write(site.path("echo_app.py"), include_str!("echo_app.py")).unwrap();
    let certificate = "req -x509 -newkey rsa:2048 -nodes -subj /CN=app -addext subjectAltName=DNS:app.example.com \
        -keyout privkey.pem -out fullchain.pem";
    assert!(
        Command::new("openssl")
            .args(certificate.split(' '))
            .current_dir(site.path(""))
            .output()
            .unwrap()
            .status
            .success()
    );
    let gateway = site.start("gateway");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port().to_string();
    let mut command = proxy(&site, gateway.address(), &port);
    command.current_dir(site.path("")).stdout(Stdio::null());
    let mut proxy = Running::spawn(command.env("XDG_DATA_HOME", site.path("")).env("XDG_CONFIG_HOME", site.path("")));
    python("web_apps/through_proxy.py", &[&port, site.path("fullchain.pem").to_str().unwrap()]);
    eventually("the caller's address", || site.json("explain f")["last_wake"]["caller"] == "127.0.0.2");
    proxy.end(Signal::TERM);
}

#[test]
#[ignore = "needs nginx: make test-all"]
fn behind_nginx() {
    check(|site, gateway, port| {
        let folder = site.path("").display().to_string();
        let changes = [
            ("127.0.0.1:8080", gateway),
            ("listen 443", &format!("listen 127.0.0.1:{port}")),
            ("/etc/letsencrypt/live/app.example.com/", &folder),
            ("/etc/nginx/", &folder),
        ];
        let recipe = write_recipe(site, "nginx.conf", &changes);
        std::fs::write(site.path("htpasswd"), "me:{PLAIN}sesame").unwrap();
        let main = format!(
            "daemon off; master_process off; pid {folder}pid; events {{}} http {{ access_log off; include {recipe}; }}"
        );
        std::fs::write(site.path("main.conf"), main).unwrap();
        let mut nginx = Command::new("/usr/sbin/nginx");
        nginx.args(["-e", "stderr", "-c", &format!("{folder}main.conf")]);
        nginx
    });
}

#[test]
#[ignore = "needs Caddy: make test-all"]
fn behind_caddy() {
    check(|site, gateway, port| {
        let head = format!(
            "{{\nadmin off\nauto_https off\n}}\napp.example.com:{port} {{\nbind 127.0.0.1\ntls fullchain.pem privkey.pem"
        );
        let changes = [("127.0.0.1:8080", gateway), ("app.example.com {", &head), ("PASSWORD_HASH", PASSWORD_HASH)];
        let mut caddy = Command::new("caddy");
        caddy.args(["run", "--config", &write_recipe(site, "Caddyfile", &changes)]);
        caddy
    });
}

#[test]
#[ignore = "needs Traefik, which scripts/web_tools.sh fetches: make test-all"]
fn behind_traefik() {
    check(|site, gateway, port| {
        let certificate = "tls: { certificates: [{ certFile: fullchain.pem, keyFile: privkey.pem }] }\nhttp:\n";
        let changes = [
            ("127.0.0.1:8080", gateway),
            ("{ certResolver: letsencrypt }", "{}"),
            ("http:\n", certificate),
            ("PASSWORD_HASH", PASSWORD_HASH),
        ];
        let mut traefik = Command::new(format!("{}/traefik", web_tools()));
        traefik.arg(format!("--providers.file.filename={}", write_recipe(site, "traefik-dynamic.yaml", &changes)));
        traefik.args([&format!("--entryPoints.websecure.address=127.0.0.1:{port}"), "--global.checkNewVersion=false"]);
        traefik
    });
}
