//! Lending, ratios and devices, on the real actors in virtual time.

mod at_risk;
mod devices;
mod history;
mod overruns;
mod timing;

use std::{sync::Arc, time::Duration};

use headroom::{cli::Cli, registry};
use headroom_harness::objects::{self, With};
use headroom_model::{Key, Kind, Quantity, Timestamp, kind};
use headroom_replay::{Session, in_virtual_time};
use headroom_runtime::cluster::MemoryCluster;
use serde_json::{Value, json};

const BATCH_CPU: &str = "kubernetes.io/batch-cpu";
const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

/// One node, `n1`, of 100 cores and 100Gi, with the node-resource controller running.
struct World(Session);

fn put(cluster: &MemoryCluster, object: Value) {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let key = Key::new(&text(&object["metadata"]["namespace"]), &text(&object["metadata"]["name"]));
    cluster.apply(Kind::named(&text(&object["kind"])).expect("a known kind"), key, object);
}

fn node() -> Value {
    objects::node("n1", "100", "100Gi")
}

/// With the default threshold of 60%, the node then lends 60 cores less these.
fn report(system_cores: &str, time: Timestamp) -> Value {
    objects::report("n1", system_cores, "5Gi").with(json!({"status": {"updateTime": objects::stamp(time)}}))
}

fn enabled() -> Value {
    objects::slo_config(json!({"colocation-config": {"enable": true}}))
}

fn at_risk(percent: f64) -> Value {
    objects::slo_config(json!({"colocation-config": {"enable": true, "overrunRiskPercent": percent}}))
}

fn node_slo() -> Value {
    objects::object(kind::NODE_SLO, "", "n1").with(json!({"spec": {}}))
}

/// Runs `test` on `n1`, lending with a fresh report, and on whatever `objects` add or replace.
fn world(flags: &[&str], objects: impl IntoIterator<Item = Value>, test: impl AsyncFnOnce(&World)) {
    let cluster = Arc::new(MemoryCluster::default());
    [node(), report("2", START), enabled()].into_iter().chain(objects).for_each(|object| put(&cluster, object));
    let run = async { test(&World::start(flags, cluster, START).await).await };
    in_virtual_time(run).expect("a runtime");
}

impl World {
    async fn start(flags: &[&str], cluster: Arc<MemoryCluster>, time: Timestamp) -> Self {
        let cli = Cli::from_arguments([&["headroom", "--controllers=noderesource"], flags].concat()).expect("flags");
        Self(registry::replay(&cli.flags.options()).start(cluster, time).await.expect("the actors start"))
    }

    /// A new process on the same cluster, after `meanwhile` has been stored.
    async fn restart(&self, meanwhile: impl IntoIterator<Item = Value>) -> Self {
        self.0.stop().await.expect("the actors stop");
        meanwhile.into_iter().for_each(|object| put(&self.0.cluster, object));
        Self::start(&[], self.0.cluster.clone(), self.now()).await
    }

    /// Reports every five minutes. `cores` gives the system's usage from the number of the report.
    async fn report_for(&self, hours: u64, cores: impl Fn(u64) -> u64) {
        for number in 0..12 * hours {
            self.pass(300).await;
            self.apply(report(&cores(number).to_string(), self.now())).await;
        }
    }

    fn metric(&self, name: &str, labels: &[(&str, &str)]) -> f64 {
        let page = self.0.handle.metrics.render(headroom_runtime::Page::Main).expect("a page");
        headroom_harness::Metrics(page).sum(name, labels).expect("the series exists")
    }

    fn now(&self) -> Timestamp {
        self.0.handle.clock.now()
    }

    /// The messages of the Events with this reason.
    fn events(&self, reason: &str) -> Vec<String> {
        let cluster = &self.0.cluster;
        let events = cluster.keys(kind::EVENT).into_iter().filter_map(|key| cluster.object(kind::EVENT, key.as_str()));
        events
            .filter(|event| event["reason"] == reason)
            .filter_map(|event| Some(event["message"].as_str()?.into()))
            .collect()
    }

