//! The Lease changes hands. Its timing is koord-manager's, so the tests in which it expires take a while.

use std::{
    convert::identity,
    rc::Rc,
    thread::sleep,
    time::{Duration, Instant},
};

use headroom_harness::{
    Launch, Manager, NAMESPACE,
    objects::{self, With},
};
use headroom_model::kind;
use headroom_runtime::LeaseTiming;
use serde_json::{Value, json};

use super::{
    campaign::{Campaign, assert_unscathed, await_call, metrics, page, until},
    proxy::{Call, Fate, Proxy, Verb},
};

const LEASE: &str = "Lease/koordinator-system/koordinator-manager";
/// How long a manager that is stopping waits for its writes in flight.
const DRAIN: Duration = Duration::from_secs(2);

struct Replica {
    manager: Manager,
    proxy: Rc<Proxy>,
}

impl Replica {
    fn start(campaign: &mut Campaign, adjust: fn(Launch) -> Launch) -> Self {
        let proxy = campaign.proxy();
        Self { manager: adjust(campaign.launch(&proxy)).leader_election().start(), proxy }
    }

    fn leads(&self) -> bool {
        let tree: Value = serde_json::from_str(&page(&self.manager, "/actors")).unwrap();
        tree["leader"] == true
    }

    #[track_caller]
    fn assert_no_write_since(&self, time: Instant) {
        let writes = self.proxy.calls(|call| call.is_write() && call.arrived >= time);
        assert!(writes.is_empty(), "{writes:?}");
    }
}

