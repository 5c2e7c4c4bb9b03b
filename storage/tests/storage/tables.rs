use std::sync::Arc;

use preheat_core::*;
use preheat_storage::*;

use crate::fixture::*;

pub(crate) async fn calls_are_stored_as_given_and_only_once(db: Fixture) {
    let odd = Call {
        wait: Duration::from_millis(2),
        duration: Duration::from_millis(3),
        status: 503,
        outcome: Outcome::Refused,
        cold_start: true,
        instance: None,
        ..call("x'); DROP TABLE invocations; --", 1.0)
    };
    let calls = [vec![odd], vec![call("f", 2.0); 200]].concat();
    for batch in [1, 1, 2] {
        db.store.add_calls(at(3.0), batch, &calls, &[("f".into(), 7)]).await.unwrap();
    }
    assert_eq!(db.number("SELECT COUNT(*) FROM invocations WHERE function = 'f' AND instance = 1").await, 400);
    assert_eq!(db.number("SELECT COUNT(*) FROM unrecorded_calls WHERE calls = 7").await, 2);
    let as_given = "SELECT COUNT(*) FROM invocations WHERE function = 'x''); DROP TABLE invocations; --' \
        AND arrived_us = 1000000 AND wait_us = 2000 AND duration_us = 3000 AND status = 503 \
        AND outcome = 'refused' AND cold_start = 1 AND instance IS NULL";
    assert_eq!(db.number(as_given).await, 2);
}

pub(crate) async fn demand_is_replaced_within_a_run_and_summed_over_runs(db: Fixture) {
    let (busy, start_time) = (Duration::from_millis(3), Duration::from_millis(9));
    let full = Demand {
        arrivals: 1,
        finished: 2,
        busy,
        peak: 4,
        late: 5,
        cold_starts: 3,
        running: 6,
        queue: 7,
        warm: 8,
        start_time,
        parked: 10,
        resume_time: Duration::from_millis(11),
        memory_mb: 12,
        parked_mb: 13,
        gap_time: Duration::from_secs(9),
    };
    let first = SlotDemand { functions: vec![("g".into(), full)], ..slot(1, 0) };
    let part = |arrivals, seconds| Arc::new(SlotDemand { covered: Duration::from_secs(seconds), ..slot(2, arrivals) });
    let quiet = SlotDemand { functions: Vec::new(), ..slot(4, 0) };

    db.store.put_demand(at(500.0), SLOTS, &[first.clone().into(), part(3, 10)]).await.unwrap();
    db.store.put_demand(at(500.0), SLOTS, &[part(5, 20)]).await.unwrap();
    db.another_run().put_demand(at(500.0), SLOTS, &[part(4, 30), quiet.clone().into()]).await.unwrap();
    db.another_run()
        .put_demand(at(500.0), Slots { length: Duration::SECOND }, &[part(99, 1), slot(3, 99).into()])
        .await
        .unwrap();

    let expected = [first, (*part(9, 50)).clone(), quiet];
    assert_eq!(db.store.demand(SLOTS, Time::ZERO, 10).await.unwrap(), expected, "slot 3 is a gap, and slot 4 is zero");
    assert_eq!(db.store.demand(SLOTS, SLOTS.start(2), 1).await.unwrap(), expected[1..2]);
    let of_g = db.store.demand_of("g", SLOTS, Time::ZERO, 2).await.unwrap();
    assert_eq!((&of_g[0], of_g[1].functions.len()), (&expected[0], 0));
    assert_eq!(db.store.last_report().await.unwrap(), Some(at(500.0)));
}

pub(crate) async fn a_slot_that_gateways_share_is_a_gap_until_all_have_written(db: Fixture) {
    let share = |covered: Duration| [Arc::new(SlotDemand { covered, ..slot(1, 5) })];
    // Gateway b is shutting down, and owns no functions.
    for (gateway, covered) in [("a", SLOTS.length / 2), ("b", Duration::ZERO), ("c", SLOTS.length / 2)] {
        let own = Share { gateway: gateway.into(), owners: vec!["a".into(), "c".into()] };
        assert_eq!(db.store.demand(SLOTS, Time::ZERO, 9).await.unwrap(), []);
        db.another_run().put_share_of_demand(at(0.0), SLOTS, &share(covered), Some(&own)).await.unwrap();
    }
    let whole = db.store.demand(SLOTS, Time::ZERO, 9).await.unwrap().remove(0);
    assert_eq!((whole.covered, whole.functions[0].1.arrivals), (SLOTS.length, 15));
    assert_eq!(db.store.counted_through(SLOTS).await.unwrap(), Some(SLOTS.start(2)));
}

