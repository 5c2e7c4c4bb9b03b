//! Tests of upgrading a folder as release 0.1.0 left it, with its state beside its config.

use std::fs;
use std::os::unix::fs::symlink;
use std::process::Command;

use rustix::process::Signal;
use sqlx::{AnyConnection, Connection, Executor};

use crate::kept::{KEPT, shell};
use crate::running::*;
use crate::state::{RECEIVER, database_holds, files_under, mode, refusal};

const PASSWORD: &str = "the old password";
/// A script that leaves a waiting call in the write-ahead log and a finished call in free pages, both unencrypted. The
/// script exits without a checkpoint, as a killed gateway does.
const LAST_MOMENTS: &str = r#"
import json, os, sqlite3
database = sqlite3.connect("preheat.db", isolation_level=None)
database.executescript("PRAGMA journal_mode = WAL; PRAGMA secure_delete = OFF")
def add(number, word, body):
    head = json.dumps({"target": "/", "headers": [["authorization", word]]})
    database.execute("""INSERT INTO async_calls (id, function, call_id, accepted_us, due_us, attempts, request,
        request_body) VALUES (?, 'receiver', 'id', 0, 0, 0, ?, ?)""", (number, head, body))
add(1, "private-finished", b"private-finished" * 20000)
database.executescript("DELETE FROM async_calls WHERE id = 1; PRAGMA wal_checkpoint(TRUNCATE)")
add(2, "private-waiting", b"private-body")
os._exit(0)
"#;

fn old_installation() -> Site {
    let site = Site::with_defaults(&format!("[docker]\nhost = 'unix:///no/such.sock'\n{RECEIVER}"));
    fs::write(site.path("fill.py"), LAST_MOMENTS).unwrap();
    shell(
        &site,
        &format!(
            "umask 022; gunzip < '{KEPT}/0.1.0/sqlite.gz' > preheat.db; python3 fill.py; test -s preheat.db-wal
            install -D '{KEPT}/0.1.0/sqlite.key' preheat.state/secrets-key; cd preheat.state
            echo '{PASSWORD}' > admin-password; echo 0123456789abcdef | tee id > console-token"
        ),
    );
    site
}

