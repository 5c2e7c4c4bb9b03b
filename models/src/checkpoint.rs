//! Encodes and decodes weights as safetensors, with one metadata entry for Preheat.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use preheat_core::Duration;
use safetensors::tensor::TensorView;
use safetensors::{Dtype, SafeTensors};
use serde::{Deserialize, Serialize};
use tch::Tensor;

use crate::tensors::{Weights, to_vec};

/// The format version. Increase it whenever the networks' shapes or the meaning of their inputs change.
///
/// Format 2 only added inputs, units and outputs, each after those of format 1. So a tensor of format 1 is converted by
/// padding it with zeros, and the converted networks compute what they did before.
const FORMAT: u32 = 2;
const METADATA_KEY: &str = "preheat";

/// The metadata that is needed to interpret a set of weights.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ModelInfo {
    /// The slot length that the calendar features were learnt at.
    pub(crate) slot: Duration,
    /// Whether the forecaster reads the sequence of recent slots. This is false only in an ablation.
    pub(crate) recurrent: bool,
    /// Whether the forecaster's outputs for later slots have been trained. Format 1 has none.
    #[serde(default, rename = "later")]
    pub(crate) forecasts_later: bool,
    /// The CRC-32 of the user's weights file that learning began from, if it was not the shipped one.
    pub(crate) origin: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct Header {
    format: u32,
    #[serde(flatten)]
    info: ModelInfo,
    /// The CRC-32 of the tensors' bytes, in order of name.
    crc32: u32,
}

pub(crate) fn encode(weights: &Weights, info: ModelInfo) -> Result<Vec<u8>> {
    let bytes = |tensor: &Tensor| to_vec(tensor).into_iter().flat_map(f32::to_le_bytes).collect::<Vec<u8>>();
    let contents: Vec<Vec<u8>> = weights.values().map(bytes).collect();
    let header = Header { format: FORMAT, info, crc32: crc32fast::hash(&contents.concat()) };
    let mut views = Vec::new();
    for ((name, tensor), content) in weights.iter().zip(&contents) {
        views.push((name, TensorView::new(Dtype::F32, shape(tensor), content)?));
    }
    let metadata = HashMap::from([(METADATA_KEY.to_owned(), serde_json::to_string(&header)?)]);
    Ok(safetensors::serialize(views, Some(metadata))?)
}

fn header(bytes: &[u8]) -> Result<Header> {
    let (_, metadata) = SafeTensors::read_metadata(bytes).context("it is not a whole safetensors file")?;
    let header = metadata.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
    let header: serde_json::Value = serde_json::from_str(header.context("it is not a Preheat model")?)?;
    let format = &header["format"];
    let is_known = (1..=FORMAT).any(|known| *format == known);
    ensure!(is_known, "it has model format {format}, and this release reads 1 to {FORMAT}");
    serde_json::from_value(header).context("its metadata is damaged")
}

/// Whether a checkpoint was learnt from weights that were shipped in format 1. Such a checkpoint does not forecast
/// later slots, even if it has been saved again in this format.
pub(crate) fn is_from_earlier_shipped_weights(bytes: &[u8]) -> bool {
    header(bytes).is_ok_and(|header| header.info.origin.is_none() && !header.info.forecasts_later)
}

/// Reads tensors with the names of `like`, and converts them to its shapes.
pub(crate) fn decode(bytes: &[u8], like: &Weights) -> Result<(Weights, ModelInfo)> {
    let header = header(bytes)?;
    let file = SafeTensors::deserialize(bytes)?;
    let mut checksum = crc32fast::Hasher::new();
    let mut weights = Weights::new();
    for (name, expected) in like {
        let view = file.tensor(name).with_context(|| format!("it lacks the tensor {name}"))?;
        let (stored, wanted) = (view.shape(), shape(expected));
        let fits = stored.len() == wanted.len() && stored.iter().zip(&wanted).all(|(stored, wanted)| stored <= wanted);
        let has_right_shape = stored == wanted || (header.format < FORMAT && fits);
        ensure!(view.dtype() == Dtype::F32 && has_right_shape, "its tensor {name} has the wrong shape or type");
        checksum.update(view.data());
        let values: Vec<f32> = view.data().as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
        ensure!(values.iter().all(|value| value.is_finite()), "its tensor {name} contains NaN or infinity");
        let tensor = Tensor::from_slice(&values).view(&Vec::from_iter(stored.iter().map(|size| *size as i64))[..]);
        let padding = stored.iter().zip(wanted).rev().flat_map(|(stored, wanted)| [0, (wanted - stored) as i64]);
        weights.insert(name.clone(), tensor.constant_pad_nd(Vec::from_iter(padding)));
    }
    ensure!(checksum.finalize() == header.crc32, "its checksum does not match");
    Ok((weights, header.info))
}

fn shape(tensor: &Tensor) -> Vec<usize> {
    tensor.size().into_iter().map(|size| size as usize).collect()
}
