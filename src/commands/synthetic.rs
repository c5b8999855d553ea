//! A generated week of a small made-up fleet, for trying `advise` and `replay` with no cluster. It is always the same.

use std::f64::consts::TAU;

use fastrand::Rng;
use headroom_model::{Key, Timestamp, names};
use jiff::SignedDuration;
use serde_json::{Value, json};

pub const NAME: &str = "a synthetic week";

/// A Monday, at midnight.
const START: Timestamp = Timestamp::constant(1_767_571_200, 0);
const STEP_MINUTES: i64 = 5;
const DAY: i64 = 24 * 60;
/// One agent stops reporting on Thursday, from 03:00 to 05:00.
const OUTAGE: (&str, std::ops::Range<i64>) = ("web-2", 3 * DAY + 180..3 * DAY + 300);

struct Pool {
    name: &'static str,
    nodes: usize,
    cores: f64,
    gibibytes: f64,
    cpu: Pattern,
    memory: Pattern,
}

/// Usage above batch priority, in shares of capacity.
struct Pattern {
    base: f64,
    /// Added in the afternoon.
    daily: f64,
    /// The size of a random walk's steps.
    noise: f64,
    /// The most that a burst adds.
    burst: f64,
}

const fn pattern(base: f64, daily: f64, noise: f64, burst: f64) -> Pattern {
    Pattern { base, daily, noise, burst }
}

#[rustfmt::skip]
const POOLS: [Pool; 4] = [
    Pool { name: "general", nodes: 3, cores: 32.0, gibibytes: 128.0, cpu: pattern(0.16, 0.12, 0.012, 0.06), memory: pattern(0.30, 0.05, 0.004, 0.02) },
    Pool { name: "web", nodes: 4, cores: 64.0, gibibytes: 256.0, cpu: pattern(0.10, 0.30, 0.012, 0.04), memory: pattern(0.26, 0.10, 0.003, 0.01) },
    Pool { name: "database", nodes: 3, cores: 64.0, gibibytes: 512.0, cpu: pattern(0.18, 0.04, 0.005, 0.0), memory: pattern(0.44, 0.01, 0.001, 0.0) },
    Pool { name: "ci", nodes: 3, cores: 48.0, gibibytes: 192.0, cpu: pattern(0.05, 0.05, 0.010, 0.30), memory: pattern(0.15, 0.03, 0.004, 0.18) },
];

/// What each node's batch pod requests, as a share of capacity.
const BATCH_REQUEST: f64 = 0.1;
const SYSTEM_USAGE: f64 = 0.02;

struct Machine {
    name: String,
    pool: &'static Pool,
    size: f64,
    walk: f64,
    /// The height of the present burst, from 0 to 1, and the minute at which it ends.
    burst: (f64, i64),
}

/// Watch events with times, one on each line. The ConfigMap has the default thresholds, and a rule for three pools.
pub fn week(slo_config: &Key) -> String {
    let rule = |pool: &Pool| json!({"name": pool.name, "nodeSelector": {"matchLabels": {"pool": pool.name}}});
    let config = json!({"enable": true, "nodeConfigs": Vec::from_iter(POOLS[1..].iter().map(rule))});
    let (mut events, mut random, mut machines) = (String::new(), Rng::with_seed(1), Vec::new());
    let mut emit = |minute, object: String| {
        let time = START + SignedDuration::from_mins(minute);
        events += &format!("{{\"type\":\"MODIFIED\",\"time\":\"{time}\",\"object\":{object}}}\n");
    };
    let data = json!({"data": {"colocation-config": config.to_string()}});
    emit(0, object("ConfigMap", slo_config, data));
    for (pool, number) in POOLS.iter().flat_map(|pool| (1..=pool.nodes).map(move |number| (pool, number))) {
        let (name, size) = (format!("{}-{number}", pool.name), 0.85 + 0.3 * random.f64());
        machines.push(Machine { name, pool, size, walk: 0.0, burst: (0.0, 0) });
    }
    machines.iter().flat_map(Machine::objects).for_each(|object| emit(0, object));
    for minute in (0..=7 * DAY).step_by(STEP_MINUTES as usize) {
        for machine in &mut machines {
            if machine.name != OUTAGE.0 || !OUTAGE.1.contains(&minute) {
                emit(minute, machine.report(minute, &mut random));
            }
        }
    }
    events
}

