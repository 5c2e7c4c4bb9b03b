//! Runs functions as containers on a Docker engine.

mod address;
mod container;
mod engine;
mod events;
mod handle;
mod health;
mod image;
mod inventory;
mod listed;
mod name;
mod podman;
mod watch;

pub use container::Container;
pub(crate) use container::ContainerRunner;
pub(crate) use engine::Engine;
pub use engine::{DockerOptions, Login};
pub(crate) use image::ImageRunner;
pub use image::{Gpus, Image};
pub use inventory::Inventory;
pub use listed::ListedContainer;
pub use name::ImageName;
