//! Tests of the placer and a learner, in virtual time.
#![allow(clippy::unwrap_used)]

use std::collections::{BTreeMap, BTreeSet};

use preheat_placement::*;
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

fn node(number: usize, cores: u64) -> Node {
    Node {
        name: format!("node-{number}").into(),
        capacity: [1000 * cores; 4],
        slots: 6,
        trust: Level::ALL[3],
        power: Power { idle: 5.0 * cores as f32, peak: 12.0 * cores as f32 },
        ..Node::default()
    }
}

fn container(id: u64, millicores: u64) -> Container {
    let request = [millicores, 1, 1, 1];
    Container {
        id: ContainerId(id),
        workload: id,
        request,
        qos: Qos::Critical,
        is_movable: true,
        ..Container::default()
    }
}

fn placer(settings: PlacerSettings, nodes: usize) -> Placer {
    let mut placer = Placer::new(settings, 0);
    placer.tables = vec![Table::shipped().into()];
    (0..nodes).for_each(|number| _ = placer.upsert_node(node(number, 4), true));
    placer
}

fn using(id: u64, millicores: f32) -> Report {
    let usage = [millicores, 0.0, 0.0, 0.0];
    Report { total: usage, containers: vec![(ContainerId(id), usage)] }
}

#[derive(Clone, Debug)]
enum Step {
    Describe(Node, bool),
    /// Places a container on the given node, or on the placer's choice if no node is given.
    Submit(Container, Option<usize>),
    Release(u64),
    Report(usize, u64, f32),
    Allow(BTreeSet<u8>),
}

fn step() -> impl Strategy<Value = Step> {
    let described = (0..8_usize, 1..4_u64, 0..4_usize, prop::bool::weighted(0.9));
    let submitted = (0..40_u64, prop::array::uniform4(0..1500_u64), 0..4_usize, 0..4_usize, 0..4_u8);
    let submitted = submitted.prop_map(|(id, request, qos, clearance, image)| Container {
        request,
        workload: id % 5,
        qos: Qos::ALL[qos],
        clearance: Level::ALL[clearance],
        images: [image.to_string()].into(),
        ..container(id, 0)
    });
    prop_oneof![
        3 => described.prop_map(|(number, cores, trust, is_open)| {
            Step::Describe(Node { trust: Level::ALL[trust], ..node(number, cores) }, is_open)
        }),
        9 => (submitted, prop::option::weighted(0.3, 0..8_usize))
            .prop_map(|(container, node)| Step::Submit(container, node)),
        2 => (0..40_u64).prop_map(Step::Release),
        3 => (0..8_usize, 0..40_u64, 0.0..1e4_f32).prop_map(|(node, id, usage)| Step::Report(node, id, usage)),
        1 => prop::collection::btree_set(0..4_u8, 0..4).prop_map(Step::Allow),
    ]
}

proptest! {
    #![proptest_config(Config {
        cases: 200, rng_seed: RngSeed::Fixed(6), failure_persistence: None, ..Config::default()
    })]

    #[test]
    fn placement_succeeds_exactly_when_hard_limits_allow_it_and_shapley_values_add_up(
        steps in prop::collection::vec(step(), 1..120),
        explore in 0.0..1.0_f32,
    ) {
        let mut placer = placer(PlacerSettings { explore, ..PlacerSettings::default() }, 1);
        let mut nodes = BTreeMap::from([(0, (node(0, 4), true))]);
        let (mut placed, mut allowed) = (BTreeMap::<ContainerId, (usize, Container)>::new(), None::<BTreeSet<String>>);
        for step in steps {
            match step {
                Step::Describe(node, is_open) =>
                    _ = nodes.insert(placer.upsert_node(node.clone(), is_open), (node, is_open)),
                Step::Release(id) => {
                    placer.release(ContainerId(id));
                    placed.remove(&ContainerId(id));
                }
                Step::Report(node, id, usage) => {
                    placer.report(node % nodes.len(), &using(id, usage));
                    placer.close_round(None);
                }
                Step::Allow(images) => {
                    let images = allowed.insert(images.iter().map(u8::to_string).collect());
                    placer.images.get_or_insert_with(|| AllowedImages::new(BTreeSet::new())).replace(images.clone());
                }
                Step::Submit(container, forced) => {
                    let may_take = |number: usize| {
                        let (node, is_open) = &nodes[&number];
                        let all = Vec::from_iter(
                            placed.values().filter(|one| one.0 == number).map(|one| &one.1).chain([&container]),
                        );
                        let has_room = |kind: usize| {
                            container.request[kind] == 0
                                || all.iter().map(|one| one.request[kind]).sum::<u64>() <= node.capacity[kind]
                        };
                        *is_open && (0..4).all(has_room) && all.len() <= node.slots as usize
                            && container.clearance <= node.trust
                            && allowed.as_ref().is_none_or(|allowed| allowed.contains(&container.images[0]))
                            && !placed.contains_key(&container.id)
                    };
                    let ranking = placer.rank(&container, 0..nodes.len()).ok();
                    let chosen = ranking.as_ref().and_then(|ranking| ranking.chosen);
                    prop_assert!(chosen.map_or(!(0..nodes.len()).any(may_take), may_take));
                    if let Some(why) =
                        ranking.zip(chosen).map(|(ranking, chosen)| placer.explain(&ranking, chosen).unwrap())
                    {
                        let explained: f32 = why.shapley_values.values().sum();
                        prop_assert!((why.others_score + explained - why.score).abs() < 1e-3, "{why}");
                    }
                    let node = forced.map(|node| node % nodes.len()).or(chosen).unwrap_or(0);
                    prop_assert_eq!(placer.place(container.clone(), node).is_ok(), may_take(node));
                    if may_take(node) {
                        placed.insert(container.id, (node, container));
                    }
                }
            }
        }
    }
}

