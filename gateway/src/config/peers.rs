//! The gateways of a cluster, and which of them owns each function.

use std::net::SocketAddr;

use preheat_backends::Secret;
use preheat_storage::{Share, ownership_weight};

/// The gateways as this one sees them.
#[derive(Clone, Debug, PartialEq)]
pub struct Peers {
    /// Our own name.
    pub me: String,
    /// Those that functions are shared out among. With none, we serve all.
    pub owners: Vec<Member>,
    /// Every one that may have calls running: those that are starting or leaving too.
    pub all: Vec<Member>,
    /// Whether callers are being sent to us.
    pub is_listed: bool,
    /// It rises with each change, so that of two views the later is known.
    pub epoch: u64,
    /// What they know each other by.
    pub key: Secret,
}

/// One gateway.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// No other has it.
    pub name: String,
    /// Its plain listener.
    pub address: SocketAddr,
}

impl Peers {
    /// The gateway that has this function, unless we do. By rendezvous hashing, so that one that comes or goes moves
    /// only its own share.
    pub fn other_owner(&self, function: &str) -> Option<&Member> {
        let weight = |member: &&Member| ownership_weight(&member.name, function);
        self.owners.iter().max_by_key(weight).filter(|owner| owner.name != self.me)
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = &Member> {
        self.all.iter().filter(|member| member.name != self.me)
    }

    /// Our share in the watching of demand, if we have one.
    pub(crate) fn share(&self) -> Option<Share> {
        let owners = Vec::from_iter(self.owners.iter().map(|owner| owner.name.clone()));
        owners.contains(&self.me).then(|| Share { gateway: self.me.clone(), owners })
    }
}

#[test]
fn functions_are_shared_evenly_and_only_those_of_a_gateway_that_goes_move() {
    let owners = |names: &[&str]| {
        let owners = names.iter().map(|name| Member { name: name.to_string(), address: ([127, 0, 0, 1], 1).into() });
        let key = Secret::new(b"");
        let peers =
            Peers { me: String::new(), owners: owners.collect(), all: Vec::new(), is_listed: true, epoch: 0, key };
        Vec::from_iter((0..3000).map(|function| peers.other_owner(&format!("f{function}")).unwrap().name.clone()))
    };
    let (three, two) = (owners(&["a", "b", "c"]), owners(&["c", "a"]));
    assert!((900..1100).contains(&three.iter().filter(|owner| *owner == "b").count()));
    assert!(three.iter().zip(two).all(|(before, after)| before == "b" || *before == after));
}
