//! The gateways of a cluster, and which of them owns each function.

use std::net::SocketAddr;

use preheat_backends::Secret;
use preheat_storage::{Share, ownership_weight};

/// The gateways as this one sees them.
#[derive(Clone, Debug, PartialEq)]
pub struct Peers {
    /// The name of this gateway.
    pub me: String,
    /// The gateways that the functions are divided among. If there are none, this gateway serves all functions.
    pub owners: Vec<Member>,
    /// Every gateway that may have calls running, including those that are starting or leaving.
    pub all: Vec<Member>,
    /// Whether the cluster sends callers to this gateway.
    pub is_listed: bool,
    /// A number that rises with each change, and so tells which of two views is newer.
    pub epoch: u64,
    /// The shared key with which the gateways authenticate each other.
    pub key: Secret,
}

/// One gateway.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Member {
    /// The gateway's unique name.
    pub name: String,
    /// The address of the gateway's plain HTTP listener.
    pub address: SocketAddr,
}

impl Peers {
    /// Returns the gateway that owns a function, or `None` if this gateway does. Owners are chosen by rendezvous
    /// hashing, so a gateway that joins or leaves moves only its own share of the functions.
    pub fn other_owner(&self, function: &str) -> Option<&Member> {
        let weight = |member: &&Member| ownership_weight(&member.name, function);
        self.owners.iter().max_by_key(weight).filter(|owner| owner.name != self.me)
    }

    pub(crate) fn others(&self) -> impl Iterator<Item = &Member> {
        self.all.iter().filter(|member| member.name != self.me)
    }

    /// Returns this gateway's share in recording demand, or `None` if it is not one of the owners.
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