    async fn apply(&self, object: Value) {
        put(&self.0.cluster, object);
        self.0.idle().await.expect("the actors run");
    }

    async fn pass(&self, seconds: u64) {
        self.0.pass(Duration::from_secs(seconds)).await.expect("the actors run");
    }

    fn get(&self, kind: &'static Kind) -> Value {
        self.0.cluster.object(kind, "n1").expect("n1 has one")
    }

    fn allocatable(&self, resource: &str) -> Option<i64> {
        self.get(kind::NODE)["status"]["allocatable"].get(resource).map(units)
    }

    fn annotation(&self, name: &str) -> Value {
        self.get(kind::NODE)["metadata"]["annotations"][format!("node.koordinator.sh/{name}")].clone()
    }

    /// The kinds written since the last call, Events aside.
    fn writes(&self) -> Vec<&'static str> {
        let kinds = self.0.take_writes().into_iter().map(|(_, written)| written.kind.name);
        kinds.filter(|name| *name != "Event").collect()
    }

    fn warnings(&self) -> String {
        let events = self.0.cluster.keys(kind::EVENT).into_iter();
        let message = |key: Key| Some(self.0.cluster.object(kind::EVENT, key.as_str())?["message"].to_string());
        events.filter_map(message).collect()
    }
}

fn units(quantity: &Value) -> i64 {
    serde_json::from_value::<Quantity>(quantity.clone()).expect("a quantity").units()
}

#[test]
fn a_ratio_label_is_read_to_the_exact_percent() {
    world(&[], [node().label("node.koordinator.sh/cpu-reclaim-ratio", "0.58")], async |world| {
        assert_eq!(world.allocatable(BATCH_CPU), Some(56_000));
    });
}

#[test]
fn third_parties_come_off_the_node_and_not_off_its_origin() {
    let taken = json!({"allocations": [{"name": "yarn", "priority": "koord-batch", "resources": {BATCH_CPU: "8k"}}]});
    let node = node()
        .annotation("node.koordinator.sh/thirdPartyAllocations", &taken.to_string())
        .annotation("node.koordinator.sh/originExtendedAllocatable", r#"{"resources":{"other":"1"},"more":true}"#);
    world(&[], [node], async |world| {
        assert_eq!(world.allocatable(BATCH_CPU), Some(50_000));
        let origin: Value =
            serde_json::from_str(world.annotation("originExtendedAllocatable").as_str().unwrap()).unwrap();
        let resources = json!({BATCH_CPU: "58k", "kubernetes.io/batch-memory": "60Gi", "other": "1"});
        assert_eq!(origin, json!({"resources": resources, "more": true}));
    });
}

#[test]
fn a_bad_annotation_counts_as_absent_and_is_named() {
    for name in ["reservation", "thirdPartyAllocations", "colocation-strategy"] {
        world(&[], [node().annotation(&format!("node.koordinator.sh/{name}"), "{")], async |world| {
            assert_eq!(world.allocatable(BATCH_CPU), Some(58_000));
            assert!(world.warnings().contains(name), "{}", world.warnings());
        });
    }
}

#[test]
fn a_plugin_that_is_off_leaves_its_fields_alone() {
    let node = node().with(json!({"status": {"allocatable": {BATCH_CPU: "7"}}}));
    world(&["--noderesource-plugins=*,-BatchResource"], [node], async |world| {
        assert_eq!(world.allocatable(BATCH_CPU), Some(7));
        assert_eq!(world.allocatable("kubernetes.io/mid-cpu"), Some(0));
    });
}

#[test]
fn a_deleted_node_leaves_no_series_behind() {
    world(&[], [], async |world| {
        let page = || world.0.handle.metrics.render(headroom_runtime::Page::Internal).unwrap();
        assert!(page().contains(r#"{node="n1",resource="kubernetes.io/batch-cpu",unit="integer"} 58"#), "{}", page());
        world.0.cluster.delete(kind::NODE, &"n1".into());
        world.pass(1).await;
        assert!(!page().contains("n1"));
    });
}
