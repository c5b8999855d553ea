//! Writes that are refused, hang, or land unheard.

use std::time::Instant;

use headroom_harness::objects::{self, With};
use headroom_model::names;

use super::{
    campaign::{Campaign, assert_unscathed},
    proxy::{Fate, Verb},
};

/// Under each fate in turn, the first `tries` of every write meet it.
fn survives(fates: &[Fate], tries: usize, flags: &[&str]) {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(flags);
    for &fate in fates {
        println!("writes meet {fate:?}");
        proxy.inflict(fate, move |call| call.is_write() && call.repeats.is_some_and(|repeats| repeats < tries));
        campaign.world.change();
        campaign.judge();
    }
    assert_unscathed(&mut manager);
}

#[test]
fn refused_writes_are_made_in_the_end() {
    survives(&[403, 404, 409, 429, 500].map(Fate::Refuse), 3, &[]);
}

#[test]
fn writes_that_hang_or_lose_their_replies_are_made_in_the_end() {
    survives(&[Fate::Hold, Fate::LoseReply], 1, &["--request-timeout=2s"]);
}

#[test]
fn a_node_whose_objects_always_fail_holds_up_no_other_and_is_not_hammered() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&[]);
    let begun = Instant::now();
    proxy.inflict(Fate::Refuse(500), |call| call.name == "busy");
    campaign.world.change();
    campaign.judge_all_but(Some("busy"));

    // Delays double from 50 ms up to 30 s.
    let most = (begun.elapsed().as_millis() / 50).ilog2() as usize + 3 + begun.elapsed().as_secs() as usize / 30;
    let tries = proxy.calls(|call| call.is(Verb::Patch, "nodes") && call.name == "busy" && call.arrived > begun).len();
    assert!((2..=most).contains(&tries), "{tries} tries in {:?}", begun.elapsed());

    proxy.heal();
    campaign.judge();
    assert_unscathed(&mut manager);
}

#[test]
fn while_a_quota_cannot_be_written_its_pods_are_refused_before_the_webhook_times_out() {
    let (campaign, proxy, _manager) = Campaign::at_rest(&["--feature-gates=EnableQuotaAdmission=true"]);
    proxy.inflict(Fate::Refuse(500), |call| call.is(Verb::Patch, "elasticquotas"));
    let pod = objects::pod("default", "uncharged", "", objects::amounts("1", "1Gi"));
    let refusal = campaign.plane.try_create(&pod.label(names::QUOTA_NAME_LABEL, "team-a")).unwrap_err();
    assert!(refusal.message.contains("no write went through within the webhook's timeout"), "{refusal}");
}
