use headroom_harness::{
    ControlPlane, eventually_eq, headroom,
    objects::{self, With},
};
use headroom_model::kind;
use serde_json::{Value, json};

use super::{annotation, expect_warning};

const ROOT: &str = "ElasticQuota/default/gpu-root";

fn profile(name: &str, quota: &str) -> Value {
    let spec = json!({"quotaName": quota, "nodeSelector": {"matchLabels": {"pool": "gpu"}}});
    objects::object(kind::QUOTA_PROFILE, "default", name).with(json!({"spec": spec}))
}

fn min_cpu(plane: &ControlPlane) -> Value {
    plane.find(ROOT).map_or(Value::Null, |root| root["spec"]["min"]["cpu"].clone())
}

#[test]
fn a_root_quota_follows_its_nodes_and_is_repaired() {
    let plane = ControlPlane::borrow();
    plane.create(&objects::node("n1", "10", "10Gi").label("pool", "gpu"));
    plane.create(&objects::node("n2", "20", "20Gi"));
    plane.create(&profile("gpu", "gpu-root"));
    let _manager = headroom!(&plane).arg("--controllers=quotaprofile").start();
    eventually_eq("it has the first node", json!("10"), || min_cpu(&plane));

    plane.patch("Node/n2", &json!({"metadata": {"labels": {"pool": "gpu"}}, "spec": {"unschedulable": true}}));
    eventually_eq("it has both", json!("30"), || min_cpu(&plane));
    assert_eq!(annotation(&plane.get(ROOT), "unschedulable-resource")["cpu"], "20");

    plane.patch(ROOT, &json!({"metadata": {"labels": {"theirs": "kept"}}, "spec": {"min": {"cpu": "1"}}}));
    eventually_eq("an edit is undone", json!("30"), || min_cpu(&plane));
    assert_eq!(plane.get(ROOT)["metadata"]["labels"]["theirs"], "kept");

    plane.delete(ROOT);
    eventually_eq("it is made again", json!("30"), || min_cpu(&plane));
}

#[test]
fn a_profile_that_cannot_have_its_quota_says_why() {
    let plane = ControlPlane::borrow();
    plane.create(&objects::node("n1", "10", "10Gi").label("pool", "gpu"));
    plane.create(&profile("first", "gpu-root"));
    plane.create(&profile("second", "gpu-root").with(json!({"spec": {"resourceRatio": "0.5"}})));
    plane.create(&profile("misnamed", "Not_A_Name"));
    let _manager = headroom!(&plane).arg("--controllers=quotaprofile").start();
    expect_warning(&plane, "default/second: its quota already belongs to the profile default/first");
    expect_warning(&plane, "default/misnamed: cannot create its quota");
    eventually_eq("the first has it", json!("10"), || min_cpu(&plane));
}
