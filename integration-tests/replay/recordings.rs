//! The shipped recordings, and what a replay makes of them.

use std::fs;

use insta::assert_snapshot;

use super::{recordings, replay};

#[test]
fn the_demo_reads_as_it_does_in_the_docs() {
    let summary = replay(&["demo.jsonl"], "").ok();
    assert_snapshot!("demo-summary", summary);
    assert!(fs::read_to_string(recordings().join("../../docs/replay.md")).unwrap().contains(&summary));
}

#[test]
fn each_recording_gives_the_same_writes_byte_for_byte() {
    for (name, file) in [("demo", "demo.jsonl"), ("beside-a-manager", "beside-a-manager.jsonl.gz")] {
        assert_snapshot!(name, replay(&[file, "-o", "json"], "").ok());
    }
}

/// That file is never captured again.
#[test]
fn a_recording_of_format_version_1_keeps_opening() {
    let summary = replay(&["version-1.jsonl.gz", "-o", "json"], "").json()["summary"].take();
    assert_eq!((&summary["undecodable"], &summary["cutOff"]), (&0.into(), &false.into()));
    // 60% of 64 cores, less 2 for the system and 6.4 for the pod.
    assert_eq!(summary["nodes"][3]["lent"]["batch"]["cpu"], 30_000);
    assert_eq!((&summary["nodes"][5]["state"], &summary["nodes"][1]["gpus"]), (&"staleReport".into(), &3.into()));
}
