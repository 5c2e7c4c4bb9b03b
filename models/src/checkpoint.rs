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
const FORMAT: u32 = 1;
const METADATA_KEY: &str = "preheat";

/// The metadata that is needed to interpret a set of weights.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct ModelInfo {
    /// The slot length that the calendar features were learnt at.
    pub(crate) slot: Duration,
    /// Whether the forecaster reads the sequence of recent slots. This is false only in an ablation.
    pub(crate) recurrent: bool,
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

/// Reads tensors with the names and shapes of `like`.
pub(crate) fn decode(bytes: &[u8], like: &Weights) -> Result<(Weights, ModelInfo)> {
    let (_, metadata) = SafeTensors::read_metadata(bytes).context("it is not a whole safetensors file")?;
    let header = metadata.metadata().as_ref().and_then(|entries| entries.get(METADATA_KEY));
    let header: serde_json::Value = serde_json::from_str(header.context("it is not a Preheat model")?)?;
    ensure!(header["format"] == FORMAT, "it has model format {}, and this release reads {FORMAT}", header["format"]);
    let header: Header = serde_json::from_value(header).context("its metadata is damaged")?;

    let file = SafeTensors::deserialize(bytes)?;
    let mut checksum = crc32fast::Hasher::new();
    let mut weights = Weights::new();
    for (name, expected) in like {
        let view = file.tensor(name).with_context(|| format!("it lacks the tensor {name}"))?;
        ensure!(
            view.dtype() == Dtype::F32 && view.shape() == shape(expected),
            "its tensor {name} has the wrong shape or type"
        );
        checksum.update(view.data());
        let values: Vec<f32> = view.data().as_chunks().0.iter().map(|bytes| f32::from_le_bytes(*bytes)).collect();
        ensure!(values.iter().all(|value| value.is_finite()), "its tensor {name} contains NaN or infinity");
        weights.insert(name.clone(), Tensor::from_slice(&values).view_as(expected));
    }
    ensure!(checksum.finalize() == header.crc32, "its checksum does not match");
    Ok((weights, header.info))
}

fn shape(tensor: &Tensor) -> Vec<usize> {
    tensor.size().into_iter().map(|size| size as usize).collect()
}
