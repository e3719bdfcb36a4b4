//! What is true of this computer: its owner's choices, its models and engines, and its sensors.

use std::io::ErrorKind;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Context, Result};
use covey_attached::Server;
use covey_diagnostics::KeepAwake;
use covey_jobs::{Facts, Jobs, Setup};
use covey_models::ModelStore;
use covey_process::Child;
use covey_protocol::{ComputerName, Control, Engine, Hardware, Kind, Standing};
use covey_scheduler::{Conditions, Installed};
use covey_store::write_private;
use futures_util::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::task::block_in_place;

use crate::config::{self, Config};

const PAUSED: &str = "paused";
const SENSOR_PERIOD: Duration = Duration::from_secs(2);
/// Free memory never rests, so it is advertised in steps.
const MEMORY_STEP: u64 = 64 << 20;
/// With less disk than this, a computer takes no new work.
const DISK_RESERVE: u64 = 64 << 20;
const GUESSED_GFLOPS_PER_CORE: f64 = 60.0;

pub struct ThisComputer {
    setup: Setup,
    models: ModelStore,
    hardware: Hardware,
    state: Mutex<State>,
}

struct State {
    config: Config,
    paused: bool,
    /// Each with its trouble, if its last health check failed.
    servers: Vec<(Server, Option<String>)>,
    gflops: Option<f64>,
    sensors: Sensors,
}

#[derive(Default)]
struct Sensors {
    free_memory_bytes: u64,
    on_battery: bool,
    disk_full: bool,
    /// Readings in a row that found another program on the GPU.
    gpu_readings: u32,
}

