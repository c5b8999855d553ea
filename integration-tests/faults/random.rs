//! Seeded random events and faults, through replay's virtual time, before the same oracle.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use fastrand::Rng;
use futures::{StreamExt, TryStreamExt, future::BoxFuture, stream::try_unfold};
use headroom_harness::objects::{self, With};
use headroom_model::{Kind, ResourceVersion, Timestamp, kind, names};
use headroom_replay::{Session, in_virtual_time};
use headroom_runtime::{
    Clock,
    cluster::{Cluster, ClusterError, Freshness, Listed, MemoryCluster, Raw, Replies, Scope, Target, Watched, Write},
};
use parking_lot::Mutex;
use serde_json::json;
use tokio::time::{Instant, sleep, sleep_until};

use super::{
    oracle::{CleanRun, assert_no_harm, default_options},
    world::World,
};

const SEEDS: u64 = 16;
const EVENTS: usize = 60;
const REPORT_INTERVAL: Duration = Duration::from_secs(60);
/// Longer than `degradeTimeMinutes`.
const LONG: Duration = Duration::from_secs(17 * 60);
/// Longer than the longest backoff, and then a report.
const RECOVERY: Duration = Duration::from_secs(180);
const LAGGING: [&Kind; 6] = [kind::NODE, kind::NODE_METRIC, kind::NODE_SLO, kind::POD, kind::QUOTA, kind::CONFIG_MAP];

pub struct Weather {
    rng: Rng,
    /// Every write is turned away, as if the sender did not lead.
    pub is_read_only: bool,
    /// The chance that a request, or one object of a list or watch, meets a fault.
    pub odds: f64,
    pub stalled_until: BTreeMap<&'static Kind, Instant>,
    tried: Vec<(Target, Instant, Write)>,
}

impl Weather {
    fn strikes(&mut self) -> bool {
        self.rng.f64() < self.odds
    }

    fn delay(&mut self) -> Duration {
        Duration::from_millis(if self.strikes() { self.rng.u64(..5000) } else { 0 })
    }

    fn error(&mut self) -> Result<(), ClusterError> {
        match self.strikes().then(|| self.rng.choice([0, 0, 403, 409, 410, 429, 500])).flatten() {
            None => Ok(()),
            Some(0) => Err(ClusterError::Unreachable("cut".into())),
            Some(code) => Err(ClusterError::refused(code, "refused")),
        }
    }
}

#[derive(Clone)]
pub struct Stormy {
    memory: Arc<MemoryCluster>,
    pub weather: Arc<Mutex<Weather>>,
}

impl Stormy {
    pub fn new(memory: Arc<MemoryCluster>, rng: Rng) -> Self {
        let weather =
            Weather { rng, is_read_only: false, odds: 0.0, stalled_until: BTreeMap::new(), tried: Vec::new() };
        Self { memory, weather: Arc::new(Mutex::new(weather)) }
    }
    /// One crossing of the network, which may be slow and may fail.
    async fn cross(&self) -> Result<(), ClusterError> {
        let delay = self.weather.lock().delay();
        if !delay.is_zero() {
            sleep(delay).await;
        }
        self.weather.lock().error()
    }

    fn stream<T: Send + 'static>(&self, kind: &'static Kind, replies: Replies<T>) -> Replies<T> {
        try_unfold((self.clone(), replies), move |(this, mut replies)| async move {
            let Some(reply) = replies.try_next().await? else { return Ok(None) };
            let stalled = this.weather.lock().stalled_until.get(kind).copied();
            if let Some(time) = stalled.filter(|time| *time > Instant::now()) {
                sleep_until(time).await;
            }
            this.cross().await.map(|()| Some((reply, (this, replies))))
        })
        .boxed()
    }
}

impl Cluster for Stormy {
    fn list(&self, scope: &Scope, freshness: Freshness) -> Replies<Listed> {
        self.stream(scope.kind, self.memory.list(scope, freshness))
    }

    fn watch(&self, scope: &Scope, after: ResourceVersion) -> Replies<Watched> {
        self.stream(scope.kind, self.memory.watch(scope, after))
    }

    fn get(&self, target: &Target) -> BoxFuture<'static, Result<Option<Raw>, ClusterError>> {
        let (this, reply) = (self.clone(), self.memory.get(target));
        Box::pin(async move { this.cross().await.and(reply.await) })
    }

    fn write(&self, target: &Target, write: Write) -> BoxFuture<'static, Result<Raw, ClusterError>> {
        if self.weather.lock().is_read_only {
            return Box::pin(async { Err(ClusterError::refused(503, "read-only")) });
        }
        self.weather.lock().tried.push((target.clone(), Instant::now(), write.clone()));
        let (there, back, target) = (self.clone(), self.clone(), target.clone());
        // A task of its own, so that it can land after its sender has given up or died.
        let landing = tokio::spawn(async move {
            there.cross().await?;
            there.memory.write(&target, write).await
        });
        // A reply can be lost or replaced by a proxy's, but a write that is stored is never answered with 403.
        let lost = |error: ClusterError| if error.is(403) { ClusterError::Unreachable("cut".into()) } else { error };
        Box::pin(async move {
            back.weather.lock().error().map_err(lost)?;
            let reply = landing.await.unwrap();
            back.cross().await.map_err(lost).and(reply)
        })
    }
}

struct Run {
    rng: Rng,
    world: World,
    cluster: Stormy,
    session: Session,
}

