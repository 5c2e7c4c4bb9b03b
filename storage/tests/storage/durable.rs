//! Tests of the data that must survive once a client has been told that it is stored.

use preheat_storage::{AsyncCall, Message, StoredDeployment};

use crate::fixture::*;

pub(crate) async fn an_async_call_is_leased_retried_dead_lettered_and_revived(db: Fixture) {
    let call = |id, function: &str| AsyncCall {
        id,
        function: function.into(),
        call_id: "it's".into(),
        accepted: at(id as f64),
        attempts: 0,
        failure: None,
        callback: (id == 2).then(|| "http://a/".into()),
        request: Message { head: "{}".into(), body: vec![0; id as usize - 1] },
        reply: None,
    };
    let (store, calls) = (&db.store, [call(1, "f"), call(2, "f"), call(3, "f"), call(4, "g")]);
    assert_eq!(store.add_async_calls(&calls, 2).await.unwrap(), [true, true, false, true]);
    let lease = async |now| store.lease_async_calls("f", at(now), at(now + 10.0), 1).await.unwrap();
    assert_eq!([lease(5.0).await, lease(5.0).await, lease(5.0).await].concat(), calls[..2]);
    assert_eq!(store.functions_with_async_calls(at(14.0)).await.unwrap(), ["g"]);
    store.renew_async_calls(&[1], at(100.0)).await.unwrap();
    assert_eq!([lease(15.0).await, lease(15.0).await].concat(), calls[1..2]);

    let answered =
        AsyncCall { attempts: 3, failure: Some("no".into()), reply: Some(Message::default()), ..call(2, "f") };
    store.reschedule_async_call(&answered, Some(at(16.0))).await.unwrap();
    assert_eq!(lease(16.0).await, std::slice::from_ref(&answered));
    for call in [&calls[0], &answered] {
        store.reschedule_async_call(call, None).await.unwrap();
    }
    let dead = async || Vec::from_iter(store.dead_letters(0, 9).await.unwrap().into_iter().map(|dead| dead.id));
    assert_eq!((lease(999.0).await, dead().await), (vec![], vec![1, 2]));
    assert!(
        !store.expire_dead_letters(at(0.5), 2).await.unwrap() && store.expire_dead_letters(at(0.5), 1).await.unwrap()
    );
    assert!(store.revive_dead_letter(2).await.unwrap() && !store.remove_dead_letter(2).await.unwrap());
    assert_eq!(
        (lease(999.0).await, dead().await),
        (vec![AsyncCall { attempts: 0, failure: None, ..answered }], vec![])
    );
    store.reschedule_async_call(&calls[3], None).await.unwrap();
    assert!(store.expire_dead_letters(at(4.5), 9).await.unwrap() && dead().await.is_empty());
}

pub(crate) async fn deployments_and_secrets_are_replaced_and_removed(db: Fixture) {
    let deployment = |spec: &str, deployed| StoredDeployment {
        function: "f".into(),
        spec: spec.into(),
        created: at(1.0),
        deployed: at(deployed),
        previous: (deployed > 1.0).then(|| ("one".into(), at(1.0))),
    };
    for (value, time) in [("one", 1.0), ("two", 2.0)] {
        db.store.put_deployment(&deployment(value, time)).await.unwrap();
        db.store.put_secret("key", value.as_bytes()).await.unwrap();
    }
    let later = db.another_run();
    assert_eq!(later.deployments().await.unwrap(), [deployment("two", 2.0)]);
    assert_eq!(later.secrets().await.unwrap(), [("key".to_owned(), b"two".to_vec())]);
    later.remove_deployment("f").await.unwrap();
    later.remove_secret("key").await.unwrap();
    assert!(later.deployments().await.unwrap().is_empty() && later.secrets().await.unwrap().is_empty());
}

pub(crate) async fn an_earlier_schema_is_migrated_without_losing_data(db: Fixture) {
    db.store.add_calls(at(0.0), 1, &[call("f", 1.0)], &[]).await.unwrap();
    db.store.put_demand(at(0.0), SLOTS, &[slot(1, 7).into()]).await.unwrap();
    let revert_to_version_2 = "DROP TABLE wakes; DROP TABLE summaries; DROP TABLE raised_replicas; \
        ALTER TABLE deployments DROP COLUMN previous_spec; ALTER TABLE deployments DROP COLUMN previous_deployed_us; \
        DROP TABLE pending_tasks; DROP TABLE gaps; DROP TABLE shares; \
        DROP TABLE savings; ALTER TABLE models DROP COLUMN pinned; ALTER TABLE demand DROP COLUMN cold_starts; \
        DROP TABLE placement_table; DROP TABLE notices; ALTER TABLE coverage DROP COLUMN gateways; \
        ALTER TABLE demand DROP COLUMN parked; ALTER TABLE demand DROP COLUMN resume_time_us; \
        ALTER TABLE demand DROP COLUMN memory_mb; ALTER TABLE demand DROP COLUMN parked_mb; \
        DELETE FROM _sqlx_migrations WHERE version > 2";
    let revert_to_version_1 = "DROP TABLE deployments; DROP TABLE secrets; DROP TABLE async_calls; \
        DELETE FROM _sqlx_migrations WHERE version > 1";
    db.execute(revert_to_version_2).await;
    assert_eq!(db.another_run().demand(SLOTS, at(0.0), 9).await.unwrap(), [slot(1, 7)]);

    db.execute(revert_to_version_2).await;
    db.execute(revert_to_version_1).await;
    let later = db.another_run();
    assert_eq!((later.deployments().await.unwrap(), later.notices().await.unwrap()), (vec![], vec![]));
    assert_eq!(later.placement_table().await.unwrap(), None);
    for content in ["first", "second"] {
        later.save_placement_table(content).await.unwrap();
        assert_eq!(later.placement_table().await.unwrap().unwrap(), content);
    }
    assert_eq!(later.calls_after(0, 9).await.unwrap().len(), 1);
    assert_eq!(later.demand(SLOTS, at(0.0), 9).await.unwrap(), [slot(1, 7)]);
}
