//! The API server is away.

use std::time::{Duration, Instant};

use super::{
    campaign::{Campaign, assert_ready, assert_unscathed, await_call, metrics, patch_of, until},
    oracle::is_destructive,
    proxy::{Fate, Verb},
    world::HOUR,
};

#[test]
fn an_api_server_that_is_down_at_start_up_and_restarts_later_is_waited_for() {
    let mut campaign = Campaign::new();
    campaign.world.open();
    let proxy = campaign.proxy();
    campaign.plane.stop_apiserver();
    let mut manager = campaign.launch(&proxy).spawn();
    until("it says what it waits for", || {
        manager.health("/readyz").is_some_and(|reply| reply.code == 500 && reply.body.contains("cannot list nodes"))
    });
    assert_eq!(manager.health("/healthz").unwrap().code, 200);
    campaign.plane.start_apiserver();
    campaign.judge();

    campaign.plane.stop_apiserver();
    let stopped = Instant::now();
    await_call(&proxy, "it tries again", |call| call.resource == "nodes" && call.arrived > stopped);
    assert_ready(&manager);
    campaign.plane.start_apiserver();
    campaign.world.change();
    // Its withdrawal would have to wait out the grace after an outage, which the next test does.
    campaign.world.set_use("silent", Some(2));
    campaign.judge();
    assert_unscathed(&mut manager);
}

/// The outage is short, and the reports are then made as old as a long one would leave them. The node `silent` has a
/// report interval of one second, which koordlet raises to 30.
fn after_a_long_outage_agents_get_two_report_intervals(fate: Fate) {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&[]);
    let begun = Instant::now();
    proxy.inflict(fate, |_| true);
    await_call(&proxy, "it tries again", |call| call.is(Verb::List, "nodemetrics") && call.arrived > begun);
    campaign.world.backdate_reports(HOUR);
    campaign.world.set_use("silent", None);
    let ended = Instant::now();
    proxy.heal();

    let withdrawal = await_call(&proxy, "a withdrawal", |call| call.is_write() && is_destructive(patch_of(call)));
    assert_eq!(withdrawal.name, "silent");
    assert!(withdrawal.arrived >= ended + Duration::from_secs(60), "after only {:?}", withdrawal.arrived - ended);
    assert_eq!(metrics(&manager).sum("headroom_nodes", &[("state", "lending")]), Some(0.0));
    campaign.judge();
    assert_unscathed(&mut manager);
}

#[test]
fn after_an_outage_longer_than_the_degrade_time_agents_get_two_report_intervals() {
    after_a_long_outage_agents_get_two_report_intervals(Fate::Drop);
}

#[test]
fn a_load_balancer_with_no_server_behind_it_is_an_outage_too() {
    after_a_long_outage_agents_get_two_report_intervals(Fate::Refuse(503));
}