#[test]
fn the_node_that_draws_least_power_is_chosen_and_power_alone_explains_it() {
    let mut placer = placer(PlacerSettings::default(), 3);
    placer.upsert_node(Node { power: Power { idle: 10.0, peak: 24.0 }, ..node(1, 4) }, true);
    placer.upsert_node(Node { trust: Level::ALL[0], ..node(3, 4) }, true);
    let ranking = placer.rank(&Container { clearance: Level::ALL[1], ..container(1, 500) }, 0..4).unwrap();
    let why = placer.explain(&ranking, ranking.chosen.unwrap()).unwrap();
    let causes = Vec::from_iter(why.shapley_values.iter().filter(|value| *value.1 != 0.0).map(|value| value.0));
    assert_eq!((why.node.as_str(), causes), ("node-1", vec![&"power figures".to_owned()]));
    assert!(why.to_string().contains("1  the node's trust is below the clearance of 2 (node-3)"), "{why}");
}

#[test]
fn usage_is_estimated_from_the_workload_and_a_stale_report_is_dropped() {
    let mut placer = placer(PlacerSettings::default(), 2);
    placer.place(container(1, 400), 0).unwrap();
    placer.report(0, &Report { total: [3000.0, 0.0, 0.0, 0.0], ..using(1, 1000.0) });
    placer.place(Container { workload: 1, ..container(2, 400) }, 1).unwrap();
    assert_eq!([0, 1].map(|node| placer.load(node)[0]), [0.75, 0.25]);
    (0..5).for_each(|_| placer.close_round(None));
    assert_eq!(placer.load(0)[0], 0.25);
}

#[test]
fn a_forecast_overload_moves_the_heaviest_container_at_a_limited_rate_if_another_node_has_room() {
    struct Rising;
    impl LoadForecaster for Rising {
        fn predict(&mut self, windows: &[Window]) -> Vec<f32> {
            vec![0.5; windows.len()]
        }
        fn learn(&mut self, _: &[(Window, f32)]) {}
    }
    let hot = |moves_per_minute: f32, spare: usize, forecaster: Option<&mut dyn LoadForecaster>| {
        let mut placer = placer(
            PlacerSettings { moves_per_minute, learned: 0.0, move_cost: 0.0, ..PlacerSettings::default() },
            10 + spare,
        );
        for node in 0..10 {
            let ids = [100 + node as u64, node as u64];
            ids.into_iter().for_each(|id| placer.place(container(id, 1000), node).unwrap());
            let containers = [using(ids[0], 600.0).containers, using(ids[1], 1800.0).containers].concat();
            placer.report(node, &Report { total: [2400.0, 0.0, 0.0, 0.0], containers });
        }
        placer.close_round(forecaster);
        [0.0, 1.0, 61.0].map(|now| placer.migrations(now, |_| true))
    };
    let moves = hot(3.0, 1, Some(&mut Rising));
    assert_eq!(moves.each_ref().map(Vec::len), [3, 0, 3]);
    assert!(moves[0].iter().all(|one| one.container.0 == one.from as u64
        && one.cause == MigrationReason::Overload { resource: Resource::Cpu, now: 0.6, forecast: 1.1 }));
    for none in [hot(3.0, 1, None), hot(0.0, 1, Some(&mut Rising)), hot(3.0, 0, Some(&mut Rising))] {
        assert_eq!(none.concat(), []);
    }
}

fn roomy_node(number: usize) -> Node {
    Node { slots: 110, ..node(number, 4) }
}

