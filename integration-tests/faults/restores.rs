//! etcd is restored from a backup, so that the API server's history is no straight line.

use std::time::Instant;

use headroom_harness::objects::{self, With};
use headroom_model::{Timestamp, names};
use serde_json::{Value, json};

use super::{
    campaign::{Campaign, assert_unscathed, await_call, until},
    proxy::{Call, Fate, Verb},
    world::HOUR,
};

fn what_a_restore_undid_is_undone_here_too(bumps: bool) {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&[]);
    campaign.plane.back_up();
    let backed_up = campaign.world.inputs.clone();
    campaign.world.configure(35);
    campaign.world.add_pod("undone", "busy", "team-a");
    campaign.judge();

    campaign.plane.restore(bumps);
    let restored = Instant::now();
    campaign.world.inputs = backed_up;
    campaign.judge();
    assert!(restored.elapsed().as_secs() < 60, "it took {:?}", restored.elapsed());
    let undone = proxy.calls(|call| call.is_write() && call.resource == "nodeslos" && call.arrived > restored);
    assert!(undone.is_empty(), "the undone settings were written again: {undone:?}");
    assert_unscathed(&mut manager);
}

#[test]
fn a_bare_restore_undoes_the_settings_and_profiles_in_force() {
    what_a_restore_undid_is_undone_here_too(false);
}

#[test]
fn so_does_a_restore_with_the_revision_bumped_and_compacted() {
    what_a_restore_undid_is_undone_here_too(true);
}

/// A stale report from a history that a restore has undone, with a version far ahead of the server's.
fn stale_from_the_future(_: usize) -> Value {
    let (metadata, time) = (json!({"resourceVersion": "1000000000"}), objects::stamp(Timestamp::now() - HOUR));
    let report =
        objects::report("steady", "2", "5Gi").with(json!({"metadata": metadata, "status": {"updateTime": time}}));
    json!({"type": "MODIFIED", "object": report})
}

#[test]
fn a_live_check_believes_the_live_report_even_if_its_version_is_older_than_ours() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&["--watch-idle-timeout=6s"]);
    let begun = Instant::now();
    proxy.rule(|call| match (&*call.resource, call.verb, call.repeats) {
        ("nodemetrics", Verb::Watch, Some(0)) => Fate::Invent(1, stale_from_the_future),
        ("nodemetrics", Verb::Watch | Verb::List, Some(_)) => Fate::Hold,
        _ => Fate::Pass,
    });
    until("the report is read live twice", || {
        campaign.assert_no_harm();
        proxy.calls(|call| call.is(Verb::Get, "nodemetrics") && call.name == "steady" && call.arrived > begun).len() > 1
    });
    proxy.heal();
    campaign.judge();
    assert_unscathed(&mut manager);
}

#[test]
fn while_lists_fail_a_charge_still_names_the_quotas_real_version() {
    let (campaign, proxy, _manager) = Campaign::at_rest(&["--feature-gates=EnableQuotaAdmission=true"]);
    let is_quotas = |call: &Call, verb| call.is(verb, "elasticquotas");
    proxy.inflict(Fate::Drop, move |call| is_quotas(call, Verb::Watch));
    proxy.rule(move |call| match call {
        _ if is_quotas(call, Verb::Watch) => Fate::Expire,
        _ if is_quotas(call, Verb::List) => Fate::Refuse(504),
        _ => Fate::Pass,
    });
    await_call(&proxy, "a second list", |call| is_quotas(call, Verb::List) && call.repeats == Some(1));
    let begun = Instant::now();
    let pod = objects::pod("default", "fits", "", objects::amounts("1", "1Gi"));
    campaign.plane.create(&pod.label(names::QUOTA_NAME_LABEL, "team-a"));
    let charge = await_call(&proxy, "a charge", |call| is_quotas(call, Verb::Patch) && call.arrived > begun);
    assert!(charge.body["metadata"]["resourceVersion"].as_str().is_some_and(|version| version != "0"), "{charge:?}");
}
