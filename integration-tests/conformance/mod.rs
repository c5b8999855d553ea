//! Every case in `cases/`: those with nothing to do through replay, and the rest on a real control plane.

mod crds;
mod replayed;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use headroom_harness::case::Case;

use self::replayed::replayed;

fn folder() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("integration-tests/conformance/cases")
}

fn case(test: &str) -> Case {
    Case::read(&folder().join(test.replace('_', "-") + ".json"))
}

fn live(case: &Case) {
    case.play_live(env!("CARGO_BIN_EXE_headroom"));
}

/// One test for each case, named after its file.
macro_rules! cases {
    ($($play:ident { $($name:ident)* })*) => {
        const TESTED: &[&str] = &[$($(stringify!($name),)*)*];
        $($(
            #[test]
            fn $name() {
                $play(&case(stringify!($name)));
            }
        )*)*
    };
}

cases! {
    replayed {
        node_all_1 node_all_2 node_batch_1 node_batch_2 node_devices_1 node_devices_2 node_numa_1 node_numa_2
        node_overrides_1 node_overrides_2 node_policies_1 node_policies_2 node_ratios_1 node_ratios_2 node_slo_1
        node_slo_2 quota_profile_1 quota_profile_2 quota_tree_1 quota_tree_2 quota_tree_3 quota_tree_4
    }
    live {
        place_load_1 place_load_2 place_load_burst
        admit_config admit_gpu admit_node_status admit_pod_rules admit_profiles_1 admit_profiles_2
        admit_quota_charge admit_quota_rules admit_reservation admit_tree_affinity better_admit_bad_selector
        better_admit_dry_run better_admit_gpu_share better_admit_missing_key better_admit_old_pod
        better_admit_qos_config better_admit_quota_cycle better_bandwidth_annotation better_bandwidth_inherited
        better_list_replaced better_mid_pod_counts better_mistakes_reported better_numa_withdrawn
        better_one_gpu_of_sixteen better_quiet_restart better_quota_default_counted_once better_quota_remainder
        better_ratio_label better_report_without_usage better_restart_on_broken_config better_silent_agent
        better_unmeasured_pod live_broken_config live_config_change live_key_case live_kubelet_wipes_status
        live_new_pod live_node_lifecycle live_stale_report live_write_threshold quota_live quota_second_tree
        admit_amplification_off_and_on admit_quota_deleted_after_failed_pod better_admit_added_resource_weight
        better_admit_missing_priority_class better_admit_native_sidecar better_admit_relabel better_config_deleted
        better_rule_cannot_switch_on better_withdrawal_announced quota_old_resource_name
        place_quota_1 place_quota_2 place_quota_burst place_quota_waits
    }
}

#[test]
fn every_case_has_a_test() {
    let name = |file: PathBuf| file.file_stem().unwrap().to_string_lossy().replace('-', "_");
    let present: BTreeSet<_> = folder().read_dir().unwrap().map(|entry| name(entry.unwrap().path())).collect();
    assert_eq!(present, TESTED.iter().map(|&test| test.to_owned()).collect());
}
