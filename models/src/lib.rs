//! The LSTM and the DQN behind the scaler's traits. This is the only crate that links libtorch.

mod accuracy;
mod agreement;
mod checkpoint;
mod device;
mod dqn;
mod lstm;
mod memory;
mod networks;
mod tensors;
mod train;

pub use accuracy::AccuracyArgs;
pub use agreement::compare_devices;
pub use networks::load;
pub use train::TrainArgs;