fn contents(site: &Site) -> Vec<(String, Vec<u8>)> {
    // SQLite's readers keep their marks in the `-shm` file.
    let files = files_under(&site.path("")).into_iter().map(|path| path.display().to_string());
    files.filter(|path| !path.ends_with("-shm")).map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

fn assert_nothing_is_lost(site: &Site, gateway: &Running) {
    // A deployed function is served only if its secret can be read.
    eventually("the deployed function", || gateway.get("/metrics").1.contains(r#"{function="deployed"}"#));
    fs::write(site.path("password"), PASSWORD).unwrap();
    assert!(site.run(&format!("logs receiver --gateway {} --password-file password", gateway.url)).status.success());
    fs::write(site.path("open"), "").unwrap();
    eventually("the waiting call", || site.read("received") == "/ private-waiting private-body\n");
}

#[test]
fn a_folder_of_the_first_release_upgrades_by_starting_and_a_backup_of_the_old_path_fails() {
    let site = old_installation();
    let checkpoints = site.json("models");
    let mut gateway = site.start("gateway");
    assert!(!site.path("preheat.state").exists() && !site.path("preheat.db-wal").exists());
    let folder = site.state_folder();
    eventually("no clear text in the files", || !database_holds(&folder, "private-"));
    assert_nothing_is_lost(&site, &gateway);
    assert_eq!(site.json("models"), checkpoints);
    assert!(files_under(&folder).iter().all(|file| mode(file) == 0o600));

    assert!(site.read("preheat.db").contains(folder.to_str().unwrap()));
    let backup = "import sqlite3; sqlite3.connect('preheat.db').backup(sqlite3.connect(':memory:'))";
    let backup = Command::new("python3").args(["-c", backup]).current_dir(site.path("")).output().unwrap();
    assert!(text(&backup.stderr).contains("file is not a database"));

    assert!(gateway.end(Signal::TERM));
    assert!(!site.start("gateway").log().contains("moved "));
    let replay = |database: &str| site.json(&format!("replay {database} --policy keep-alive"));
    assert_eq!(replay("preheat.db"), replay(folder.join("preheat.db").to_str().unwrap()));
}

#[test]
fn a_database_that_the_config_names_stays_and_loses_its_clear_text() {
    let site = old_installation();
    fs::write(site.path("preheat.toml"), format!("database = '{SQLITE}'\n{}", site.read("preheat.toml"))).unwrap();
    let gateway = site.start("gateway");
    eventually("no clear text in the files", || !database_holds(&site.path(""), "private-"));
    assert!(mode(&site.path("preheat.db")) == 0o600 && !site.path("preheat.state").exists());
    assert_nothing_is_lost(&site, &gateway);
}

#[test]
fn commands_that_report_read_the_old_places_and_write_nothing() {
    for is_checkpointed in [false, true] {
        let site = old_installation();
        if is_checkpointed {
            shell(&site, "python3 -c \"import sqlite3; sqlite3.connect('preheat.db').execute('VACUUM')\"");
        }
        let before = contents(&site);
        for command in ["status", "explain f --at 2100-01-01T00:00:00Z", "doctor", "models", "dashboard", "check"] {
            site.json(command);
        }
        assert_eq!(site.state_folder(), site.path("preheat.state"));
        assert!(contents(&site) == before && site.state_home.path().read_dir().unwrap().next().is_none());
    }
}

/// The unit tests interrupt the move after each of its steps. This test interrupts it during the longest step.
#[test]
fn a_move_to_another_file_system_that_runs_out_of_room_loses_nothing_and_is_finished_later() {
    let (site, other) = (old_installation(), tempfile::tempdir_in("/dev/shm").unwrap());
    shell(&site, "python3 -c \"import sqlite3; sqlite3.connect('preheat.db').execute('PRAGMA wal_checkpoint')\"");
    let with_limit = |blocks: &str| {
        let mut shell = Command::new("sh");
        shell.args(["-c", &format!(r#"ulimit -f {blocks}; exec "$0" "$@""#), PREHEAT]);
        shell.env("XDG_STATE_HOME", other.path());
        shell
    };
    assert!(refusal(&site, with_limit("100"), "gateway").contains("but nothing was lost"));
    assert_nothing_is_lost(&site, &site.start_with(with_limit("unlimited"), "gateway"));

    // A start by another user, or with another XDG_STATE_HOME, must fail instead of using empty state.
    for command in ["gateway", "status"] {
        assert!(refusal(&site, Command::new(PREHEAT), command).contains(other.path().to_str().unwrap()));
    }
}

#[test]
fn a_gateway_and_a_scaler_that_start_together_move_the_database_once() {
    let site = old_installation();
    let (scaler, gateway) = (site.start("scaler"), site.start("gateway"));
    scaler.wait_for_log("is from an earlier release");
    assert_nothing_is_lost(&site, &gateway);
    assert_eq!((scaler.log() + &gateway.log()).matches("preheat.db to ").count(), 1);
}

#[tokio::test]
async fn nothing_is_moved_while_another_program_has_the_database_open() {
    let site = old_installation();
    sqlx::any::install_default_drivers();
    let mut other = AnyConnection::connect(&format!("sqlite://{}", site.path("preheat.db").display())).await.unwrap();
    other.execute("SELECT * FROM secrets").await.unwrap();
    assert!(refusal(&site, Command::new(PREHEAT), "gateway").contains("another program has it open"));
    other.execute("DELETE FROM plans").await.unwrap();
    other.close().await.unwrap();
    assert!(site.path("preheat.state/secrets-key").exists() && site.read("preheat.db").starts_with("SQLite"));
}

#[test]
fn a_state_folder_that_has_other_data_is_not_overwritten() {
    let (site, old) = (Site::with_defaults(""), old_installation());
    assert!(site.start("gateway").end(Signal::TERM));
    let state = || Vec::from_iter(files_under(site.state_home.path()).iter().map(|path| fs::read(path).unwrap()));
    let before = state();
    for name in ["preheat.state", "preheat.db"] {
        fs::rename(old.path(name), site.path(name)).unwrap();
        let log = refusal(&site, Command::new(PREHEAT), "gateway");
        assert!(log.contains(name) && log.contains("holds other data"), "{log}");
    }
    assert!(state() == before && site.path("preheat.state/secrets-key").exists());
}

#[test]
fn a_database_of_another_config_or_program_is_not_moved() {
    let site = old_installation();
    fs::copy(site.path("preheat.toml"), site.path("first.toml")).unwrap();
    fs::rename(site.path("preheat.state"), site.path("first.state")).unwrap();
    let foreign = Site::with_defaults("");
    shell(&foreign, "python3 -c \"import sqlite3; sqlite3.connect('preheat.db').execute('CREATE TABLE ovens (a)')\"");
    for site in [site, foreign] {
        let before = contents(&site);
        (0..2).for_each(|_| assert!(site.start("gateway").end(Signal::TERM)));
        assert!(contents(&site) == before);
    }
}

#[test]
fn a_link_to_a_database_on_another_disk_is_moved_as_a_link() {
    let (site, disk) = (old_installation(), tempfile::tempdir().unwrap());
    shell(&site, &format!("mv preheat.db* '{}'", disk.path().display()));
    symlink(disk.path().join("preheat.db"), site.path("preheat.db")).unwrap();
    assert_nothing_is_lost(&site, &site.start("gateway"));
    assert_eq!(site.state_folder().join("preheat.db").read_link().unwrap(), disk.path().join("preheat.db"));
}

#[test]
fn a_linked_state_folder_keeps_its_files_for_whatever_else_links_to_it() {
    let (site, shared) = (old_installation(), tempfile::tempdir().unwrap());
    shell(
        &site,
        &format!("mv preheat.state/* '{0}'; rmdir preheat.state; ln -s '{0}' preheat.state", shared.path().display()),
    );
    assert_nothing_is_lost(&site, &site.start("gateway"));
    assert!(shared.path().join("secrets-key").exists() && !site.path("preheat.state").exists());
}

#[test]
#[ignore = "needs root, for namespaces: make test-all"]
fn state_on_a_volume_is_not_moved_into_the_layer_that_goes_with_its_container() {
    let site = old_installation();
    // The temporary folder may be a tmpfs or an overlay, so a ramfs stands for the volume.
    let overlay = r#"mount -t tmpfs none "$HOME"; cd; mkdir lower upper work .local
        cp -a "$SITE" copy; mount -t ramfs none "$SITE"; cp -a copy/. "$SITE"
        mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work none .local; exec "$0" "$@""#;
    let mut contained = Command::new("unshare");
    contained.args(["--mount", "sh", "-ec", overlay, PREHEAT]);
    contained.env_remove("XDG_STATE_HOME").env("HOME", site.state_home.path()).env("SITE", site.path(""));
    assert!(refusal(&site, contained, "gateway").contains("lost when this container"));
}