pub(crate) async fn functions_keep_their_status_until_they_are_removed(db: Fixture) {
    let settings =
        Settings { max: 3, response_timeout: Duration::FOREVER, late_cost: Some(0.1), ..Settings::default() };
    let status = Pool::<()>::new(Time::ZERO, Settings { min: 2, ..Settings::default() }, SLOTS).status();
    let before = [("kept".into(), Settings::default()), ("removed".into(), Settings::default())];
    db.store.register_functions(at(1.0), &before).await.unwrap();
    db.store.put_statuses(&[("kept".into(), status.clone())]).await.unwrap();
    db.store.register_functions(at(2.0), &[("kept".into(), settings.clone())]).await.unwrap();

    assert_eq!(
        db.store.functions().await.unwrap(),
        [StoredFunction { name: "kept".into(), settings, status: Some(status) }]
    );
    assert_eq!(db.store.functions_registered().await.unwrap(), Some(at(2.0)));
}

fn decision(slot: u64, warm: u32) -> StoredDecision {
    StoredDecision {
        function: "f".into(),
        slot_start: SLOTS.start(slot),
        warm,
        reason: "why".into(),
        detail: "{}".into(),
    }
}

pub(crate) async fn plans_are_replaced_and_decisions_kept(db: Fixture) {
    let plan =
        |warm| Plan { steps: vec![Step { from: at(5.0), warm, ..Step::default() }], expires: at(9.0), outlook: None };
    db.store.register_functions(at(0.0), &[("f".into(), Settings::default())]).await.unwrap();
    db.store.publish(at(1.0), &[("f".into(), plan(1)), ("g".into(), plan(1))], &[decision(1, 1)]).await.unwrap();
    db.store.publish(at(2.0), &[("f".into(), plan(2))], &[decision(2, 2)]).await.unwrap();

    assert_eq!(db.store.plans(Time::ZERO).await.unwrap().len(), 2);
    assert_eq!(db.store.plans(at(1.0)).await.unwrap(), [(at(2.0), "f".into(), plan(2))]);
    assert_eq!(db.store.latest_decisions().await.unwrap(), [decision(2, 2)]);
    assert_eq!(db.number("SELECT COUNT(*) FROM decisions").await, 2);
    assert_eq!(db.store.decision_at("f", decision(1, 1).slot_start).await.unwrap(), Some(decision(1, 1)));
    assert_eq!(db.store.decision_at("f", Time::ZERO).await.unwrap(), None);
}

pub(crate) async fn a_model_set_aside_gives_way_to_the_one_before(db: Fixture) {
    assert_eq!(db.store.chosen_model().await.unwrap(), None);
    let mut saved = 0;
    for version in 0..8 {
        saved = db.store.save_model(at(1.0), &[version, 0, 255]).await.unwrap();
    }
    assert_eq!(db.store.chosen_model().await.unwrap(), Some((saved, false)));
    assert_eq!(db.store.model(saved).await.unwrap(), [7, 0, 255]);
    db.store.set_model_aside(saved, "bad").await.unwrap();
    assert_eq!(db.store.chosen_model().await.unwrap(), Some((saved - 1, false)));
    let ids = async || Vec::from_iter(db.store.models().await.unwrap().iter().map(|model| model.id));
    assert_eq!(ids().await, [8, 7, 6, 5, 4, 1], "the last five, and the day's first");

    db.store.pin_model(Some(4)).await.unwrap();
    for _ in 0..8 {
        db.store.save_model(at(2.0), &[0]).await.unwrap();
    }
    assert_eq!(db.store.chosen_model().await.unwrap(), Some((4, true)));
    db.store.roll_models_back(1).await.unwrap();
    assert_eq!(db.store.chosen_model().await.unwrap(), Some((1, true)));
    db.store.pin_model(None).await.unwrap();
    assert_eq!(db.store.chosen_model().await.unwrap(), Some((1, false)));
}

pub(crate) async fn the_scaler_and_the_gateway_keep_each_others_notices(db: Fixture) {
    db.store.put_notice(Topic::Labels, "first").await.unwrap();
    db.store.put_notice(Topic::Labels, "second").await.unwrap();
    db.store.put_notices(&[("f".into(), "held".into())]).await.unwrap();
    let of_services = [("f".to_owned(), "held".to_owned())];
    assert_eq!(db.store.notice(Topic::Labels).await.unwrap(), "second");
    assert_eq!(db.store.notices().await.unwrap(), of_services);

    db.store.put_notice(Topic::Labels, "").await.unwrap();
    assert_eq!(db.store.notice(Topic::Labels).await.unwrap(), "");
    assert_eq!(db.store.notices().await.unwrap(), of_services);
}

