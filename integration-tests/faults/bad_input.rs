//! Settings, quotas and annotations that go bad, and are rolled back.

use headroom_harness::objects::{self, With};
use headroom_model::{names, views::quota::PARENT_LABEL};
use serde_json::{Value, json};

use super::campaign::{Campaign, assert_unscathed, until};

const QUOTA: &str = "ElasticQuota/default/team-b";

#[track_caller]
fn await_warning(campaign: &Campaign, part: &str) {
    until(&format!("a Warning says {part:?}"), || campaign.plane.warnings().iter().any(|it| it.contains(part)));
}

#[test]
fn broken_settings_change_nothing_even_across_a_restart() {
    let (mut campaign, proxy, mut manager) = Campaign::at_rest(&[]);
    let writes = || proxy.calls(|call| call.is_write()).len();
    let before = writes();
    let broken = json!({"colocation-config": "{\"enable\": tru", "resource-threshold-config": "[1, 2"});
    // Behind the world's back, so that the clean run is still that of the last good settings.
    campaign.world.backend.put(objects::SLO_CONFIG, &objects::slo_config(broken));
    await_warning(&campaign, "colocation-config");
    campaign.judge();
    manager.restart();
    campaign.judge();
    assert_eq!(writes(), before);

    campaign.world.change();
    campaign.judge();
    assert_unscathed(&mut manager);
}

#[test]
fn garbage_and_absurd_quantities_harm_no_other_object_and_leave_no_trace() {
    let (mut campaign, _proxy, mut manager) = Campaign::at_rest(&[]);
    let zones = campaign.plane.get("NodeResourceTopology/steady")["zones"].clone();
    let annotations = |prefix: &str, names: &[&str], text: &Value| json!({"metadata": {"annotations": names.iter().map(|name| (format!("{prefix}{name}"), text.clone())).collect::<Value>()}});
    let annotate = |campaign: &Campaign, text: Value| {
        let of_nodes = ["reservation", "colocation-strategy", "network-bandwidth", "thirdPartyAllocations"];
        campaign.plane.patch("Node/busy", &annotations(names::NODE_PREFIX, &of_nodes, &text));
        let of_quotas = ["shared-weight", "namespaces", "total-resource"];
        campaign.plane.patch(QUOTA, &annotations("quota.scheduling.koordinator.sh/", &of_quotas, &text));
        campaign.plane.patch("Pod/default/job-0", &annotations("", &[names::RESOURCE_STATUS_ANNOTATION], &text));
    };
    campaign.world.excused.extend(["busy".into(), "passing-0".into()]);
    annotate(&campaign, "{\"\u{1b}[2J\": [nul".into());
    await_warning(&campaign, "reservation");

    let absurd = objects::amounts("-5", "9e30");
    campaign.plane.patch(QUOTA, &json!({"spec": {"min": absurd, "max": absurd}}).label(PARENT_LABEL, "team-b"));
    campaign.plane.apply(&objects::report("busy", "9e30", "-1Ei"));
    campaign.plane.apply(&objects::node("passing-0", "9e18", "8Ei"));
    campaign.plane.create(&objects::pod("default", "huge", "passing-0", objects::amounts("9e18", "8Ei")));
    await_warning(&campaign, "it is its own ancestor");
    until("the absurd report is acted on", || {
        campaign.plane.get("Node/busy")["status"]["allocatable"][names::BATCH_CPU] == "0"
    });
    assert_eq!(campaign.plane.get("NodeResourceTopology/steady")["zones"], zones);

    annotate(&campaign, Value::Null);
    campaign.plane.patch(QUOTA, &json!({"metadata": {"labels": {PARENT_LABEL: null}}}));
    campaign.plane.delete("Pod/default/huge");
    campaign.world.set_quota("team-b", 50);
    campaign.world.add_node("passing-0", 100);
    campaign.judge();
    assert_unscathed(&mut manager);
}
