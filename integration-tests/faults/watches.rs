//! Watches that are cut, expire, lag, fall silent or flood.

use std::time::{Duration, Instant};

use headroom_harness::objects::{self, With};
use serde_json::{Value, json};

use super::{
    campaign::{Campaign, assert_unscathed, await_call, metrics, until},
    proxy::{Call, Fate, Verb},
};

fn expire_and_break_the_list(call: &Call) -> Fate {
    match (call.verb, call.repeats) {
        (Verb::Watch, None) => Fate::Drop,
        (Verb::Watch, Some(0)) => Fate::Expire,
        (Verb::List, Some(0)) => Fate::Halve,
        _ => Fate::Pass,
    }
}

#[test]
fn what_happened_while_watches_were_cut_is_found_after_a_410_and_a_list_that_fails_half_way() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&[]);
    let cut = Instant::now();
    proxy.inflict(Fate::Hold, |call| call.verb == Verb::Watch);
    campaign.world.change();
    // A withdrawal would have to wait out the grace after an outage.
    campaign.world.set_use("silent", Some(2));
    proxy.rule(expire_and_break_the_list);
    campaign.judge();

    for resource in ["nodes", "pods", "nodemetrics", "elasticquotas", "configmaps"] {
        let lists = || proxy.calls(|call| call.is(Verb::List, resource) && call.arrived > cut);
        until(&format!("{resource} are listed twice"), || lists().len() >= 2);
        assert!(lists().iter().all(|list| list.version.as_deref() != Some("0")), "a relist could go back in time");
    }
    assert_unscathed(&mut manager);
}

#[test]
fn a_node_or_quota_recreated_in_a_gap_gets_nothing_that_was_meant_for_the_old_one() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&[]);
    let old =
        ["Node/busy", "ElasticQuota/default/team-b"].map(|key| campaign.plane.get(key)["metadata"]["uid"].clone());
    proxy.inflict(Fate::Hold, |call| call.verb == Verb::Watch && matches!(&*call.resource, "nodes" | "elasticquotas"));
    let world = &mut campaign.world;
    world.remove_node("busy");
    world.add_node("busy", 50);
    world.remove("ElasticQuota/default/team-b");
    world.set_quota("team-b", 3);
    // These two are seen, and make the manager write to what it takes for the old objects.
    let recreated = Instant::now();
    world.set_use("busy", Some(12));
    world.add_pod("late", "busy", "team-b");
    for uid in old {
        let stale = |call: &Call| call.arrived > recreated && call.body["metadata"]["uid"] == uid;
        let write = await_call(&proxy, "a write to the old object", |call| stale(call) && call.answer.is_some());
        assert!(!write.succeeded(), "{write:?}");
    }
    // This one is recreated with nothing to give it away but its UID.
    let twin = campaign.plane.get("Node/passing-0").with(json!({"metadata": {"uid": null, "resourceVersion": null}}));
    campaign.plane.delete("Node/passing-0");
    campaign.plane.create(&twin);
    campaign.world.set_use("passing-0", Some(12));

    proxy.rule(expire_and_break_the_list);
    campaign.judge();
    assert_unscathed(&mut manager);
}

#[test]
fn reports_that_look_stale_only_because_their_watch_lags_withdraw_nothing() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&[]);
    let lending = || metrics(&manager).sum("headroom_nodes", &[("state", "lending")]);
    campaign.world.backdate_reports(Duration::from_secs(300));
    // Watches keep their order, so once this is acted on, the backdated reports have been seen.
    campaign.world.set_use("silent", None);
    until("silent is withdrawn", || lending() == Some(3.0));

    let held = Instant::now();
    proxy.inflict(Fate::Hold, |call| call.is(Verb::Watch, "nodemetrics"));
    campaign.world.report();
    campaign.world.configure_with(0, json!({"degradeTimeMinutes": 4}));
    for node in ["steady", "busy"] {
        until("its report is read live", || {
            campaign.assert_no_harm();
            !proxy
                .calls(|call| call.is(Verb::Get, "nodemetrics") && call.name == node && call.arrived > held)
                .is_empty()
        });
    }
    campaign.judge();
    assert_unscathed(&mut manager);
}

