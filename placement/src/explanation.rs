//! Why a container went where it did: exact Shapley values, and what ruled other nodes out.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::score::{Facts, Terms};
use crate::{NodeId, Placer, Ranking, Table};

const FEATURES: [&str; 9] =
    ["CPU", "memory", "bandwidth", "I/O", "foreseen rise", "power figures", "other containers", "trust", "own Q-table"];
const EXAMPLES: usize = 3;

/// One decision. Pods carry it as JSON, so fields may be added but not changed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Explanation {
    /// Where the container went.
    pub node: String,
    qos: String,
    /// That node's.
    pub score: f32,
    #[serde(flatten)]
    terms: Terms,
    other_nodes: usize,
    /// The mean over the other nodes that it could have gone to.
    pub others_score: f32,
    best_other: Option<(String, f32)>,
    /// They add up to `score` less `others_score`.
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
    /// Nothing if that node was no candidate.
    pub fn explain(&self, ranking: &Ranking, node: NodeId) -> Option<Explanation> {
        let name = |node: NodeId| self.ledger.accounts()[node].node.name.to_string();
        let chosen = ranking.candidates.iter().find(|candidate| candidate.node == node)?;
        let others = Vec::from_iter(ranking.candidates.iter().filter(|other| other.node != node));
        let background = if others.is_empty() { &[chosen] } else { others.as_slice() };
        let features = FEATURES.len() - usize::from(self.tables.len() == 1);

        // What another node would score on average, if it had these features of the chosen one.
        let worth = |coalition: usize| {
            let scores = background.iter().map(|other| {
                let (facts, table) =
                    blend((&other.facts, self.table(other.node)), (&chosen.facts, self.table(node)), coalition);
                f64::from(facts.terms(ranking.qos, &self.tuning, table).score())
            });
            scores.sum::<f64>() / background.len() as f64
        };
        let worths = Vec::from_iter((0..1 << features).map(worth));
        let values = FEATURES.iter().zip(shapley_values(&worths)).map(|(name, value)| (name.to_string(), value as f32));

        let mut reasons = BTreeMap::<_, Vec<NodeId>>::new();
        ranking.ruled_out.iter().for_each(|(node, refusal)| reasons.entry(refusal).or_default().push(*node));
        let ruled_out = reasons.into_iter().map(|(refusal, nodes)| RuledOut {
            reason: refusal.to_string(),
            nodes: nodes.len(),
            such_as: nodes.into_iter().take(EXAMPLES).map(name).collect(),
        });
        let best_other = others.iter().max_by(|one, other| one.score.total_cmp(&other.score));
        let terms = chosen.facts.terms(ranking.qos, &self.tuning, self.table(node));
        Some(Explanation {
            node: name(node),
            qos: ranking.qos.name().into(),
            score: terms.score(),
            terms,
            other_nodes: others.len(),
            others_score: worths[0] as f32,
            best_other: best_other.map(|other| (name(other.node), other.score)),
            shapley_values: values.collect(),
            ruled_out: ruled_out.collect(),
        })
    }
}

type Side<'a> = (&'a Facts, &'a Arc<Table>);

/// `other`, with the features of `chosen` whose bits are set.
fn blend<'a>(other: Side<'a>, (chosen, own_table): Side<'a>, coalition: usize) -> (Facts, &'a Table) {
    let (mut facts, has) = (*other.0, |feature: usize| (coalition >> feature) & 1 == 1);
    for kind in (0..4).filter(|kind| has(*kind)) {
        (facts.booked[kind], facts.load[kind], facts.need[kind]) =
            (chosen.booked[kind], chosen.load[kind], chosen.need[kind]);
    }
    if has(4) {
        facts.rise = chosen.rise;
    }
    if has(5) {
        (facts.running, facts.waking) = (chosen.running, chosen.waking);
    }
    if has(6) {
        (facts.slots_taken, facts.twins, facts.strictest) = (chosen.slots_taken, chosen.twins, chosen.strictest);
    }
    if has(7) {
        facts.spare_trust = chosen.spare_trust;
    }
    (facts, if has(8) { own_table } else { other.1 })
}

/// From the worth of every coalition, which has a bit for each player.
fn shapley_values(worths: &[f64]) -> impl Iterator<Item = f64> {
    let players = worths.len().ilog2();
    let factorial = |number: u32| (1..=number).map(f64::from).product::<f64>();
    (0..players).map(move |player| {
        let without = (0..worths.len()).filter(|coalition| (coalition >> player) & 1 == 0);
        let gain = |coalition: usize| {
            let orders = factorial(coalition.count_ones()) * factorial(players - coalition.count_ones() - 1);
            orders * (worths[coalition | (1 << player)] - worths[coalition])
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
                write!(f, "\n\nThe {count} other possible node(s) score {mean:.3} on average, ")?;
                write!(f, "and {other} the most, {other_score:.3}.")?;
                if other_score > score {
                    write!(f, "\nThe pod's own preferences, or exploring, outweighed that.")?;
                }
                write!(f, "\nShapley values of the difference from the average:")?;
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
fn the_glove_game_has_its_known_values() {
    // Two players have a left glove and the third a right one. A pair is worth 1.
    let values = Vec::from_iter(shapley_values(&[0.0, 0.0, 0.0, 0.0, 0.0, 1.0, 1.0, 1.0]));
    assert_eq!(values, [1.0 / 6.0, 1.0 / 6.0, 4.0 / 6.0]);
}