fn object(kind: &str, key: &Key, mut body: Value) -> String {
    let head =
        json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": key.name(), "namespace": key.namespace()}});
    json_patch::merge(&mut body, &head);
    body.to_string()
}

impl Machine {
    /// In millicores and MiB.
    fn amounts(&self, cpu: f64, memory: f64) -> (i64, i64) {
        ((cpu * self.pool.cores * 1000.0) as i64, (memory * self.pool.gibibytes * 1024.0) as i64)
    }

    fn resources(&self, cpu: f64, memory: f64) -> String {
        let (cpu, memory) = self.amounts(cpu, memory);
        format!(r#"{{"resources":{{"cpu":"{cpu}m","memory":"{memory}Mi"}}}}"#)
    }

    /// The node, its prod pod and its batch pod.
    fn objects(&self) -> [String; 3] {
        let requests = |names: [&str; 2], cpu_suffix: &str, share| {
            let (cpu, memory) = self.amounts(share, share);
            json!({names[0]: format!("{cpu}{cpu_suffix}"), names[1]: format!("{memory}Mi")})
        };
        let pod = |namespace, priority, requests: Value| {
            let containers = json!([{"name": "main", "resources": {"requests": requests}}]);
            let spec = json!({"nodeName": self.name, "priority": priority, "containers": containers});
            object("Pod", &Key::new(namespace, &self.name), json!({"spec": spec, "status": {"phase": "Running"}}))
        };
        let size = requests([names::CPU, names::MEMORY], "m", 1.0);
        let status = json!({"capacity": size, "allocatable": size});
        let node = json!({"metadata": {"labels": {"pool": self.pool.name}}, "status": status});
        [
            object("Node", &self.name.as_str().into(), node),
            pod("prod", 9000, requests([names::CPU, names::MEMORY], "m", 0.8)),
            pod("batch", 5000, requests([names::BATCH_CPU, names::BATCH_MEMORY], "", BATCH_REQUEST)),
        ]
    }

    fn report(&mut self, minute: i64, random: &mut Rng) -> String {
        let weekday = if minute % (7 * DAY) < 5 * DAY { 1.0 } else { 0.7 };
        let daytime = weekday * (0.5 - 0.5 * ((minute - 180) as f64 / DAY as f64 * TAU).cos());
        self.walk = 0.9 * self.walk + 2.0 * random.f64() - 1.0;
        if minute >= self.burst.1 {
            let starts = random.f64() < 0.004 + 0.016 * daytime;
            self.burst = if starts { (random.f64(), minute + random.i64(10..45)) } else { (0.0, minute) };
        }
        let [cpu, memory] = [&self.pool.cpu, &self.pool.memory].map(|it| {
            (self.size * (it.base + it.daily * daytime) + it.noise * self.walk + it.burst * self.burst.0).max(0.0)
        });
        // koordlet throttles the batch pod at 65% of the node's CPU.
        let batch_cpu = (BATCH_REQUEST * (0.7 + 0.3 * random.f64())).min(0.65 - SYSTEM_USAGE - cpu).max(0.0);
        let batch_memory = BATCH_REQUEST * 0.6;
        let node = self.resources(SYSTEM_USAGE + cpu + batch_cpu, SYSTEM_USAGE + memory + batch_memory);
        let system = self.resources(SYSTEM_USAGE, SYSTEM_USAGE);
        let (name, time) = (&self.name, START + SignedDuration::from_mins(minute));
        let [prod, batch] = [("prod", cpu, memory), ("batch", batch_cpu, batch_memory)].map(|(class, cpu, memory)| {
            let usage = self.resources(cpu, memory);
            format!(r#"{{"namespace":"{class}","name":"{name}","priority":"koord-{class}","podUsage":{usage}}}"#)
        });
        format!(
            r#"{{"apiVersion":"slo.koordinator.sh/v1alpha1","kind":"NodeMetric","metadata":{{"name":"{name}"}},"status":{{"updateTime":"{time}","nodeMetric":{{"nodeUsage":{node},"systemUsage":{system}}},"podsMetric":[{prod},{batch}]}}}}"#
        )
    }
}
