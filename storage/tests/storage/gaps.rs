use std::sync::Arc;

use preheat_core::{Duration, Settings, SlotDemand, Time};
use preheat_storage::{Share, ownership_weight};

use crate::fixture::*;

pub(crate) async fn a_gateway_that_stops_reporting_is_a_gap_only_for_its_own_functions(db: Fixture) {
    let functions = Vec::from_iter((0..12).map(|index| (Arc::from(format!("f{index}")), Settings::default())));
    db.store.register_functions(at(0.0), &functions).await.unwrap();
    let (a, b) = (db.another_run(), db.another_run());
    // Gateway b is cut off 20 s into slot 1. Slot 3 has only just begun.
    for (store, gateway, index, seconds) in
        [(&a, "a", 0, 60), (&b, "b", 0, 60), (&a, "a", 1, 60), (&b, "b", 1, 20), (&a, "a", 2, 60), (&a, "a", 3, 2)]
    {
        let (start, watched) = (SLOTS.start(index), Duration::from_secs(seconds));
        let report = Arc::new(SlotDemand { start, covered: watched / 2, functions: Vec::new() });
        let share = Share { gateway: gateway.into(), owners: vec!["a".into(), "b".into()] };
        store.put_share_of_demand(start + watched, SLOTS, &[report], Some(&share)).await.unwrap();
    }

    let names = functions.iter().map(|function| &function.0);
    let mut of_b = Vec::from_iter(names.filter(|name| ownership_weight("b", name) > ownership_weight("a", name)));
    of_b.sort();
    assert!((1..12).contains(&of_b.len()));
    let found = db.store.demand(SLOTS, Time::ZERO, 9).await.unwrap();
    assert_eq!(Vec::from_iter(found.iter().map(|slot| slot.covered)), [SLOTS.length; 3]);
    assert_eq!(found[0].functions, []);
    for (slot, seconds) in [(&found[1], 40), (&found[2], 60)] {
        let mut gaps = Vec::from_iter(slot.functions.iter().map(|(name, demand)| (name, demand.gap_time)));
        gaps.sort();
        assert_eq!(gaps, Vec::from_iter(of_b.iter().map(|name| (*name, Duration::from_secs(seconds)))));
    }
    let own = db.store.demand_of(of_b[0], SLOTS, SLOTS.start(2), 1).await.unwrap().remove(0);
    assert!(own.functions.len() == 1 && own.functions[0].1.is_gap(own.covered));
}

pub(crate) async fn demand_is_read_from_a_database_without_the_gap_tables(db: Fixture) {
    db.store.put_demand(at(0.0), SLOTS, &[slot(1, 7).into()]).await.unwrap();
    db.execute("DROP TABLE gaps; DROP TABLE shares; DELETE FROM _sqlx_migrations WHERE version > 5").await;
    let reader = preheat_storage::Store::read_only(db.store.database().clone()).unwrap();
    assert_eq!(reader.demand(SLOTS, Time::ZERO, 9).await.unwrap(), [slot(1, 7)]);
}