fn is_claim(call: &Call) -> bool {
    call.resource == "leases" && call.body["spec"]["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty())
}

/// The world at rest, with a leader and a standby.
fn pair(adjust_leader: fn(Launch) -> Launch) -> (Campaign, Replica, Replica) {
    let (mut campaign, begun) = (Campaign::new(), Instant::now());
    campaign.world.open();
    let leader = Replica::start(&mut campaign, adjust_leader);
    until("the first leads", || leader.leads());
    let standby = Replica::start(&mut campaign, identity);
    campaign.judge();
    standby.assert_no_write_since(begun);
    (campaign, leader, standby)
}

#[test]
fn a_leader_that_cannot_renew_stops_writing_keeps_serving_and_stands_again() {
    let (mut campaign, mut old, mut new) = pair(Launch::webhooks);
    // Its other calls still pass, so that only its own deadline can stop it.
    let cut = Instant::now();
    old.proxy.inflict(Fate::Drop, |call| call.resource == "leases" && call.name == "koordinator-manager");
    // Any renewal that succeeded began before the cut.
    sleep(LeaseTiming::default().renew_deadline);
    assert!(!old.leads());
    campaign.world.change();
    campaign.judge();
    let profile = json!({"spec": {"selector": {}, "labels": {"reviewed": "yes"}}});
    campaign.plane.create(&objects::object(kind::COLOCATION_PROFILE, "", "all").with(profile));
    until("it still reviews pods, by a profile that is newer than its loss", || {
        let pod = campaign.plane.dry_run(&objects::pod("default", "probe", "", Value::Null)).unwrap();
        pod["metadata"]["labels"]["reviewed"] == "yes"
    });
    old.assert_no_write_since(cut);
    assert_unscathed(&mut old.manager);

    let renewal = old.proxy.calls(|call| is_claim(call) && call.succeeded()).pop().unwrap();
    let takeover = await_call(&new.proxy, "the takeover", is_claim);
    assert!(takeover.arrived >= renewal.arrived + LeaseTiming::default().duration);

    old.proxy.heal();
    assert!(new.manager.terminate().success());
    campaign.world.change();
    campaign.judge();
    assert!(old.leads());
}

#[test]
fn a_leader_that_was_cut_off_and_leads_again_with_stale_caches_does_no_harm() {
    let (mut campaign, mut old, mut new) = pair(identity);
    old.proxy.inflict(Fate::Drop, |_| true);
    campaign.world.change();
    campaign.judge();
    assert_eq!((old.leads(), new.leads()), (false, true));

    // It hears of the new node's NodeSLO and report, but not of the node, and so takes them for orphans.
    let back = Instant::now();
    old.proxy.inflict(Fate::Hold, |call| call.is(Verb::Watch, "nodes") || call.is(Verb::List, "nodes"));
    await_call(&old.proxy, "it reads the Lease", |call| call.is(Verb::Get, "leases") && call.arrived > back);
    old.assert_no_write_since(back);
    assert!(new.manager.terminate().success());
    until("it leads again, and checks before it deletes", || {
        campaign.assert_no_harm();
        old.leads()
            && !old
                .proxy
                .calls(|call| call.is(Verb::Get, "nodes") && call.name == "passing-1" && call.arrived > back)
                .is_empty()
    });
    old.proxy.heal();
    campaign.judge();
    assert_unscathed(&mut old.manager);
}

#[test]
fn a_leader_that_was_suspended_writes_nothing_when_it_comes_back() {
    let (mut campaign, mut old, new) = pair(identity);
    old.manager.signal("STOP");
    campaign.world.change();
    campaign.judge();
    // What waits for it on its watches now calls for many writes, and the other's are kept from hiding that.
    new.proxy.inflict(Fate::Hold, Call::is_write);
    campaign.world.change();
    let resumed = Instant::now();
    old.manager.signal("CONT");
    until("it has writes waiting", || {
        metrics(&old.manager).sum("headroom_actor_queue_depth", &[("actor", "writer")]) > Some(0.0)
    });
    await_call(&old.proxy, "it reads the Lease", |call| call.is(Verb::Get, "leases") && call.arrived > resumed);
    new.proxy.heal();
    campaign.judge();
    old.assert_no_write_since(resumed);
    assert_eq!((old.leads(), new.leads()), (false, true));
    assert_unscathed(&mut old.manager);
}

#[test]
fn on_sigterm_the_leader_finishes_its_writes_and_hands_over_to_a_warm_standby() {
    let (mut campaign, mut old, mut new) = pair(identity);
    let is_lease_watch = |call: &Call| call.is(Verb::Watch, "leases") && call.name == "koordinator-manager";
    await_call(&new.proxy, "the standby watches the Lease", |call| is_lease_watch(call) && call.succeeded());
    // One write is in flight at the signal, and one is left for the standby.
    old.proxy.rule(|call| match &*call.name {
        "busy" if call.is_write() => Fate::Hold,
        "passing-0" => Fate::Refuse(500),
        _ => Fate::Pass,
    });
    let begun = Instant::now();
    let is_held = |call: &Call| call.is_write() && call.name == "busy" && call.arrived > begun;
    campaign.world.set_use("passing-0", Some(20));
    campaign.world.set_use("busy", Some(20));
    await_call(&old.proxy, "a write is in flight", is_held);

    let signalled = Instant::now();
    old.manager.signal("TERM");
    until("it is stopping", || !old.manager.is_ready());
    old.proxy.inflict(Fate::Refuse(500), |call| call.name == "passing-0");
    let status = until("it exits", || old.manager.exit_status());
    let exited = Instant::now();
    assert!(status.success());

    let release = await_call(&old.proxy, "the release", |call| call.body["spec"]["holderIdentity"] == "");
    let finished = old.proxy.calls(is_held)[0].answer.map(|(time, _)| time);
    assert!(finished.is_some_and(|time| time <= release.arrived) || release.arrived >= signalled + DRAIN);

    // It did not wait for expiry if it claimed the Lease sooner after the last renewal than that.
    let takeover = await_call(&new.proxy, "the takeover", |call| is_claim(call) && call.succeeded());
    let renewal = old.proxy.calls(|call| is_claim(call) && call.succeeded()).pop().unwrap();
    assert!((release.arrived..renewal.arrived + LeaseTiming::default().duration).contains(&takeover.arrived));
    let first = await_call(&new.proxy, "the standby's first write", Call::is_write).arrived;
    let (after_release, after_exit) = (first - release.arrived, first.saturating_duration_since(exited));
    println!("the standby wrote {after_release:?} after the release, and {after_exit:?} after the exit was seen");

    campaign.judge();
    assert_eq!(new.proxy.calls(|call| call.verb == Verb::List && call.arrived > begun).len(), 0, "it was cold");
    assert_eq!(new.proxy.calls(is_lease_watch).len(), 1, "the watch of the Lease did not last");
    assert_unscathed(&mut new.manager);
}

#[test]
fn a_foreign_lease_is_respected_until_it_expires_by_our_own_clock() {
    const TERM: Duration = Duration::from_secs(4);
    let mut campaign = Campaign::new();
    campaign.world.open();
    // As client-go writes it, on a node whose clock is decades off.
    let record = |year: u32, renewal: u32| {
        json!({"spec": {
            "holderIdentity": "koord-manager-5d9c_0b1e", "leaseDurationSeconds": TERM.as_secs(), "leaseTransitions": 7,
            "acquireTime": "2001-01-01T00:00:00.000000Z", "renewTime": format!("{year}-01-01T00:00:00.{renewal:06}Z"),
        }})
    };
    let mut renewed = Instant::now();
    let mut lease =
        campaign.plane.create(&objects::object(kind::LEASE, NAMESPACE, "koordinator-manager").with(record(2001, 0)));
    let replica = Replica::start(&mut campaign, identity);
    // Renewals go on for longer than a term, first from the past and last from the future.
    for (renewal, year) in (1..).zip([2001; 11].into_iter().chain([2099])) {
        let (begun, version) = (Instant::now(), &lease["metadata"]["resourceVersion"]);
        let patch = record(year, renewal).with(json!({"metadata": {"resourceVersion": version}}));
        let Ok(stored) = campaign.plane.try_patch(LEASE, &patch) else { break };
        (lease, renewed) = (stored, begun);
        sleep(TERM / 8);
    }
    let takeover = await_call(&replica.proxy, "the takeover", |call| is_claim(call) && call.succeeded());
    assert!(takeover.arrived >= renewed + TERM, "{:?} after a renewal", takeover.arrived - renewed);
    campaign.judge();
    assert!(replica.proxy.calls(Call::is_write)[0].arrived > takeover.arrived);
    assert_eq!(campaign.plane.get(LEASE)["spec"]["leaseTransitions"], 8);
}
