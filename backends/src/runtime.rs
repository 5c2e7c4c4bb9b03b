//! The ways in which a function can run, and the factory that creates a backend for each.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use crate::docker::{ContainerRunner, Engine, ImageRunner};
use crate::kubernetes::PodsBackend;
use crate::remote::Remote;
use crate::tasks::Tasks;
use crate::{Backend, Container, DockerOptions, Image, ImageName, Kubernetes, ListedContainer, Program, Target};

/// The kind of instances that a function has.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    /// Local processes.
    Process(Arc<Program>),
    /// Containers that are created from an image and removed afterwards.
    Image(Arc<Image>),
    /// One existing container, which is started and stopped.
    Container(Container),
    /// A service at this `host:port`, which runs outside Preheat.
    Remote(String),
    /// The pods of a Deployment.
    Pods(Target),
}

impl Runtime {
    /// Whether this runtime needs a Docker engine.
    pub fn needs_docker(&self) -> bool {
        matches!(self, Self::Image(_) | Self::Container(_))
    }
}

/// Creates backends, and holds the state that they share. Docker is not contacted until a function needs it.
#[derive(Clone)]
pub struct Backends {
    docker: Arc<Engine>,
    kubernetes: Option<Arc<Kubernetes>>,
}

impl Backends {
    /// Creates the factory. `owner` labels this gateway's containers, and must be the same after a restart.
    pub fn new(owner: String, docker: DockerOptions) -> Self {
        Self { docker: Arc::new(Engine::new(owner, docker)), kubernetes: None }
    }

    /// Sets the cluster, which [`Runtime::Pods`] requires.
    pub fn in_cluster(self, kubernetes: Option<Arc<Kubernetes>>) -> Self {
        Self { kubernetes, ..self }
    }

    /// Sets the Docker options for all later operations.
    pub fn configure(&self, docker: DockerOptions) {
        self.docker.configure(docker);
    }

    /// Creates a backend. This starts no instance, but pulls the image if it is missing. A new `release` of the same
    /// runtime is a new version.
    pub fn backend(&self, function: &Arc<str>, runtime: &Runtime, release: &str) -> Arc<dyn Backend> {
        let version = BuildHasherDefault::<DefaultHasher>::default().hash_one((runtime, release));
        let engine = self.docker.clone();
        match runtime.clone() {
            Runtime::Process(program) => Tasks::backend(program, version),
            Runtime::Remote(address) => Tasks::backend(Remote(address), version),
            Runtime::Container(container) => {
                Tasks::backend(ContainerRunner { engine, container, left_running: None.into() }, version)
            }
            Runtime::Pods(target) => {
                let kubernetes = self.kubernetes.clone().expect("only a cluster has Deployments");
                Arc::new(PodsBackend::new(kubernetes, target, version))
            }
            Runtime::Image(image) => {
                drop(engine.pull(&image.name, false));
                Tasks::backend(ImageRunner::new(engine, function.clone(), image, version), version)
            }
        }
    }

    /// Pulls an image even if the engine has it, unless it was built locally. New instances wait for the pull.
    pub fn refresh_image(&self, image: &ImageName) {
        drop(self.docker.pull(image, true));
    }

    /// Lists the containers, for [`Backend::survivors`] and [`Backend::started_by_others`].
    pub async fn scan_docker(&self) {
        self.docker.scan().await;
    }

    /// The user's own containers at the last scan, oldest first.
    pub fn containers(&self) -> Vec<ListedContainer> {
        self.docker.lasting_containers()
    }

    /// Removes this gateway's containers that no backend has claimed, if Docker has been used.
    pub async fn sweep_docker(&self) {
        self.docker.sweep().await;
    }
}
