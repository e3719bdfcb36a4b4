//! Starts the parts of a node in order, and stops them again.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use covey_jobs::{Jobs, Prepared, Setup};
use covey_mesh::Mesh;
use covey_models::ModelStore;
use covey_outbound::{Departure, Outbound};
use covey_store::{Home, NodeLock, Store};
use tokio::net::TcpListener;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::api::{self, Access};
use crate::cli::Up;
use crate::computer::ThisComputer;
use crate::config::Config;
use crate::peers::{self, Activity};

/// How long requests under way get to finish.
const DRAIN_TIME: Duration = Duration::from_secs(1);

/// Everything that routes and peers' requests work with.
pub struct Node {
    pub home: Home,
    pub store: Store,
    pub outbound: Outbound,
    pub models: ModelStore,
    pub computer: Arc<ThisComputer>,
    pub mesh: Mesh,
    pub jobs: Jobs,
    pub access: Access,
    pub activity: Activity,
    pub http: SocketAddr,
    pub stop: CancellationToken,
}

pub struct RunningNode {
    pub node: Arc<Node>,
    server: JoinHandle<()>,
    _lock: NodeLock,
}

impl RunningNode {
    pub async fn start(home: Home, flags: Up) -> Result<Self> {
        let lock = home.lock()?;
        let config = Config::load(&home, flags)?;
        let store = Store::open(&home)?;
        let listener = TcpListener::bind(config.http).await.with_context(|| {
            format!("Could not serve HTTP on {}; choose another port with --http", config.http)
        })?;
        let options = covey_mesh::Options { listen: config.listen, mdns: config.mdns };

        let outbound = Outbound::new(record_in(store.clone()));
        let models = ModelStore::open(home.models())?;
        let program = std::env::current_exe()?;
        let setup =
            Setup { home: home.clone(), store: store.clone(), outbound: outbound.clone(), program };
        let computer = Arc::new(ThisComputer::new(setup.clone(), models.clone(), config)?);
        let prepared = Prepared::new(setup, computer.facts())?;
        let (mesh, requests) = Mesh::start(options, store.clone(), prepared.advert())?;
        let node = Arc::new(Node {
            access: Access::new(&home, store.clone())?,
            jobs: prepared.start(mesh.clone())?,
            http: listener.local_addr()?,
            activity: Activity::default(),
            stop: CancellationToken::new(),
            home,
            store,
            outbound,
            models,
            computer,
            mesh,
        });

        let watch = node.computer.clone().watch(node.jobs.clone());
        tokio::spawn(node.stop.clone().run_until_cancelled_owned(watch));
        let answer = peers::answer_all(node.clone(), requests);
        tokio::spawn(node.stop.clone().run_until_cancelled_owned(answer));
        let server = tokio::spawn(api::serve(node.clone(), listener));
        lock.publish(node.http)?;
        Ok(Self { node, server, _lock: lock })
    }

    pub async fn shut_down(self) {
        self.node.stop.cancel();
        self.node.jobs.shut_down().await;
        self.node.mesh.shut_down().await;
        tokio::time::timeout(DRAIN_TIME, self.server).await.ok();
    }
}

fn record_in(store: Store) -> impl Fn(Departure) + Send + Sync {
    move |departure| {
        if let Err(error) = store.record_departure(&departure.url, &departure.purpose) {
            tracing::error!("could not record a request to {}: {error}", departure.host);
        }
    }
}
