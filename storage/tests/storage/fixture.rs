use std::path::Path;
use std::sync::Arc;

use preheat_core::{Demand, Duration, SlotDemand, Slots, Time};
use preheat_storage::{Call, Cipher, Database, Outcome, Store};
use sqlx::{AnyConnection, Connection, Executor};
use tempfile::TempDir;

use preheat_testkit::PostgresServer;

pub(crate) const SLOTS: Slots = Slots { length: Duration::MINUTE };

pub(crate) struct Fixture {
    pub(crate) store: Store,
    pub(crate) folder: TempDir,
    server: Option<PostgresServer>,
    lock: Option<AnyConnection>,
}

impl Fixture {
    pub(crate) fn sqlite() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let store = store(Database::parse("sqlite://test.db", folder.path()).unwrap());
        Self { store, folder, server: None, lock: None }
    }

    pub(crate) fn postgres() -> Self {
        let server = PostgresServer::start();
        let store = store(Database::parse(&server.url(), Path::new("/")).unwrap());
        Self { store, folder: tempfile::tempdir().unwrap(), server: Some(server), lock: None }
    }

    /// Opens the same database as a later run of the program would.
    pub(crate) fn another_run(&self) -> Store {
        store(self.store.database().clone())
    }

    async fn connect(&self) -> AnyConnection {
        AnyConnection::connect(&self.store.database().expose()).await.unwrap()
    }

    pub(crate) async fn execute(&self, sql: &'static str) {
        let mut connection = self.connect().await;
        connection.execute(sql).await.unwrap();
        connection.close().await.unwrap();
    }

    pub(crate) async fn number(&self, sql: &'static str) -> i64 {
        sqlx::query_scalar(sql).fetch_one(&mut self.connect().await).await.unwrap()
    }

    /// Kills the Postgres server, or locks the SQLite file from another connection.
    pub(crate) async fn begin_outage(&mut self) {
        match &self.server {
            Some(server) => assert!(server.kill()),
            None => drop(self.lock.insert(self.connect().await).execute("BEGIN EXCLUSIVE").await.unwrap()),
        }
    }

    pub(crate) async fn end_outage(&mut self) {
        match &self.server {
            Some(server) => server.resume(),
            None => self.lock.take().unwrap().close().await.unwrap(),
        }
    }
}

fn store(database: Database) -> Store {
    Store::new(database).unwrap().with_cipher(Cipher::new([[7; 32]]))
}

pub(crate) fn at(seconds: f64) -> Time {
    Time::ZERO + Duration::from_secs_f64(seconds)
}

pub(crate) fn call(function: &str, arrived: f64) -> Call {
    Call {
        function: function.into(),
        arrived: at(arrived),
        wait: Duration::ZERO,
        duration: Duration::ZERO,
        status: 200,
        outcome: Outcome::Served,
        cold_start: false,
        instance: Some(1),
    }
}

pub(crate) fn slot(index: u64, arrivals: u32) -> SlotDemand {
    let functions = vec![(Arc::from("f"), Demand { arrivals, ..Demand::default() })];
    SlotDemand { start: SLOTS.start(index), covered: SLOTS.length, functions }
}
