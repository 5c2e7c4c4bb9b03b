//! Helpers that run the placer's programs as processes, with certificates from one authority.

use std::path::PathBuf;
use std::process::{Child, Command};

use super::super::kubectl::*;
use crate::running::*;

pub(super) struct Authority(Site);

impl Authority {
    pub(super) fn new() -> Self {
        let authority = Self(Site::new(SQLITE, ""));
        authority.openssl("ca", "");
        authority
    }

    fn openssl(&self, name: &str, more: &str) {
        let request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 1";
        let command = format!("cd \"$0\" && {request} -subj /CN={name} -keyout {name}.key -out {name}.crt {more}");
        run("sh", &["-c", &command, self.0.path("").to_str().unwrap()], "");
    }

    /// Returns the paths of the role's certificate, its key, and the authority's certificate.
    pub(super) fn issue(&self, role: &str) -> [PathBuf; 3] {
        if !self.0.path(&format!("{role}.crt")).exists() {
            let extensions = format!("-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:{role}.preheat");
            self.openssl(role, &format!("-CA ca.crt -CAkey ca.key {extensions}"));
        }
        [format!("{role}.crt"), format!("{role}.key"), "ca.crt".into()].map(|name| self.0.path(&name))
    }

    /// Creates a site for the role. `keys` holds more keys of `[placer]`, and may be followed by other tables.
    pub(super) fn site(&self, role: &str, keys: &str) -> Site {
        let ([certificate, key, ca_file], site) = (self.issue(role), Site::new(SQLITE, ""));
        let tls = format!("tls = {{ certificate = {certificate:?}, key = {key:?}, ca_file = {ca_file:?} }}");
        site.configure(&format!("[placer]\n{tls}\n{keys}"));
        site
    }
}

pub(super) fn start(site: &Site, arguments: &str) -> Running {
    let mut program = Command::new(PREHEAT);
    program.arg("place").args(arguments.split(' '));
    let running = site.spawn(program);
    running.wait_for_log("listening on");
    running
}

/// A kube-scheduler process with the chart's configuration.
pub(super) struct KubeScheduler(Child);

impl KubeScheduler {
    pub(super) fn start(site: &Site, name: &str) -> Self {
        let config = include_str!("../../../../deploy/chart/files/scheduler.yaml")
            .replace("Name: preheat", &format!("Name: {name}"));
        let connection = format!("{{ kubeconfig: {}, qps: 500, burst: 500 }}", std::env::var("KUBECONFIG").unwrap());
        let config = format!("{config}leaderElection: {{ leaderElect: false }}\nclientConnection: {connection}\n");
        std::fs::write(site.path("scheduler.yaml"), config).unwrap();
        let mut command = Command::new("kube-scheduler");
        command.args(["--secure-port", "0", "--config"]).arg(site.path("scheduler.yaml"));
        Self(command.stderr(std::fs::File::create(site.path("scheduler.log")).unwrap()).spawn().unwrap())
    }
}

impl Drop for KubeScheduler {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Returns the output of `preheat place explain`, including any error.
pub(super) fn explain(pod: &str) -> String {
    let output = Command::new(PREHEAT).args(["place", "explain", pod]).output().unwrap();
    text(&output.stdout) + &text(&output.stderr)
}