impl ThisComputer {
    pub fn new(setup: Setup, models: ModelStore, config: Config) -> Result<Self> {
        let path = setup.home.engines();
        let servers: Vec<Server> = match std::fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Vec::new(),
            json => serde_json::from_slice(&json?)
                .with_context(|| format!("Correct or delete {}", path.display()))?,
        };
        let state = State {
            config,
            paused: setup.store.get(PAUSED)?.unwrap_or_default(),
            servers: servers.into_iter().map(|server| (server, None)).collect(),
            gflops: None,
            sensors: Sensors::default(),
        };
        let hardware = covey_diagnostics::probe();
        let computer = Self { setup, models, hardware, state: Mutex::new(state) };
        computer.state().gflops = computer.setup.store.get(&computer.calibration_name())?;
        computer.read_sensors(false);
        Ok(computer)
    }

    pub fn config(&self) -> Config {
        self.state().config.clone()
    }

    pub fn servers(&self) -> Vec<(Server, Option<String>)> {
        self.state().servers.clone()
    }

    pub fn facts(&self) -> Facts {
        self.facts_of(&self.state())
    }

    /// Tells the runner of any change, such as a model that was just installed.
    pub fn refresh(&self, jobs: &Jobs) {
        // Held throughout, so that older facts never arrive after newer ones.
        let state = self.state();
        jobs.set_facts(self.facts_of(&state));
    }

    pub fn control(&self, jobs: &Jobs, control: Control) -> Result<()> {
        match control {
            Control::Pause | Control::Resume => {
                let paused = control == Control::Pause;
                self.setup.store.set(PAUSED, &paused)?;
                self.state().paused = paused;
            }
            Control::Rename(name) => {
                config::save_setting(&self.setup.home, "name", name.to_string().into())?;
                self.state().config.name = Some(name);
            }
        }
        self.refresh(jobs);
        Ok(())
    }

    pub fn set_takes(&self, jobs: &Jobs, kinds: Vec<Kind>) -> Result<()> {
        let names = kinds.iter().map(Kind::to_string).collect();
        config::save_setting(&self.setup.home, "takes", toml_edit::Value::Array(names))?;
        self.state().config.takes = kinds;
        self.refresh(jobs);
        Ok(())
    }

    pub fn change_servers(&self, jobs: &Jobs, change: impl FnOnce(&mut Vec<Server>)) -> Result<()> {
        let mut state = self.state();
        let mut servers: Vec<Server> = state.servers.iter().map(|(s, _)| s.clone()).collect();
        change(&mut servers);
        write_private(&self.setup.home.engines(), &serde_json::to_string_pretty(&servers)?)?;
        let trouble = |server: &Server| {
            state.servers.iter().find(|(old, _)| old == server).and_then(|(_, t)| t.clone())
        };
        state.servers = servers.iter().map(|server| (server.clone(), trouble(server))).collect();
        jobs.set_facts(self.facts_of(&state));
        Ok(())
    }

    /// Keeps the facts fresh.
    pub async fn watch(self: Arc<Self>, jobs: Jobs) {
        let sense = async {
            loop {
                self.calibrate_once(&jobs).await;
                tokio::time::sleep(SENSOR_PERIOD).await;
                block_in_place(|| self.read_sensors(jobs.is_working()));
                self.refresh(&jobs);
            }
        };
        let check = async {
            loop {
                self.check_servers(&jobs).await;
                tokio::time::sleep(SENSOR_PERIOD).await;
            }
        };
        tokio::join!(sense, check, stay_awake_while_working(&jobs));
    }

    fn facts_of(&self, state: &State) -> Facts {
        let State { config, sensors, .. } = state;
        let installed = self.models.installed();
        let built_in = installed.iter().map(|model| Installed {
            info: model.info.clone(),
            engine: Engine::built_in(),
            trouble: None,
        });
        let attached = state.servers.iter().flat_map(|(server, trouble)| {
            let Server { name, slots, outside, .. } = server;
            let engine = Engine { name: name.clone(), slots: *slots, outside: *outside };
            let offer =
                move |info| Installed { info, engine: engine.clone(), trouble: trouble.clone() };
            server.offered().into_iter().map(offer)
        });
        let standing = match sensors {
            _ if state.paused => Standing::Paused,
            Sensors { disk_full: true, .. } => Standing::DiskFull,
            Sensors { gpu_readings: 2.., .. } => Standing::GpuInUse,
            _ => Standing::Ready,
        };
        let guessed_gflops = GUESSED_GFLOPS_PER_CORE * f64::from(self.hardware.cores);
        Facts {
            name: config.name.clone().unwrap_or_else(host_name),
            hardware: self.hardware.clone(),
            on_battery: sensors.on_battery,
            takes: config.takes.clone(),
            conditions: Conditions {
                models: built_in.chain(attached).collect(),
                standing,
                free_memory_bytes: sensors.free_memory_bytes,
                gflops: state.gflops.unwrap_or(guessed_gflops),
                unload_after_s: config.unload_after_s.into(),
            },
            folders: installed.iter().map(|m| (m.info.digest.clone(), m.folder.clone())).collect(),
            servers: state.servers.iter().map(|(server, _)| server.clone()).collect(),
        }
    }

    fn read_sensors(&self, working: bool) {
        let free_memory_bytes = covey_diagnostics::free_memory();
        let free_disk = covey_diagnostics::free_disk(self.setup.home.root());
        let on_battery = covey_diagnostics::on_battery();
        // While Covey works, its own load cannot be told from another program's.
        let gpu_in_use =
            !working && !self.hardware.gpus.is_empty() && covey_diagnostics::gpu_in_use();

        let sensors = &mut self.state().sensors;
        if sensors.free_memory_bytes.abs_diff(free_memory_bytes) >= MEMORY_STEP {
            sensors.free_memory_bytes = free_memory_bytes;
        }
        sensors.on_battery = on_battery;
        sensors.disk_full = free_disk.is_some_and(|free| free < DISK_RESERVE);
        sensors.gpu_readings = if gpu_in_use { sensors.gpu_readings.saturating_add(1) } else { 0 };
    }

    async fn check_servers(&self, jobs: &Jobs) {
        let check = async |(server, _): (Server, _)| {
            let health = server.check(&self.setup.outbound).await;
            (server, health)
        };
        for (server, health) in join_all(self.servers().into_iter().map(check)).await {
            for (_, trouble) in self.state().servers.iter_mut().filter(|(s, _)| *s == server) {
                *trouble = health.clone().err();
            }
            if let Some(models) = health.ok().filter(|models| *models != server.models) {
                let update = |servers: &mut Vec<Server>| {
                    servers
                        .iter_mut()
                        .filter(|s| **s == server)
                        .for_each(|s| s.models = models.clone());
                };
                self.change_servers(jobs, update).unwrap_or_else(|e| tracing::warn!("{e:#}"));
            }
        }
        self.refresh(jobs);
    }

    /// Measures this computer once it has a model to run and nothing else to do.
    async fn calibrate_once(&self, jobs: &Jobs) {
        if self.state().gflops.is_some() || jobs.is_working() || self.models.installed().is_empty()
        {
            return;
        }
        let measure = async {
            let mut command = tokio::process::Command::new(&self.setup.program);
            command.arg("worker");
            let (mut child, mut printed) = (Child::spawn(command)?, String::new());
            child.stdout.as_mut().context("no output")?.read_to_string(&mut printed).await?;
            child.wait().await?;
            let gflops: f64 = printed.trim().parse()?;
            self.setup.store.set(&self.calibration_name(), &gflops)?;
            anyhow::Ok(gflops)
        };
        let guess = self.facts().conditions.gflops;
        let measured = measure.await.inspect_err(|e| tracing::warn!("calibration failed: {e:#}"));
        self.state().gflops = Some(measured.unwrap_or(guess));
    }

    /// New hardware or a new version is measured again.
    fn calibration_name(&self) -> String {
        let Hardware { processor, cores, gpus, .. } = &self.hardware;
        let gpus: Vec<&str> = gpus.iter().filter(|gpu| gpu.usable).map(|gpu| &*gpu.name).collect();
        format!("calibration {} {cores} {processor} {gpus:?}", env!("CARGO_PKG_VERSION"))
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

async fn stay_awake_while_working(jobs: &Jobs) {
    let (mut changes, mut awake) = (jobs.changes(), None);
    while changes.changed().await.is_ok() {
        awake = jobs.is_working().then(|| awake.take().unwrap_or_else(KeepAwake::new));
        // A batch should not take and drop the system's lock between every two pieces.
        tokio::time::sleep(SENSOR_PERIOD).await;
    }
}

fn host_name() -> ComputerName {
    let name = covey_diagnostics::host_name().parse();
    name.unwrap_or_else(|_| "computer".parse().expect("it is a valid name"))
}