#[test]
fn one_kind_lagging_far_behind_the_others_does_no_harm() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&[]);
    for resource in ["nodes", "nodemetrics", "nodeslos", "pods", "elasticquotas", "configmaps"] {
        let held = Instant::now();
        proxy.inflict(Fate::Hold, move |call| call.is(Verb::Watch, resource));
        campaign.world.change();
        until("the manager has done what it can", || {
            let writes = proxy.calls(|call| call.is_write() && call.arrived > held);
            writes.last().is_some_and(|write| write.arrived.elapsed() > Duration::from_millis(500))
        });
        proxy.heal();
        campaign.judge();
    }
    assert_unscathed(&mut manager);
}

#[test]
fn a_watch_that_falls_silent_on_an_open_connection_is_replaced() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&["--watch-idle-timeout=3s"]);
    proxy.inflict(Fate::Hold, |call| call.verb == Verb::Watch && call.repeats.is_none());
    campaign.world.change();
    campaign.judge();
    assert_unscathed(&mut manager);
}

#[test]
fn when_every_open_connection_falls_silent_the_idle_ones_are_dropped_too() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&["--watch-idle-timeout=3s", "--request-timeout=2s"]);
    // Writes in parallel leave idle connections in the pool.
    campaign.world.change();
    campaign.judge();
    let open: Vec<_> = proxy.calls(|_| true).iter().map(|call| call.connection).collect();
    let (silent, begun) = (open.clone(), Instant::now());
    proxy.inflict(Fate::Hold, move |call| silent.contains(&call.connection));
    campaign.world.change();
    campaign.judge();
    let replaced = await_call(&proxy, "a list", |call| call.verb == Verb::List && call.arrived > begun).arrived;
    let wasted = proxy.calls(|call| open.contains(&call.connection) && call.arrived > replaced);
    assert!(wasted.is_empty(), "{wasted:?}");
    assert_unscathed(&mut manager);
}

const FLOOD: usize = 2000;
const FAR_AHEAD: usize = 1_000_000_000;
/// Held even once for each event, the names alone would take 16 MB.
const NAME_BYTES: usize = 8000;

/// Its versions lie ahead of the server's, as they would once etcd is restored from a backup.
fn flood(number: usize) -> Value {
    let pod = objects::pod_usage("default", &format!("{}{number}", "p".repeat(NAME_BYTES)), "1", "1Gi");
    let report = objects::report("busy", &format!("{}m", 2000 + number), "5Gi").with(json!({
        "metadata": {"resourceVersion": (FAR_AHEAD + number).to_string()}, "status": {"podsMetric": [pod]},
    }));
    json!({"type": "MODIFIED", "object": report})
}

fn is_past_the_flood(watch: &Call) -> bool {
    watch.version == Some((FAR_AHEAD + FLOOD - 1).to_string())
}

#[test]
fn a_flood_of_events_while_no_write_gets_through_takes_no_memory() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&["--watch-idle-timeout=3s"]);
    let resident = || metrics(&manager).sum("process_resident_memory_bytes", &[]);
    let events = || metrics(&manager).sum("headroom_watcher_events_total", &[("watcher", "nodemetrics")]).unwrap();
    let (memory_before, events_before, begun) = (resident(), events(), Instant::now());
    proxy.rule(|call| match call.repeats {
        _ if call.is_write() => Fate::Hold,
        None if call.is(Verb::Watch, "nodemetrics") => Fate::Drop,
        Some(_) if call.is(Verb::Watch, "nodemetrics") && !is_past_the_flood(call) => Fate::Invent(FLOOD, flood),
        _ => Fate::Pass,
    });
    let mut memory_at_most = memory_before;
    until("the flood has been taken in", || {
        memory_at_most = resident().zip(memory_at_most).map(|(now, most)| now.max(most));
        events() >= events_before + FLOOD as f64
    });
    // Only Linux exports the figure.
    if cfg!(target_os = "linux") {
        let growth = memory_at_most.unwrap() - memory_before.unwrap();
        assert!(growth < (FLOOD * NAME_BYTES / 2) as f64, "grew by {growth} bytes");
    }
    let writes = proxy.calls(|call| call.is_write() && call.resource == "nodes" && call.arrived > begun).len();
    assert!(writes as u64 <= 1 + begun.elapsed().as_secs() / 15, "{writes} writes to one node, of which none ended");

    proxy.heal();
    campaign.world.change();
    campaign.judge();
    assert_unscathed(&mut manager);
}
