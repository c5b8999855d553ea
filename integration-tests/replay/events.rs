//! Replays of events made for the purpose.

use std::path::Path;

use headroom_harness::objects::{self, With};
use headroom_model::{Key, View, names, recordable, settings::Settings, views, wire};
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use super::{replay, writes_to};

const START: Timestamp = Timestamp::constant(1_800_000_000, 0);

pub fn at(minute: i64) -> Timestamp {
    START + SignedDuration::from_mins(minute)
}

pub fn settings(strategy: Value) -> Value {
    objects::slo_config(json!({"colocation-config": strategy.with(json!({"enable": true}))}))
}

pub fn node() -> Value {
    objects::node("n", "100", "100Gi")
}

pub fn report(cpu: &str, minute: i64) -> Value {
    objects::report("n", cpu, "10Gi").with(json!({"status": {"updateTime": at(minute)}}))
}

/// A node that lends 50 cores from minute 0, and then `changes`, each at its minute.
pub fn timed(changes: impl IntoIterator<Item = (i64, Value)>) -> String {
    let opening = [settings(json!({})), node(), report("10", 0)].map(|object| (0, object));
    let line = |(minute, object)| format!("{}\n", json!({"type": "MODIFIED", "time": at(minute), "object": object}));
    opening.into_iter().chain(changes).map(line).collect()
}

/// The minute and the batch CPU of each write to the node.
fn lending(input: &str) -> Value {
    let replayed = replay(&["-", "-o", "json"], input).json();
    let entry = |write: &Value| {
        let time: Timestamp = write["time"].as_str().unwrap().parse().unwrap();
        json!([time.duration_since(START).as_mins(), write["body"]["status"]["allocatable"][names::BATCH_CPU]])
    };
    writes_to(&replayed, "Node").map(entry).collect()
}

#[test]
fn a_silent_node_is_withdrawn_on_time_between_events_a_day_apart() {
    let input = timed([(5, report("30", 5)), (1440, report("20", 1440))]);
    assert_eq!(lending(&input), json!([[0, "50k"], [5, "30k"], [20, null], [1440, "40k"]]));
}

#[test]
fn recorded_heartbeats_and_another_managers_writes_provoke_no_write() {
    let amounts = json!({names::BATCH_CPU: "7", names::BATCH_MEMORY: "7"});
    let written = node().with(json!({"status": {"capacity": amounts, "allocatable": amounts}}));
    let input = timed([(1, node()), (2, written), (3, node().label("new", "label")), (4, report("10", 4))]);
    let replayed = replay(&["-", "-o", "json"], input).json();
    let late = replayed["writes"].as_array().unwrap().iter().filter(|write| write["time"] != json!(START));
    assert_eq!((late.count(), writes_to(&replayed, "Node").count()), (0, 1));
}

#[test]
fn a_recorded_change_to_the_node_itself_is_acted_on() {
    let input = timed([(1, objects::node("n", "200", "100Gi"))]);
    assert_eq!(lending(&input), json!([[0, "50k"], [1, "110k"]]));
}

#[test]
fn without_times_the_clock_stands_at_the_newest_report_and_joined_files_start_together() {
    let pod = objects::pod("default", "unmeasured", "n", json!({"cpu": "5"}));
    let objects = [settings(json!({})), node(), report("10", 0), report("30", 9), pod];
    let input = objects.map(|object| json!({"type": "ADDED", "object": object}).to_string()).concat();
    assert_eq!(lending(&input), json!([[9, "45k"], [9, "25k"]]));
}

#[test]
fn an_object_that_does_not_decode_is_named_and_the_rest_are_replayed() {
    let ran = replay(&["-"], timed([(1, objects::node("bad", "lots", "1Gi")), (2, report("30", 2))]));
    assert!(ran.err.contains("standard input:4: Node bad: \"lots\" is not a quantity"), "{}", ran.err);
    assert!(ran.code == 1 && ran.out.contains(" 30.0 "), "{}", ran.out);
}

