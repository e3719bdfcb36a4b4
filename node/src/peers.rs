//! Answers other members' requests, and makes those that are not about one job.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use covey_mesh::{Stream, frame};
use covey_protocol::{Answer, NodeId, Request};
use futures_util::future::join_all;
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, mpsc};
use tokio::time::{Instant, timeout};

use crate::api::present::{self, Detail};
use crate::api::views::JobView;
use crate::node::Node;

/// Other members are asked at most this often, and a page waits no longer than this for them.
const ACTIVITY_PERIOD: Duration = Duration::from_millis(500);
const SHARED_JOBS: u32 = 20;

/// The jobs that other members have asked for, as last fetched.
#[derive(Default)]
pub struct Activity(Mutex<Option<(Instant, Vec<JobView>)>>);

#[derive(Serialize, Deserialize)]
struct Snapshot {
    now: f64,
    jobs: Vec<JobView>,
}

pub async fn answer_all(node: Arc<Node>, mut requests: mpsc::Receiver<(NodeId, Stream)>) {
    while let Some((from, stream)) = requests.recv().await {
        let answering = answer(node.clone(), from, stream);
        tokio::spawn(node.stop.clone().run_until_cancelled_owned(answering));
    }
}

pub async fn ask(node: &Node, peer: NodeId, request: Request) -> Result<String> {
    let mut stream = node.mesh.open(peer).await?;
    frame::write(&mut stream, &request).await?;
    frame::read::<Answer>(&mut stream).await?.map_err(|why| anyhow!(why))
}

impl Activity {
    pub async fn of_peers(&self, node: &Node) -> Vec<JobView> {
        let mut last = self.0.lock().await;
        if let Some((_, jobs)) = last.as_ref().filter(|(at, _)| at.elapsed() < ACTIVITY_PERIOD) {
            return jobs.clone();
        }
        let fetch = async |peer: covey_mesh::Peer| {
            let json = timeout(ACTIVITY_PERIOD, ask(node, peer.id, Request::Activity)).await;
            let Snapshot { now, mut jobs } = serde_json::from_str(&json.ok()?.ok()?).ok()?;
            jobs.iter_mut().for_each(|job| present::shift_clock(job, covey_jobs::now() - now));
            Some(jobs)
        };
        let fetched = join_all(node.mesh.peers().into_iter().map(fetch)).await;
        let jobs: Vec<JobView> = fetched.into_iter().flatten().flatten().collect();
        last.insert((Instant::now(), jobs)).1.clone()
    }
}

async fn answer(node: Arc<Node>, from: NodeId, mut stream: Stream) {
    let answer = match frame::read(&mut stream).await {
        Ok(Request::Job(message)) => return node.jobs.receive(from, message, stream).await,
        Ok(Request::Activity) => snapshot(&node),
        Ok(Request::Control(control)) => {
            node.computer.control(&node.jobs, control).map(|()| String::new())
        }
        Err(error) if error.kind() == std::io::ErrorKind::Unsupported => {
            Err(anyhow!("{} has an older Covey. Update it there.", node.jobs.advert().name))
        }
        Err(_) => return,
    };
    let answer: Answer = answer.map_err(|error| format!("{error:#}"));
    frame::write(&mut stream, &answer).await.ok();
}

fn snapshot(node: &Node) -> Result<String> {
    let jobs = present::jobs(node, &node.jobs.recent(SHARED_JOBS)?, Detail::Anonymous);
    Ok(serde_json::to_string(&Snapshot { now: covey_jobs::now(), jobs })?)
}
