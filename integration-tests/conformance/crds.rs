//! `headroom crds` gives a bare cluster what the cases assume of Koordinator's CRDs.

use std::process::Command;

use headroom_harness::objects::{self, With};
use headroom_harness::{ControlPlane, eventually, key_of, run};
use headroom_model::{crd, kind};
use serde_json::json;

#[test]
fn printed_crds_install_keep_unknown_fields_and_fill_in_defaults() {
    let plane = ControlPlane::start_without(&crd::KINDS);
    for (format, mode) in [("json", "--dry-run=server"), ("text", "--dry-run=none")] {
        let printed = run(Command::new(env!("CARGO_BIN_EXE_headroom")).args(["crds", "-o", format]));
        let created = plane.kubectl(&["create", mode, "-f", plane.write("crds", &printed).to_str().unwrap()]);
        assert_eq!(created.lines().count(), crd::KINDS.len(), "{created}");
    }
    let unknown = json!({"nested": [{"deeply": 1}]});
    for kind in crd::KINDS {
        eventually("the kind is served", || plane.try_list(kind.name));
        let object = objects::object(kind, "default", "a").with(json!({"spec": {"new": unknown}, "status": unknown}));
        plane.create(&object);
        let stored = plane.get(&key_of(&object));
        assert_eq!((&stored["spec"]["new"], &stored["status"]), (&unknown, &unknown), "{kind}");
    }
    let network = |qos| json!({"resourceQOSStrategy": {"beClass": {"networkQOS": qos}}});
    let slo = objects::object(kind::NODE_SLO, "", "b").with(json!({"spec": network(json!({"egressLimit": "1G"}))}));
    let filled = json!({"ingressRequest": 0, "ingressLimit": 100, "egressRequest": 0, "egressLimit": "1G"});
    assert_eq!(plane.create(&slo)["spec"], network(filled));
}