#[test]
fn a_report_gives_the_same_writes_however_its_text_is_laid_out() {
    let layouts: [fn(&Value) -> String; 4] = [
        |report| report.to_string(),
        |report| format!("{report:#}"),
        |report| {
            report.clone().with(json!({"metadata": {"resourceVersion": report["status"]["updateTime"]}})).to_string()
        },
        |report| {
            let [kind, version, status, metadata] =
                ["kind", "apiVersion", "status", "metadata"].map(|name| &report[name]);
            format!(r#"{{"kind":{kind},"apiVersion":{version},"status":{status},"metadata":{metadata}}}"#)
        },
    ];
    let hosted = json!({"status": {"hostApplicationMetric": [{"name": "a", "priority": "koord-prod", "usage": {"resources": {"cpu": "15"}}}]}});
    let reports =
        [report("30", 1), report("10", 2).with(hosted), report("10", 3).label("new", "label"), report("40", 4)];
    for layout in layouts {
        let line =
            |(minute, report)| format!(r#"{{"type":"MODIFIED","time":"{}","object":{}}}"#, at(minute), layout(report));
        let input = timed([]) + &(1..).zip(&reports).map(line).collect::<String>();
        assert_eq!(lending(&input), json!([[0, "50k"], [1, "30k"], [2, "35k"], [3, "50k"], [4, "20k"]]));
    }
}

#[test]
fn a_report_that_does_not_decode_is_named_and_the_last_one_stays() {
    let ran = replay(&["-"], timed([(1, report("30", 1)), (2, report("lots", 2))]));
    assert!(ran.err.contains("standard input:5: NodeMetric n: \"lots\" is not a quantity"), "{}", ran.err);
    assert!(ran.code == 1 && ran.out.contains(" 30.0 "), "{}", ran.out);
}

#[test]
fn a_report_is_decided_with_the_changes_of_the_same_time_that_follow_it() {
    let input = timed([(1, report("30", 1)), (1, objects::node("n", "200", "100Gi"))]);
    assert_eq!(lending(&input), json!([[0, "50k"], [1, "90k"]]));
}

#[test]
fn a_missing_config_map_is_warned_of() {
    let ran = replay(&["-"], node().to_string());
    assert!(ran.err.contains("there is no ConfigMap koordinator-system/slo-controller-config"), "{}", ran.err);
    assert!(ran.err.contains("15 minutes") && ran.code == 0, "{ran:?}");
}

#[test]
fn input_that_cannot_be_replayed_is_refused_with_its_cause() {
    for (input, cause) in [
        (String::new(), "has no object that Headroom reads"),
        (timed([]) + "{]", "standard input:4: not valid JSON"),
        (timed([(600_000, node())]), "is more than 366 days after the start"),
    ] {
        let ran = replay(&["-"], input);
        assert!(ran.code == 2 && ran.err.contains(cause), "{}", ran.err);
    }
}

#[test]
fn what_a_recording_keeps_of_an_object_gives_the_same_view() {
    fn compare<V: View>(object: &Value) -> usize {
        if object["kind"] != V::KIND.name {
            return 0;
        }
        let (key, wire) = (Key::new("n", "n"), |object: &Value| wire::Object::from_json(&object.to_string()).unwrap());
        let kept = recordable::<V>(&key, &wire(object)).unwrap();
        assert_eq!(V::project(&key, wire(&kept)).unwrap(), V::project(&key, wire(object)).unwrap());
        1
    }
    let views = [
        compare::<Settings>,
        compare::<views::Node>,
        compare::<views::NodeMetric>,
        compare::<views::Pod>,
        compare::<views::device::Device>,
        compare::<views::topology::Topology>,
        compare::<views::quota::Quota>,
        compare::<views::quota_profile::QuotaProfile>,
    ];
    let mut compared = 0;
    for file in Path::new(env!("CARGO_MANIFEST_DIR")).join("integration-tests/conformance/cases").read_dir().unwrap() {
        let case: Value = serde_json::from_slice(&std::fs::read(file.unwrap().path()).unwrap()).unwrap();
        for object in case["objects"].as_array().into_iter().flatten() {
            compared += views.iter().map(|compare| compare(object)).sum::<usize>();
        }
    }
    assert!(compared > 1000, "{compared}");
}

/// The lines of `timed`, as a whole recording that ends at minute `end`.
pub fn recording(version: u8, events: &str, end: i64) -> String {
    format!("{}\n{events}{}\n", json!({"headroomRecording": version}), json!({"type": "END", "time": at(end)}))
}

#[test]
fn a_node_deleted_between_two_joined_recordings_lends_no_more() {
    let later = json!({"type": "ADDED", "time": at(2), "object": settings(json!({}))});
    let input = recording(1, &timed([]), 1) + &recording(1, &format!("{later}\n"), 3);
    assert_eq!(replay(&["-", "-o", "json"], input).json()["summary"]["nodes"], json!([]));
}

#[test]
fn a_bad_setting_is_warned_of_once_in_the_recordings_time() {
    let ran = replay(&["-"], timed([(3, settings(json!({"enabled": true}))), (2 * 1440, node())]));
    let warnings: Vec<_> = ran.err.lines().filter(|line| line.contains("enabled")).collect();
    assert!(warnings.len() == 1 && warnings[0].starts_with("2027-01-15T08:03:00"), "{}", ran.err);
}
