//! What a function runs as, and the backend for it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use crate::docker::{ContainerRunner, Engine, ImageRunner};
use crate::kubernetes::Pods;
use crate::remote::Remote;
use crate::tasks::Tasks;
use crate::{Backend, Container, DockerOptions, Image, ImageName, Kubernetes, Program, Target};

/// What a function's instances are.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Runtime {
    /// Local processes.
    Process(Arc<Program>),
    /// Containers that are made and removed.
    Image(Arc<Image>),
    /// One container of the user's, which is started and stopped.
    Container(Container),
    /// A service at this `host:port`, which something else runs.
    Remote(String),
    /// The pods of a Deployment.
    Pods(Target),
}

impl Runtime {
    /// Whether it takes a Docker engine.
    pub fn needs_docker(&self) -> bool {
        matches!(self, Self::Image(_) | Self::Container(_))
    }
}

/// Makes backends, and holds what they share. Docker is not contacted until a function needs it.
#[derive(Clone)]
pub struct Backends {
    docker: Arc<Engine>,
    kubernetes: Option<Arc<Kubernetes>>,
}

impl Backends {
    /// `owner` marks this gateway's containers, and must be the same after a restart.
    pub fn new(owner: String, docker: DockerOptions) -> Self {
        Self { docker: Arc::new(Engine::new(owner, docker)), kubernetes: None }
    }

    /// Without this, no function has pods.
    pub fn in_cluster(self, kubernetes: Option<Arc<Kubernetes>>) -> Self {
        Self { kubernetes, ..self }
    }

    /// Takes new options for what is done from now on.
    pub fn configure(&self, docker: DockerOptions) {
        self.docker.configure(docker);
    }

    /// Starts nothing, but pulls an image that is missing. A new `release` of the same runtime is a new version.
    pub fn backend(&self, function: &Arc<str>, runtime: &Runtime, release: &str) -> Arc<dyn Backend> {
        let version = BuildHasherDefault::<DefaultHasher>::default().hash_one((runtime, release));
        let engine = self.docker.clone();
        match runtime.clone() {
            Runtime::Process(program) => Tasks::backend(program, version),
            Runtime::Remote(address) => Tasks::backend(Remote(address), version),
            Runtime::Container(container) => Tasks::backend(ContainerRunner { engine, container }, version),
            Runtime::Pods(target) => {
                let kubernetes = self.kubernetes.clone().expect("only a cluster has Deployments");
                Arc::new(Pods::new(kubernetes, target, version))
            }
            Runtime::Image(image) => {
                drop(engine.pull(&image.name, false));
                Tasks::backend(ImageRunner::new(engine, function.clone(), image, version), version)
            }
        }
    }

    /// Pulls an image even if the engine has it, unless it was built there. Starts wait for this.
    pub fn pull_again(&self, image: &ImageName) {
        drop(self.docker.pull(image, true));
    }

    /// Looks at which containers are running, for [`Backend::survivors`] and [`Backend::started_by_others`].
    pub async fn survey_docker(&self) {
        self.docker.survey().await;
    }

    /// Removes this gateway's containers that no backend has claimed, if Docker has been used.
    pub async fn sweep_docker(&self) {
        self.docker.sweep().await;
    }
}
