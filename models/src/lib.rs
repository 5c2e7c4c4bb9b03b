//! The LSTM and the DQN behind the scaler's traits. This is the only crate that links libtorch.

mod checkpoint;
mod device;
mod dqn;
mod lstm;
mod memory;
mod networks;
mod tensors;
mod train;

pub use networks::load;
pub use train::TrainArgs;
