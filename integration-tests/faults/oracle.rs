//! The one oracle. During a fault, nothing is withdrawn or deleted without cause. After it, the state equals that of a
//! clean run: the real controllers, started afresh in memory on the same inputs.

use std::{collections::BTreeMap, sync::Arc, thread, time::Duration};

use headroom::{cli::Cli, registry};
use headroom_harness::{
    case::{Step, view},
    key_of,
};
use headroom_model::{Kind, Options, kind, names};
use headroom_replay::in_virtual_time;
use headroom_runtime::cluster::MemoryCluster;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::world::{Backend, World};

/// The kinds that the controllers write.
const WRITTEN: [&Kind; 5] = [kind::NODE, kind::NODE_METRIC, kind::NODE_SLO, kind::TOPOLOGY, kind::QUOTA];
/// Longer than any delay that a controller chooses.
const CLEAN_RUN: Duration = Duration::from_secs(30);

pub fn default_options() -> Options {
    Cli::from_arguments(["headroom"]).unwrap().flags.options()
}

/// By key, the compared fields of every object that a clean run ends with.
pub struct CleanRun(BTreeMap<String, Value>);

impl CleanRun {
    pub fn of(world: &World) -> Self {
        let (cluster, now) = (Arc::<MemoryCluster>::default(), world.clock.now());
        world.inputs.iter().for_each(|(key, object)| cluster.put(key, object));
        let played = cluster.clone();
        let run =
            move || async move { registry::replay(&default_options()).start(played, now).await?.pass(CLEAN_RUN).await };
        thread::spawn(|| in_virtual_time(run())).join().unwrap().unwrap().unwrap();

        let clean: BTreeMap<_, _> = stored(&cluster).iter().map(|object| (key_of(object), view(object))).collect();
        let lent = clean["Node/steady"]["allocatable"][names::BATCH_CPU].as_i64();
        assert!(lent > Some(0), "a run that does nothing is no yardstick: {clean:?}");
        Self(clean)
    }

    /// One line for each field or object in which the world differs.
    pub fn differences(&self, world: &World) -> Vec<String> {
        let objects = stored(&*world.backend);
        let mut expected: BTreeMap<_, _> = objects.iter().map(|object| (key_of(object), Value::Null)).collect();
        expected.extend(self.0.clone());
        serde_json::from_value::<Step>(json!({"expect": expected})).unwrap().shortfalls(&objects)
    }
}

fn stored(backend: &dyn Backend) -> Vec<Value> {
    WRITTEN.iter().flat_map(|kind| backend.all(kind)).collect()
}

/// Whether a write deletes its object (it has no patch), or takes all of any resource from a node or a NUMA zone.
pub fn is_destructive(patch: Option<&Value>) -> bool {
    let Some(patch) = patch else { return true };
    let zones = patch["zones"].as_array().into_iter().flatten();
    let in_zones = zones.filter_map(|zone| zone["resources"].as_array()).flatten();
    let in_zones = in_zones.filter_map(|it| Some((it["name"].as_str()?, &it["allocatable"])));
    let on_node = ["allocatable", "capacity"].into_iter().filter_map(|part| patch["status"][part].as_object());
    let mut amounts = on_node.flatten().map(|(name, amount)| (name.as_str(), amount)).chain(in_zones);
    // No agent here reports anything reclaimable, so zero is the right mid amount.
    amounts
        .any(|(name, amount)| amount.is_null() || amount == "0" && ![names::MID_CPU, names::MID_MEMORY].contains(&name))
}

/// Takes the name, time and patch of every write tried since the last verdict, whether or not it landed.
#[track_caller]
pub fn assert_no_harm<'a>(world: &World, writes: impl IntoIterator<Item = (&'a str, Instant, Option<&'a Value>)>) {
    let harmful = |(name, time, patch): &(&str, _, _)| is_destructive(*patch) && !world.excuses(name, *time);
    let harm: Vec<_> = writes.into_iter().filter(harmful).collect();
    assert!(harm.is_empty(), "withdrawn or deleted without cause: {harm:?}");
}

#[test]
fn the_oracle_notices_a_wrong_number_a_missing_object_and_a_stray_one() {
    let mut world = World::new(Arc::<MemoryCluster>::default(), Default::default());
    world.open_small();
    world.backend.put("NodeSLO/stray", &headroom_harness::objects::object(kind::NODE_SLO, "", "stray"));
    let differences = CleanRun::of(&world).differences(&world).join("\n");
    // 60% of 100 cores, less the system's two and the pod's two.
    for wanted in ["batch-cpu: want 56000, got null", "NodeSLO/steady: want {", "NodeSLO/stray: want null"] {
        assert!(differences.contains(wanted), "{wanted} in {differences}");
    }
}

#[test]
#[should_panic(expected = "without cause")]
fn the_oracle_notices_a_withdrawal_from_a_node_that_reports() {
    let world = World::new(Arc::<MemoryCluster>::default(), Default::default());
    assert_no_harm(
        &world,
        [("steady", Instant::now(), Some(&json!({"status": {"allocatable": {names::BATCH_CPU: null}}})))],
    );
}

#[test]
fn the_oracle_notices_the_loss_of_any_resource() {
    let loses = |name: &str, amount: Value| is_destructive(Some(&json!({"status": {"allocatable": {name: amount}}})));
    for name in [names::BATCH_MEMORY, names::MID_CPU, names::MID_MEMORY, names::GPU_CORE] {
        assert!(loses(name, Value::Null) && !loses(name, "1".into()), "{name}");
    }
    assert!(loses(names::BATCH_MEMORY, "0".into()) && loses(names::GPU_CORE, "0".into()));
}

#[test]
fn a_removed_node_is_excused_only_until_it_is_back() {
    let mut world = World::new(Arc::<MemoryCluster>::default(), Default::default());
    world.add_node("busy", 100);
    world.remove_node("busy");
    let meanwhile = Instant::now();
    world.add_node("busy", 100);
    assert!(world.excuses("busy", meanwhile) && !world.excuses("busy", Instant::now()));
}
