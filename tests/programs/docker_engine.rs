//! Helpers that make test images and containers on the real Docker engine, and remove them afterwards.

use std::process::Command;

use crate::running::*;

/// Runs the query of `/cgi-bin/run?…` as a shell command, with `%20` for a space.
const RUN: &str =
    "#!/bin/sh\nprintf 'Content-Type: text/plain\\r\\n\\r\\n'\neval \"$(httpd -d \"$QUERY_STRING\")\" 2>&1\n";
/// As PID 1, httpd would ignore SIGTERM.
const SERVE: &str = "#!/bin/sh\ntrap exit TERM\necho \"serving $* $(cat /var/openfaas/secrets/* 2>/dev/null)\"\n\
    sleep \"${LISTEN_AFTER:-0}\"\nhttpd -f -p \"${PORT:-8080}\" -h /www &\n\
    (sleep \"${HEALTHY_AFTER:-0}\"; touch /tmp/healthy) &\nwait\n";

pub(crate) fn docker(arguments: &str) -> String {
    let output = Command::new("docker").args(arguments.split(' ')).output().expect("this test needs Docker");
    assert!(output.status.success(), "docker {arguments}: {}", text(&output.stderr));
    text(&output.stdout).trim().to_owned()
}

pub(crate) struct TestImage {
    /// The image's name, which is also free for use by a container or a network.
    pub(crate) name: String,
}

impl TestImage {
    /// Builds an image from Debian's busybox-static. `instructions` are appended to its Dockerfile.
    pub(crate) fn build(instructions: &str) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let unique = folder.path().file_name().unwrap().to_str().unwrap().trim_start_matches('.').to_lowercase();
        let image = Self { name: format!("preheat-test-{unique}") };
        let dockerfile = format!(
            "FROM scratch\nLABEL {}=\nCOPY root /\n\
             RUN [\"/bin/busybox\", \"sh\", \"-c\", \"busybox --install -s /bin; chmod 755 /serve /www/cgi-bin/run; mkdir -m 1777 /tmp\"]\n\
             ENTRYPOINT [\"/serve\"]\n{instructions}\n",
            image.name
        );
        let busybox = std::fs::read("/bin/busybox").expect("this test needs busybox-static");
        for (path, content) in
            [("root/www/cgi-bin/run", RUN.as_bytes()), ("root/serve", SERVE.as_bytes()), ("root/bin/busybox", &busybox)]
        {
            std::fs::create_dir_all(folder.path().join(path).parent().unwrap()).unwrap();
            std::fs::write(folder.path().join(path), content).unwrap();
        }
        let runnable = std::os::unix::fs::PermissionsExt::from_mode(0o755);
        std::fs::set_permissions(folder.path().join("root/bin/busybox"), runnable).unwrap();
        std::fs::write(folder.path().join("Dockerfile"), dockerfile).unwrap();
        docker(&format!("build --quiet --tag {} {}", image.name, folder.path().display()));
        image
    }

    /// Returns the sorted IDs of the image's containers, whether or not they are running.
    pub(crate) fn containers(&self) -> Vec<String> {
        let mut ids =
            Vec::from_iter(docker(&format!("ps --all --quiet --filter label={}", self.name)).lines().map(String::from));
        ids.sort();
        ids
    }
}

impl Drop for TestImage {
    fn drop(&mut self) {
        let script = r#"docker ps -aq -f "label=$0" | xargs -r docker rm -fv
            docker images -q -f "label=$0" | sort -u | xargs -r docker rmi -f; docker network rm "$0""#;
        let _ = Command::new("sh").args(["-c", script, &self.name]).output();
    }
}

/// Runs a shell command inside an instance, and returns its output.
pub(crate) fn inside(gateway: &Running, function: &str, command: &str) -> String {
    let escaped: String = command.bytes().map(|byte| format!("%{byte:02X}")).collect();
    let (status, body) = gateway.get(&format!("/function/{function}/cgi-bin/run?{escaped}"));
    assert_eq!(status, 200, "{body}");
    body.trim().to_owned()
}