/// Runs node 0 with an idle container and a busy one, beside a fuller node, and returns the moves that are then due.
fn drains(rounds: u32, start_seconds: f32, prepare: impl FnOnce(&mut Placer)) -> Vec<Migration> {
    let mut placer = placer(PlacerSettings::default(), 0);
    (0..2).for_each(|number| _ = placer.upsert_node(roomy_node(number), true));
    [2, 0].into_iter().for_each(|id| placer.place(Container { start_seconds, ..container(id, 200) }, 0).unwrap());
    placer.place(container(1, 2000), 1).unwrap();
    prepare(&mut placer);
    for _ in 0..rounds {
        placer.report(0, &Report::of([using(0, 0.0).containers, using(2, 200.0).containers].concat()));
        placer.report(1, &using(1, 1500.0));
        placer.close_round(None);
    }
    placer.migrations(0.0, |_| true)
}

const IDLE_ONE_MOVES: [Migration; 1] =
    [Migration { container: ContainerId(0), from: 0, cause: MigrationReason::Underused }];

#[test]
fn a_nearly_empty_node_is_drained_idle_container_first_once_that_would_repay_the_starts() {
    assert_eq!(drains(100, 2.0, |_| {}), IDLE_ONE_MOVES);
    assert_eq!([drains(20, 2.0, |_| {}), drains(100, 20.0, |_| {})].concat(), []);
    assert_eq!(drains(1000, 20.0, |_| {}), IDLE_ONE_MOVES);
}

#[test]
fn a_protected_node_or_one_with_a_pinned_container_is_not_drained() {
    let protected =
        drains(100, 2.0, |placer| _ = placer.upsert_node(Node { is_protected: true, ..roomy_node(0) }, true));
    let pinned =
        drains(100, 2.0, |placer| placer.record_placement(Container { is_movable: false, ..container(2, 200) }, 0));
    assert_eq!([protected, pinned].concat(), []);
}

#[test]
fn plans_keep_a_node_that_they_will_fill_and_tell_which_containers_will_last() {
    let plan = |workload: u64, now: u32, later: u32| WorkloadPlan {
        workload,
        request: [1000, 1, 1, 1],
        counts: [vec![now; 3], vec![later; 13]].concat(),
    };
    let with = |rounds: u32, plans: &[WorkloadPlan]| drains(rounds, 2.0, |placer| placer.set_plans(plans, 60.0));
    assert_eq!(with(100, &[plan(7, 0, 1)]), IDLE_ONE_MOVES, "one more fits on the fuller node");
    assert_eq!(with(100, &[plan(7, 0, 3)]), [], "three more need both nodes");
    assert_eq!(with(100, &[plan(0, 1, 0), plan(2, 1, 0)]), [], "both are about to stop");
    assert_eq!(with(2, &[plan(0, 1, 1)]), IDLE_ONE_MOVES, "a young container is planned to stay");
}

#[test]
fn of_two_equal_nodes_the_one_that_has_the_image_is_chosen() {
    let mut placer = placer(PlacerSettings::default(), 2);
    placer.upsert_node(Node { images: [image_key("docker.io/library/shop:2")].into(), ..node(1, 4) }, true);
    for (image, chosen, value) in [("shop:2", 1, true), ("shop:3", 0, false), ("other/shop:2", 0, false)] {
        let ranking = placer.rank(&Container { images: [image.to_owned()].into(), ..container(1, 500) }, 0..2).unwrap();
        let why = placer.explain(&ranking, chosen).unwrap();
        assert_eq!((ranking.chosen, why.shapley_values["image"] > 0.0), (Some(chosen), value), "{image}");
    }
}

#[test]
fn the_placer_learns_to_avoid_filling_a_node_that_slowed_down_when_full() {
    let choice = |slowdown_when_full: f32| {
        let (mut placer, mut learner) = (placer(PlacerSettings::default(), 2), Learner::default());
        for (node, millicores, slowdown) in [(0, 2600, slowdown_when_full), (1, 1000, 0.0)] {
            placer.place(container(node as u64, millicores), node).unwrap();
            placer.report(node, &using(node as u64, millicores as f32));
            let mut fuller = placer.clone();
            fuller.place(container(9, 100), node).unwrap();
            let (info, usage) = (&fuller.state.nodes()[node], fuller.load(node).map(|share| 4000.0 * share));
            (0..50).for_each(|_| {
                _ = learner.observe(Observation { info, usage, slowdown, has_placement: true, has_migration: false })
            });
        }
        learner.keep_deltas();
        placer.tables = vec![learner.base.clone()];
        placer.rank(&container(9, 100), 0..2).unwrap().chosen
    };
    assert_eq!([choice(0.0), choice(0.2)], [Some(0), Some(1)]);
}

#[test]
fn a_damaged_table_is_refused_with_the_cause() {
    let json = Table::shipped().to_json();
    assert_eq!(Table::from_json(&json).unwrap(), Table::shipped());
    for (text, cause) in [
        (json[..100].to_owned(), "not JSON"),
        (json.replace("\"format\":1", "\"format\":2"), "format 2"),
        (json.replace("\"entries\":[", "\"entries\":[[0,0],"), "wrong number of entries"),
    ] {
        assert!(Table::from_json(&text).unwrap_err().to_string().contains(cause));
    }
}
