//! Agents whose clocks are wrong.

use headroom_model::Timestamp;

use super::{
    campaign::{Campaign, assert_unscathed, until},
    world::HOUR,
};

#[test]
fn a_clock_that_is_ahead_or_behind_is_named_and_harms_no_other_node() {
    let (mut campaign, _proxy, mut manager) = Campaign::at_rest(&[]);
    campaign.world.report_at("busy", 2, Timestamp::now() + 5 * HOUR);
    for said in ["busy: koordlet's clock is about 5 h ahead", "silent: koordlet's clock is about 1 h behind"] {
        until(said, || {
            // A slow clock shows only over two reports, each of which is an hour old here.
            campaign.world.set_use("silent", None);
            campaign.plane.warnings().iter().any(|warning| warning.contains(said))
        });
    }
    campaign.judge();
    assert_unscathed(&mut manager);
}