pub(crate) async fn retention_bounds_every_table(db: Fixture) {
    let calls: Vec<_> = (0..100).map(|minute| call("f", f64::from(minute) * 60.0)).collect();
    db.store.add_calls(at(0.0), 1, &calls, &[("f".into(), 1)]).await.unwrap();
    db.store
        .put_demand(at(500.0), SLOTS, &(0..100).map(|index| slot(index, 1).into()).collect::<Vec<_>>())
        .await
        .unwrap();
    db.store.publish(at(1.0), &[], &(0..100).map(|slot| decision(slot, 1)).collect::<Vec<_>>()).await.unwrap();

    let mut limits = RecordingConfig {
        keep_calls: Duration::MINUTE * 30,
        keep_demand: Duration::MINUTE * 50,
        ..RecordingConfig::default()
    };
    db.store.prune(SLOTS.start(100), &limits).await.unwrap();
    for (query, rows) in [
        ("SELECT COUNT(*) FROM invocations", 30),
        ("SELECT COUNT(*) FROM decisions", 30),
        ("SELECT COUNT(*) FROM demand", 50),
        ("SELECT COUNT(*) FROM coverage", 50),
        ("SELECT COUNT(*) FROM unrecorded_calls", 0),
        ("SELECT COUNT(*) FROM writers", 0),
    ] {
        assert_eq!(db.number(query).await, rows, "{query}");
    }
    limits.max_call_rows = 4;
    db.store.prune(SLOTS.start(100), &limits).await.unwrap();
    assert_eq!(db.number("SELECT MIN(arrived_us) / 60000000 FROM invocations").await, 96);
}

pub(crate) async fn a_newer_database_is_refused_untouched(db: Fixture) {
    db.store.open().await.unwrap();
    db.execute("UPDATE _sqlx_migrations SET version = 9999 WHERE version = 1; DROP TABLE models").await;
    if let Database::Sqlite(_) = db.store.database() {
        db.execute("PRAGMA journal_mode = DELETE").await;
    }
    let files =
        || std::fs::read_dir(db.folder.path()).unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap());
    let before: Vec<_> = files().collect();

    let later_run = db.another_run();
    for error in
        [later_run.open().await, later_run.add_calls(at(1.0), 1, &[call("f", 0.0)], &[]).await].map(Result::unwrap_err)
    {
        assert!(matches!(error, Error::Newer { found: 9999, .. }) && error.is_permanent(), "{error}");
    }
    assert!(files().eq(before));
    assert_eq!(db.number("SELECT COUNT(*) FROM _sqlx_migrations WHERE version = 1").await, 0);
    assert_eq!(db.number("SELECT COUNT(*) FROM invocations").await, 0);
}

#[tokio::test]
async fn a_sqlite_path_may_hold_any_character_but_must_lead_to_a_database() {
    let folder = tempfile::tempdir().unwrap();
    let open = async |name: &str| Store::new(Database::Sqlite(folder.path().join(name))).unwrap().open().await;
    open("a b#c%20é.db").await.unwrap();
    assert!(folder.path().join("a b#c%20é.db").exists());

    std::fs::write(folder.path().join("notes.txt"), "not a database ".repeat(100)).unwrap();
    assert!(open("notes.txt").await.unwrap_err().is_permanent());
    assert!(open("no/such/folder.db").await.unwrap_err().is_permanent());
}

pub(crate) async fn wakes_are_stored_once_and_demand_is_summed_by_period(db: Fixture) {
    let dependant = WakeCause::Dependant { dependant: "x'; --".into() };
    let wakes = [(1.0, WakeCause::Plan), (2.0, dependant)].map(|(time, cause)| Wake { at: at(time), cause });
    let named = Vec::from_iter(wakes.iter().cycle().take(20).map(|wake| (Arc::from("f"), wake.clone())));
    for _ in 0..2 {
        db.store.add_wakes(&named).await.unwrap();
    }
    assert_eq!(db.store.wakes("f", Time::NEVER, 9).await.unwrap(), [wakes[1].clone(), wakes[0].clone()]);
    assert_eq!(db.store.wakes("f", at(1.5), 9).await.unwrap(), wakes[..1]);

    let slots = [slot(0, 3), slot(1, 0), slot(2, 4), slot(11, 5)].map(Arc::new);
    for run in [db.store.clone(), db.another_run()] {
        run.put_demand(at(0.0), SLOTS, &slots).await.unwrap();
    }
    let totals = db.store.demand_totals("f", SLOTS, at(0.0), Duration::MINUTE * 5).await.unwrap();
    let totals = Vec::from_iter(totals.iter().map(|one| (one.start, one.watched_slots, one.awake_slots, one.calls)));
    assert_eq!(totals, [(at(0.0), 3, 2, 14), (at(600.0), 1, 1, 10)]);
}
