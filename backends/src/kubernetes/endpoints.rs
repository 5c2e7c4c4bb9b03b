//! Which pods a Service has, from its EndpointSlices.

use std::collections::{BTreeMap, HashMap};
use std::net::{IpAddr, SocketAddr};

use preheat_cluster::{Key, Object};
use serde_json::Value;

pub(super) const SERVICE_LABEL: &str = "kubernetes.io/service-name";

/// One that has an address.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Pod {
    /// Its name.
    pub name: String,
    /// Where it is called.
    pub address: SocketAddr,
    /// Whether it takes new calls.
    pub is_ready: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Slice {
    pub(super) service: String,
    pub(super) version: u64,
    ports: Vec<(String, u16)>,
    /// Name, address, and whether it is ready.
    endpoints: Vec<(String, IpAddr, bool)>,
}

/// By Service, and then by their own names.
#[derive(Default)]
pub(super) struct Endpoints(HashMap<Key, BTreeMap<String, Slice>>);

impl Slice {
    pub(super) fn read(object: &Object) -> Option<Self> {
        let port = |port: &Value| {
            let number =
                port["port"].as_u64().filter(|_| port["protocol"].as_str().is_none_or(|kind| kind == "TCP"))?;
            Some((port["name"].as_str().unwrap_or_default().to_owned(), number.try_into().ok()?))
        };
        let endpoint = |endpoint: &Value| {
            let address: IpAddr = endpoint["addresses"][0].as_str()?.parse().ok()?;
            let is = |condition: &str| endpoint["conditions"][condition].as_bool();
            // `ready` alone is always true under `publishNotReadyAddresses`.
            let is_ready = is("serving").or(is("ready")).unwrap_or(true) && is("terminating") != Some(true);
            Some((
                endpoint["targetRef"]["name"].as_str().map_or_else(|| address.to_string(), String::from),
                address,
                is_ready,
            ))
        };
        Some(Self {
            service: object.labels.get(SERVICE_LABEL)?.clone(),
            version: object.version,
            ports: object.list("/ports").iter().filter_map(port).collect(),
            endpoints: object.list("/endpoints").iter().filter_map(endpoint).collect(),
        })
    }

    fn port(&self, wanted: Option<&str>) -> Option<u16> {
        let named = |name: &str| self.ports.iter().find(|port| port.0 == name).map(|port| port.1);
        match (wanted, &self.ports[..]) {
            (Some(wanted), _) => wanted.parse().ok().or_else(|| named(wanted)),
            (None, [(_, only)]) => Some(*only),
            (None, _) => named("http"),
        }
    }
}

impl Endpoints {
    pub(super) fn replace(&mut self, key: &Key, was: Option<&Slice>, is: Option<&Slice>) {
        let service = |slice: &Slice| Key::new(&key.namespace, &slice.service);
        if let Some(service) = was.map(service)
            && let Some(slices) = self.0.get_mut(&service)
            && slices.remove(&key.name).is_some()
            && slices.is_empty()
        {
            self.0.remove(&service);
        }
        if let Some(slice) = is {
            self.0.entry(service(slice)).or_default().insert(key.name.clone(), slice.clone());
        }
    }

    /// The error says what is wrong with the Service.
    pub(super) fn of(&self, service: &Key, port: Option<&str>) -> Result<Vec<Pod>, String> {
        let missing = || {
            format!("there is no Service {service} with a selector; make one, or name another in com.preheat.service")
        };
        let unclear = || format!("name one of the ports of the Service {service} in com.preheat.port");
        pods(self.0.get(service).ok_or_else(missing)?.values(), port).ok_or_else(unclear)
    }
}

/// In order of name, and each once: a pod is in two slices while it moves, or if it has two addresses.
/// Nothing if there are pods, but none has the port.
pub(super) fn pods<'a>(slices: impl Iterator<Item = &'a Slice>, port: Option<&str>) -> Option<Vec<Pod>> {
    let (mut pods, mut has_any) = (Vec::new(), false);
    for slice in slices {
        has_any |= !slice.endpoints.is_empty();
        let Some(port) = slice.port(port) else { continue };
        let pod =
            |(name, address, is_ready): (String, IpAddr, bool)| Pod { name, address: (address, port).into(), is_ready };
        pods.extend(slice.endpoints.iter().cloned().map(pod));
    }
    pods.sort_by(|one, other| {
        (&one.name, one.address, one.is_ready).cmp(&(&other.name, other.address, other.is_ready))
    });
    pods.dedup_by(|later, earlier| later.name == earlier.name);
    (!has_any || !pods.is_empty()).then_some(pods)
}

#[test]
fn a_pod_is_listed_once_and_is_ready_only_while_it_serves_and_stays() {
    let slice = |address: &str, conditions: Value, ports: Value| {
        let endpoints =
            serde_json::json!([{ "addresses": [address], "conditions": conditions, "targetRef": { "name": "a" } }]);
        let body = serde_json::json!({ "endpoints": endpoints, "ports": ports });
        Slice::read(&Object { labels: [(SERVICE_LABEL.into(), "s".into())].into(), body, ..Object::default() }).unwrap()
    };
    let ports = serde_json::json!([{ "name": "metrics", "port": 9090 }, { "name": "http", "port": 80 }]);
    for (conditions, is_ready) in [
        (r#"{}"#, true),
        (r#"{"ready": true, "serving": false}"#, false),
        (r#"{"ready": true, "serving": true, "terminating": true}"#, false),
    ] {
        let both =
            ["2001:db8::1", "192.0.2.1"].map(|address| slice(address, conditions.parse().unwrap(), ports.clone()));
        let pod = Pod { name: "a".into(), address: "192.0.2.1:80".parse().unwrap(), is_ready };
        assert_eq!(pods(both.iter(), None), Some(vec![pod]));
        assert_eq!(pods(both.iter(), Some("metrics")).unwrap()[0].address.port(), 9090);
        assert_eq!(pods(both.iter(), Some("grpc")), None);
    }
}
