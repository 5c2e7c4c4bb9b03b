//! The forecaster's input at half the size. Tens of thousands of inputs are kept to be learnt from.

use super::{FEATURES, Inputs, SEQUENCE_STEPS, SEQUENCE_WIDTH};

/// Every input lies well within the range of ±16 that this leaves.
const STEPS_PER_UNIT: f32 = 2048.0;

/// [`Inputs`] in fixed point.
#[derive(Clone, Debug, PartialEq)]
pub struct CompactInputs {
    values: Box<([i16; SEQUENCE_STEPS * SEQUENCE_WIDTH], [i16; FEATURES])>,
    pub(crate) scale: f32,
}

impl Inputs {
    /// Rounds the inputs for keeping.
    pub fn compact(&self) -> CompactInputs {
        let round = |value: f32| (value * STEPS_PER_UNIT + 0.5_f32.copysign(value)) as i16;
        CompactInputs { values: Box::new((self.sequence.map(round), self.features.map(round))), scale: self.scale }
    }
}

impl CompactInputs {
    /// The inputs, to within 0.0003.
    pub fn expand(&self) -> Inputs {
        let value = |steps: i16| f32::from(steps) / STEPS_PER_UNIT;
        Inputs { sequence: self.values.0.map(value), features: self.values.1.map(value), scale: self.scale }
    }
}

#[test]
fn inputs_come_back_almost_unchanged() {
    let inputs =
        Inputs { sequence: [-1.0; _], features: std::array::from_fn(|index| index as f32 / 12.7 - 10.0), scale: 1.234 };
    let back = inputs.compact().expand();
    assert_eq!((back.sequence, back.scale), (inputs.sequence, inputs.scale));
    assert!(back.features.iter().zip(inputs.features).all(|(back, value)| (back - value).abs() < 3e-4));
}
