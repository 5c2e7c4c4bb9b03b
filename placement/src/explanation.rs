//! Explains a placement with exact Shapley values and with the reasons why other nodes were ruled out.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::score::{Features, Terms};
use crate::{NodeId, Placer, Ranking, Table};

const FEATURES: [&str; 10] = [
    "CPU",
    "memory",
    "bandwidth",
    "I/O",
    "foreseen rise",
    "power figures",
    "other containers",
    "trust",
    "image",
    "own Q-table",
];
const MAX_EXAMPLE_NODES: usize = 3;

/// The explanation of one placement. Pods carry it as JSON, so fields may be added but not changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// The node on which the container was placed.
    pub node: String,
    qos: String,
    /// The score of the chosen node.
    pub score: f32,
    #[serde(flatten)]
    terms: Terms,
    other_nodes: usize,
    /// The mean score of the other nodes that could have taken the container.
    pub others_score: f32,
    best_other: Option<(String, f32)>,
    /// The Shapley value of each feature. The values add up to `score` minus `others_score`.
    pub shapley_values: BTreeMap<String, f32>,
    ruled_out: Vec<RuledOut>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct RuledOut {
    reason: String,
    nodes: usize,
    such_as: Vec<String>,
}

impl Placer {
    /// Explains the choice of `node`. Returns `None` if that node is not a candidate in `ranking`.
    pub fn explain(&self, ranking: &Ranking, node: NodeId) -> Option<Explanation> {
        let name = |node: NodeId| self.state.nodes()[node].node.name.to_string();
        let chosen = ranking.candidates.iter().find(|candidate| candidate.node == node)?;
        let others = Vec::from_iter(ranking.candidates.iter().filter(|other| other.node != node));
        let background = if others.is_empty() { &[chosen] } else { others.as_slice() };
        let feature_count = FEATURES.len() - usize::from(self.tables.len() == 1);

        // The value of a coalition is the mean score that the other nodes would have with these features of the chosen
        // node.
        let coalition_value = |coalition: usize| {
            let scores = background.iter().map(|other| {
                let (features, table) =
                    blend((&other.features, self.table(other.node)), (&chosen.features, self.table(node)), coalition);
                f64::from(features.terms(ranking.qos, &self.settings, table).score())
            });
            scores.sum::<f64>() / background.len() as f64
        };
        let coalition_values = Vec::from_iter((0..1 << feature_count).map(coalition_value));
        let values = FEATURES
            .iter()
            .zip(shapley_values(&coalition_values))
            .map(|(name, value)| (name.to_string(), value as f32));

        let mut reasons = BTreeMap::<_, Vec<NodeId>>::new();
        ranking.ruled_out.iter().for_each(|(node, refusal)| reasons.entry(refusal).or_default().push(*node));
        let ruled_out = reasons.into_iter().map(|(refusal, nodes)| RuledOut {
            reason: refusal.to_string(),
            nodes: nodes.len(),
            such_as: nodes.into_iter().take(MAX_EXAMPLE_NODES).map(name).collect(),
        });
        let best_other = others.iter().max_by(|one, other| one.score.total_cmp(&other.score));
        let terms = chosen.features.terms(ranking.qos, &self.settings, self.table(node));
        Some(Explanation {
            node: name(node),
            qos: ranking.qos.name().into(),
            score: terms.score(),
            terms,
            other_nodes: others.len(),
            others_score: coalition_values[0] as f32,
            best_other: best_other.map(|other| (name(other.node), other.score)),
            shapley_values: values.collect(),
            ruled_out: ruled_out.collect(),
        })
    }
}

type Side<'a> = (&'a Features, &'a Arc<Table>);

/// Returns the features of `other`, except that those whose bits are set in `coalition` come from `chosen`.
fn blend<'a>(other: Side<'a>, (chosen, own_table): Side<'a>, coalition: usize) -> (Features, &'a Table) {
    let (mut features, has) = (*other.0, |feature: usize| (coalition >> feature) & 1 == 1);
    for kind in (0..4).filter(|kind| has(*kind)) {
        (features.requested[kind], features.load[kind], features.need[kind]) =
            (chosen.requested[kind], chosen.load[kind], chosen.need[kind]);
    }
    if has(4) {
        features.rise = chosen.rise;
    }
    if has(5) {
        (features.running_power, features.wake_up_power) = (chosen.running_power, chosen.wake_up_power);
    }
    if has(6) {
        (features.slots_taken, features.same_workload, features.highest_qos) =
            (chosen.slots_taken, chosen.same_workload, chosen.highest_qos);
    }
    if has(7) {
        features.spare_trust = chosen.spare_trust;
    }
    if has(8) {
        features.must_pull = chosen.must_pull;
    }
    (features, if has(9) { own_table } else { other.1 })
}

/// Computes each player's Shapley value from the value of every coalition. A coalition's index has one bit per player.
fn shapley_values(coalition_values: &[f64]) -> impl Iterator<Item = f64> {
    let players = coalition_values.len().ilog2();
    let factorial = |number: u32| (1..=number).map(f64::from).product::<f64>();
    (0..players).map(move |player| {
        let without = (0..coalition_values.len()).filter(|coalition| (coalition >> player) & 1 == 0);
        let gain = |coalition: usize| {
            let orders = factorial(coalition.count_ones()) * factorial(players - coalition.count_ones() - 1);
            orders * (coalition_values[coalition | (1 << player)] - coalition_values[coalition])
        };
        without.map(gain).sum::<f64>() / factorial(players)
    })
}

impl fmt::Display for Explanation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { node, qos, score, terms: Terms { suitability, energy_penalty, learned }, .. } = self;
        writeln!(f, "Placed on {node}, in the {qos} class.")?;
        write!(
            f,
            "Score {score:.3} = suitability {suitability:.3} - energy {energy_penalty:.3} + learned {learned:.3}"
        )?;
        match &self.best_other {
            None => write!(f, "\n\nNo other node could take it.")?,
            Some((other, other_score)) => {
                let (count, mean) = (self.other_nodes, self.others_score);
                write!(f, "\n\nOther possible nodes: {count}. Their mean score is {mean:.3}, ")?;
                write!(f, "and the best is {other} with {other_score:.3}.")?;
                if other_score > score {
                    write!(f, "\nThat higher score was overridden by the pod's own preferences or by exploration.")?;
                }
                write!(f, "\nShapley values of the difference from the mean:")?;
                let mut values = Vec::from_iter(&self.shapley_values);
                values.sort_by(|one, other| other.1.abs().total_cmp(&one.1.abs()));
                values.iter().try_for_each(|(feature, value)| write!(f, "\n  {value:+.3}  {feature}"))?;
            }
        }
        if !self.ruled_out.is_empty() {
            write!(f, "\n\nRuled out:")?;
        }
        self.ruled_out.iter().try_for_each(|RuledOut { reason, nodes, such_as }| {
            let more = if *nodes > such_as.len() { ", …" } else { "" };
            write!(f, "\n  {nodes:>4}  {reason} ({}{more})", such_as.join(", "))
        })
    }
}

#[test]
fn shapley_values_match_the_known_solution_of_the_glove_game() {
    // Two players have a left glove and the third a right one. A pair is worth 1.
    let values = Vec::from_iter(shapley_values(&[0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0]));
    assert_eq!(values, [1.0 / 6.0, 1.0 / 6.0, 4.0 / 6.0]);
}
