use std::fs;

use preheat_storage::Store;
use tempfile::TempDir;

use super::*;
use crate::state_location::*;

#[test]
fn the_base_folder_follows_the_xdg_specification() {
    for (state_home, home, expected) in [
        (Some("/state"), Some("/home/a"), "/state/preheat"),
        (None, Some("/home/a"), "/home/a/.local/state/preheat"),
        (Some(""), Some("/home/a"), "/home/a/.local/state/preheat"),
        (Some("relative"), Some("/home/a"), "/home/a/.local/state/preheat"),
        (None, Some("/"), "/var/lib/preheat"),
        (None, None, "/var/lib/preheat"),
    ] {
        assert_eq!(base_folder(state_home.map(Into::into), home.map(Into::into)), Path::new(expected));
    }
}

#[test]
fn a_configs_folder_keeps_its_name_from_release_to_release() {
    assert_eq!(folder_name(Path::new("/srv/my shop/preheat.toml"), None), "myshop-54d7045da461041e");
}

/// Builds the files that a killed gateway leaves behind, with a secret that exists only in the write-ahead log.
async fn killed_installation() -> (TempDir, OldDefaults) {
    let root = tempfile::tempdir().unwrap();
    let defaults = Defaults { config: root.path().join("site/a.toml"), for_folder: true, for_database: true };
    let old = OldDefaults::new(&defaults, &root.path().join("state"));
    [&old.folder, &old.new_folder].iter().for_each(|folder| fs::create_dir_all(folder).unwrap());
    ["id", "secrets-key"].iter().for_each(|name| fs::write(old.folder.join(name), name).unwrap());
    let store = Store::new(Database::Sqlite(root.path().join(DATABASE_FILE))).unwrap();
    store.put_secret("word", b"kept").await.unwrap();
    for name in ["preheat.db", "preheat.db-wal", "preheat.db-shm"] {
        assert!(fs::copy(root.path().join(name), old.database.with_file_name(name)).unwrap() > 0);
    }
    store.close().await;
    (root, old)
}

async fn assert_holds_the_secret(database: PathBuf) {
    let store = Store::read_only(Database::Sqlite(database)).unwrap();
    assert_eq!(store.secrets().await.unwrap(), [("word".to_owned(), b"kept".to_vec())]);
    store.close().await;
}

#[tokio::test]
async fn a_move_interrupted_after_any_step_stays_readable_and_can_be_completed() {
    for steps_done in 0.. {
        let (_root, old) = killed_installation().await;
        let mut interrupted = Move::plan(&old).await.unwrap();
        if steps_done > interrupted.steps.len() {
            return assert!(steps_done > 10);
        }
        interrupted.steps.truncate(steps_done);
        interrupted.run().await.unwrap();
        let unmoved = old.unmoved_database().await.unwrap();
        assert_holds_the_secret(unmoved.or(old.unfinished_database()).unwrap_or(old.new_database())).await;
        assert!(old.unmoved_folder().unwrap_or(old.new_folder.clone()).join("secrets-key").exists());
        if !old.new_database().exists() {
            fs::write(old.staged_database().with_added_extension("part"), "half of a copy").unwrap();
        }

        Move::plan(&old).await.unwrap().run().await.unwrap();
        old.check_notes().unwrap();
        assert_holds_the_secret(old.new_database()).await;
        assert_eq!(fs::read(old.new_folder.join("secrets-key")).unwrap(), b"secrets-key");
        let beside_config = old.database.parent().unwrap().read_dir().unwrap();
        let left = Vec::from_iter(beside_config.map(|entry| entry.unwrap().path()));
        assert!(
            left.len() == 2 && left.iter().all(|path| preheat_storage::MoveNote::read(path).is_some()),
            "{steps_done}: {left:?}"
        );
    }
}