async fn start(cluster: &Stormy, now: Timestamp) -> Session {
    let controllers = headroom::registry::controllers(&default_options());
    let session = Session::start(controllers, cluster.memory.clone(), Arc::new(cluster.clone()), now).unwrap();
    session.idle().await.unwrap();
    session
}

impl Run {
    async fn new(seed: u64) -> Self {
        let (mut rng, memory) = (Rng::with_seed(seed), Arc::<MemoryCluster>::default());
        let clock = Clock::paused_at("2027-01-01T00:00:00Z".parse().unwrap());
        clock.run();
        let mut world = World::new(memory.clone(), clock);
        // The live read that confirms an absence can take until its deadline to come back.
        world.lag = Duration::from_secs(15);
        world.open();
        let spec = json!({"spec": {"quotaName": "pool", "nodeSelector": {}}});
        world.put(objects::object(kind::QUOTA_PROFILE, "default", "pool").with(spec));
        let cluster = Stormy::new(memory, rng.fork());
        Self { rng, session: start(&cluster, world.clock.now()).await, world, cluster }
    }

    /// Agents go on reporting meanwhile.
    async fn pass(&mut self, duration: Duration) {
        for _ in 0..duration.as_secs() / REPORT_INTERVAL.as_secs() {
            self.world.report();
            self.session.pass(REPORT_INTERVAL).await.unwrap();
        }
    }

    async fn happen(&mut self) {
        let (rng, world) = (&mut self.rng, &mut self.world);
        let node = rng.choice(["busy", "silent", "passing-0", "passing-1"]).unwrap();
        let (quota, pod) = (rng.choice(["team-a", "team-b", "team-c"]).unwrap(), format!("job-{}", rng.u8(..6)));
        let (node_key, pod_key) = (format!("Node/{node}"), format!("Pod/default/{pod}"));
        match rng.u8(..30) {
            0..12 if !world.has(&node_key) => world.add_node(node, rng.u32(100..200)),
            0..2 => world.remove_node(node),
            2 => {
                world.remove_node(node);
                world.add_node(node, rng.u32(100..200));
            }
            3..9 => world.set_use(node, Some(rng.u32(1..20))),
            9..11 => world.set_use(node, None),
            // As a kubelet does when it registers again.
            11 => world.edit(&node_key, json!({"status": {"allocatable": {names::BATCH_CPU: null}}})),
            12..17 if world.has(&pod_key) => world.remove(&pod_key),
            12..17 => world.add_pod(&pod, node, quota),
            17..20 => world.set_quota(quota, rng.u32(1..10)),
            20 => world.remove(&format!("ElasticQuota/default/{quota}")),
            21 => world.backend.remove(&format!("NodeSLO/{node}")),
            22..24 => world.configure(rng.u32(..30)),
            24 => world.put(objects::slo_config(json!({"colocation-config": "{", "resource-threshold-config": "{"}))),
            25..27 => {
                let until = Instant::now() + Duration::from_secs(rng.u64(..60));
                self.cluster.weather.lock().stalled_until.insert(rng.choice(LAGGING).unwrap(), until);
            }
            27 if rng.bool() => {
                self.cluster.weather.lock().stalled_until.insert(rng.choice(LAGGING).unwrap(), Instant::now() + LONG);
                self.pass(LONG).await;
            }
            28 => {
                self.session.stop().await.unwrap();
                self.session = start(&self.cluster, self.world.clock.now()).await;
            }
            _ => world.report(),
        }
        let longest = self.rng.choice([1, 20, 500, 5000]).unwrap();
        self.session.pass(Duration::from_millis(self.rng.u64(..longest))).await.unwrap();
    }

    fn take_tried(&self) -> Vec<(Target, Instant, Write)> {
        let mut tried = std::mem::take(&mut self.cluster.weather.lock().tried);
        tried.retain(|(target, ..)| target.kind != kind::EVENT);
        tried
    }

    /// A storm, and the verdict on it. Returns the writes that were tried.
    async fn weather_a_storm(&mut self) -> String {
        self.cluster.weather.lock().odds = self.rng.choice([0.02, 0.1, 0.3]).unwrap();
        for _ in 0..EVENTS {
            self.happen().await;
        }
        self.cluster.weather.lock().odds = 0.0;
        self.world.configure(self.rng.u32(..30));
        self.pass(RECOVERY).await;

        let tried = self.take_tried();
        assert_no_harm(&self.world, tried.iter().map(|(target, time, write)| (target.key.name(), *time, write.body())));
        assert_eq!(CleanRun::of(&self.world).differences(&self.world), [""; 0]);
        self.pass(2 * RECOVERY).await;
        let late = self.take_tried();
        assert!(late.is_empty(), "writes go on: {late:?}");
        self.world.end_excuses();
        tried.iter().map(|(target, _, write)| format!("{target:?} {write:?}\n")).collect()
    }
}

fn play(seed: u64) -> [String; 2] {
    println!("seed {seed}");
    let storms = async {
        let mut run = Run::new(seed).await;
        [run.weather_a_storm().await, run.weather_a_storm().await]
    };
    in_virtual_time(storms).unwrap()
}

#[test]
fn any_sequence_of_events_and_faults_ends_in_the_clean_runs_state() {
    (0..SEEDS).for_each(|seed| drop(play(seed)));
}

#[test]
fn the_same_seed_gives_the_same_writes() {
    assert!(play(SEEDS) == play(SEEDS));
}
