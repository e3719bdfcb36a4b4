//! Announces this node over mDNS, and collects hints about where others are.

use std::collections::BTreeSet;
use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use covey_protocol::{Advert, NodeId};
use mdns_sd::{IfKind, ResolvedService, ServiceDaemon, ServiceEvent, ServiceInfo};

use crate::state::Shared;

const SERVICE: &str = "_covey._udp.local.";
/// Anyone on the network can announce, so what is kept is bounded.
const MAX_NEARBY: usize = 256;
const MAX_ADDRESSES: usize = 16;

/// All that a stranger on the network may learn.
#[derive(Clone, PartialEq)]
struct Announcement {
    id: NodeId,
    properties: [(&'static str, String); 5],
}

/// Says goodbye to the network when dropped.
struct Daemon(ServiceDaemon);

pub async fn run(shared: Arc<Shared>) {
    let discover = async {
        let daemon = Daemon(ServiceDaemon::new()?);
        if !shared.listen.ip().is_unspecified() {
            daemon.0.disable_interface(IfKind::All)?;
            daemon.0.enable_interface(shared.listen.ip())?;
        } else if shared.listen.is_ipv4() {
            daemon.0.disable_interface(IfKind::IPv6)?;
        }
        tokio::try_join!(announce(&shared, &daemon.0), browse(&shared, &daemon.0))
    };
    if let Err(error) = discover.await {
        tracing::warn!("mDNS stopped ({error}); join other computers with --address");
    }
}

async fn announce(shared: &Shared, daemon: &ServiceDaemon) -> mdns_sd::Result<()> {
    let mut membership = shared.membership_changed.subscribe();
    let mut advert = shared.advert.clone();
    let mut announced: Option<Announcement> = None;
    loop {
        let id = shared.identity().id();
        let current = Announcement::new(id, &advert.borrow_and_update());
        if announced.as_ref() != Some(&current) {
            if let Some(old) = announced.filter(|old| old.id != current.id) {
                daemon.unregister(old.service(shared.listen)?.get_fullname())?;
            }
            daemon.register(current.service(shared.listen)?)?;
            announced = Some(current);
        }
        tokio::select! {
            Ok(()) = membership.changed() => {}
            Ok(()) = advert.changed() => {}
        }
    }
}

async fn browse(shared: &Shared, daemon: &ServiceDaemon) -> mdns_sd::Result<()> {
    loop {
        let events = daemon.browse(SERVICE)?;
        while let Ok(event) = events.recv_async().await {
            let nearby = &mut shared.state().nearby;
            match event {
                ServiceEvent::ServiceResolved(service) if nearby.len() < MAX_NEARBY => {
                    nearby.extend(hint(&service).map(|hint| (service.fullname, hint)));
                    shared.dial_now.notify_one();
                }
                ServiceEvent::ServiceRemoved(_, name) => drop(nearby.remove(&name)),
                _ => {}
            }
        }
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

fn hint(service: &ResolvedService) -> Option<(NodeId, Vec<SocketAddr>)> {
    let id = service.get_property_val_str("id")?.parse().ok()?;
    let ips: BTreeSet<IpAddr> = service.addresses.iter().map(|ip| ip.to_ip_addr()).collect();
    let addresses = ips.into_iter().take(MAX_ADDRESSES).map(|ip| (ip, service.port).into());
    Some((id, addresses.collect()))
}

impl Announcement {
    fn new(id: NodeId, advert: &Advert) -> Self {
        let gpu = advert.hardware.gpus.first().map(|gpu| format!("{:?}", gpu.kind).to_lowercase());
        let kinds: BTreeSet<_> = advert.models.iter().map(|m| m.info.kind.to_string()).collect();
        let memory_gb = advert.hardware.memory_bytes.div_ceil(1 << 30).next_power_of_two();
        let properties = [
            ("id", id.to_string()),
            ("version", covey_protocol::VERSION.to_string()),
            ("gpu", gpu.unwrap_or_else(|| "none".to_owned())),
            ("memory", memory_gb.to_string()),
            ("kinds", Vec::from_iter(kinds).join(",")),
        ];
        Self { id, properties }
    }

    fn service(&self, listen: SocketAddr) -> mdns_sd::Result<ServiceInfo> {
        // Never the real host name: macOS renames the computer when it sees a second claim to it.
        let name = format!("covey-{}", &self.id.to_string()[..16]);
        let host = format!("{name}.local.");
        let every_address = listen.ip().is_unspecified();
        let ips = if every_address { Vec::new() } else { vec![listen.ip()] };
        let info =
            ServiceInfo::new(SERVICE, &name, &host, &ips[..], listen.port(), &self.properties[..])?;
        Ok(if every_address { info.enable_addr_auto() } else { info })
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.0.shutdown().ok();
    }
}
