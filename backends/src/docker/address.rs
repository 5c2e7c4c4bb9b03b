//! Finds a container's address: its own if the gateway is on its network, or else a published port.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket};

use anyhow::{Context, Result};
use bollard::models::{ContainerInspectResponse, EndpointSettings};
use ipnet::IpNet;

use super::engine::{Engine, readable_error};

/// The port that OpenFaaS, Knative and Cloud Run assume.
const DEFAULT_PORT: u16 = 8080;

pub(super) enum Address {
    Direct(SocketAddr),
    /// A published port. Docker accepts connections on it before the container does.
    Published(SocketAddr),
}

/// Returns the exposed TCP port if there is exactly one, or else the default port.
pub(super) fn choose_port(exposed: Option<&[String]>) -> u16 {
    if let [only] = Vec::from_iter(tcp_ports(exposed))[..] { only } else { DEFAULT_PORT }
}

pub(super) fn tcp_ports(exposed: Option<&[String]>) -> impl Iterator<Item = u16> {
    exposed.into_iter().flatten().filter_map(|port| port.strip_suffix("/tcp")?.parse().ok())
}

pub(super) async fn is_on_network(engine: &Engine, network: &str) -> Result<bool> {
    let network = engine.client()?.inspect_network(network, None).await.map_err(readable_error)?;
    let ranges = network.ipam.and_then(|ipam| ipam.config).into_iter().flatten();
    let Some(ours) = ranges.filter_map(|range| range.subnet?.parse().ok()).find_map(own_address_on) else {
        return Ok(false);
    };
    // Another engine on this machine may use the same subnet. So if the engine's networks are private, the gateway is
    // on one only if the network lists the gateway's address as a member.
    let members = network.containers.into_iter().flat_map(HashMap::into_values);
    let mut addresses = members.filter_map(|member| member.ipv4_address?.parse::<IpNet>().ok());
    Ok(!engine.has_private_networks().await? || addresses.any(|member| member.addr() == ours))
}

/// Finds this machine's address on a subnet from the routing table. Connecting a UDP socket sends nothing.
fn own_address_on(subnet: IpNet) -> Option<IpAddr> {
    let socket = UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0)).ok()?;
    let source = socket.connect((subnet.hosts().nth(1)?, DEFAULT_PORT)).and_then(|()| socket.local_addr()).ok()?;
    Some(source.ip()).filter(|source| subnet.contains(source))
}

/// The container's addresses on all its networks.
pub(super) fn all(container: &ContainerInspectResponse) -> HashSet<&str> {
    let networks = container.network_settings.iter().flat_map(|settings| &settings.networks);
    networks.flat_map(HashMap::values).filter_map(|endpoint| endpoint.ip_address.as_deref()).collect()
}

pub(super) async fn find(engine: &Engine, container: &ContainerInspectResponse, port: u16) -> Result<Address> {
    let settings = container.network_settings.clone().unwrap_or_default();
    let networks = settings.networks.unwrap_or_default();
    if networks.contains_key("host") {
        return Ok(Address::Direct((Ipv4Addr::LOCALHOST, port).into()));
    }
    let routed = |endpoint: &EndpointSettings| {
        let address: IpAddr = endpoint.ip_address.as_ref()?.parse().ok()?;
        own_address_on(IpNet::new(address, endpoint.ip_prefix_len?.try_into().ok()?).ok()?).map(|_| address)
    };
    let mut direct = None;
    for (network, endpoint) in &networks {
        if let Some(address) = routed(endpoint)
            && (!engine.has_private_networks().await? || is_on_network(engine, network).await?)
        {
            direct = Some(Address::Direct((address, port).into()));
            break;
        }
    }
    let bindings = settings.ports.and_then(|mut ports| ports.remove(&format!("{port}/tcp"))).flatten();
    let published = bindings.into_iter().flatten().find_map(|binding| {
        let host: Ipv4Addr = binding.host_ip?.parse().ok()?;
        let host = if host.is_unspecified() { Ipv4Addr::LOCALHOST } else { host };
        Some(Address::Published((host, binding.host_port?.parse().ok()?).into()))
    });
    (if engine.options().publish_ports { published.or(direct) } else { direct.or(published) })
        .with_context(|| format!("the gateway shares no network with the container, and port {port} is not published"))
}
