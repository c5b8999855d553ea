//! Devices, NUMA zones and ratios.

use super::*;

fn gpus(healthy: usize) -> Value {
    let gpu =
        |index| json!({"type": "gpu", "health": index < healthy, "resources": {"koordinator.sh/gpu-core": "100"}});
    let device = objects::object(kind::DEVICE, "", "n1").label("node.koordinator.sh/gpu-model", "A100");
    device.with(json!({"spec": {"devices": (0..16).map(gpu).collect::<Vec<_>>()}}))
}

fn topology() -> Value {
    let whole = |name, amount| json!({"name": name, "capacity": amount, "allocatable": amount, "available": amount});
    let zone = |name| json!({"name": name, "costs": [1], "resources": [whole("cpu", "50"), whole("memory", "50Gi")]});
    objects::object(kind::TOPOLOGY, "", "n1")
        .annotation("node.koordinator.sh/cpu-basic-info", r#"{"cpuModel": "fast", "turboEnabled": true}"#)
        .with(json!({"zones": [zone("node-0"), zone("node-1")]}))
}

fn zone_cpu(world: &World) -> Option<i64> {
    let resources = world.get(kind::TOPOLOGY)["zones"][0]["resources"].as_array()?.clone();
    resources.iter().find(|resource| resource["name"] == BATCH_CPU).map(|resource| units(&resource["available"]))
}

#[test]
fn one_failed_gpu_in_sixteen_shows_at_once() {
    world(&["--feature-gates=EnableSyncGPUSharedResource=true"], [gpus(16)], async |world| {
        assert_eq!(world.get(kind::NODE)["metadata"]["labels"]["node.koordinator.sh/gpu-model"], "A100");
        world.apply(gpus(15)).await;
        for resource in ["koordinator.sh/gpu", "koordinator.sh/gpu-core", "koordinator.sh/gpu.shared"] {
            assert_eq!(world.allocatable(resource), Some(1500), "{resource}");
        }
        world.apply(gpus(0)).await;
        assert_eq!(world.allocatable("koordinator.sh/gpu"), None);
    });
}

#[test]
fn zones_keep_their_other_fields_and_go_to_zero_with_the_node() {
    world(&[], [topology()], async |world| {
        assert_eq!(zone_cpu(world), Some(29_000));
        assert_eq!(world.get(kind::TOPOLOGY)["zones"][0]["costs"], json!([1]));
        let writes = world.0.take_writes();
        let patch = writes.iter().find(|(_, written)| written.kind == kind::TOPOLOGY).unwrap().1.write.body().unwrap();
        assert!(patch["metadata"]["resourceVersion"].is_string(), "a concurrent write would be lost: {patch}");
        world.pass(16 * 60).await;
        assert_eq!(zone_cpu(world), Some(0));
    });
}

#[test]
fn a_withdrawn_node_gains_no_zone_amounts() {
    world(&[], [topology(), report("2", Timestamp::UNIX_EPOCH)], async |world| assert_eq!(zone_cpu(world), None));
}

#[test]
fn normalization_scales_batch_cpu_and_amplification_in_one_write() {
    let config = |normalization| {
        objects::slo_config(json!({
            "colocation-config": {"enable": true},
            "cpu-normalization-config": normalization,
            "resource-amplification-config": {"enable": true, "resourceAmplificationRatio": {"cpu": 2}},
        }))
    };
    let fast = json!({"enable": true, "ratioModel": {"fast": {"turboEnabledRatio": 1.249}}});
    world(&[], [topology(), config(fast)], async |world| {
        assert_eq!(world.writes(), ["Node", "NodeResourceTopology"]);
        assert_eq!((world.allocatable(BATCH_CPU), zone_cpu(world)), (Some(72_500), Some(36_250)));
        assert_eq!(world.annotation("cpu-normalization-ratio"), "1.25");
        assert_eq!(world.annotation("resource-amplification-ratio"), r#"{"cpu":2.50}"#);

        let world = world.restart([config(json!("{"))]).await;
        assert_eq!(world.writes(), [""; 0], "a key that is broken at start-up changes nothing");

        world.apply(config(json!({"enable": true, "defaultRatio": 5}))).await;
        world.apply(node().label("node.koordinator.sh/cpu-normalization-enabled", "no")).await;
        assert_eq!(world.allocatable(BATCH_CPU), Some(58_000), "a label that cannot be read is no licence to scale");
    });
}
