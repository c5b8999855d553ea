//! Starting, and keeping the configurations right.

use std::fs;

use headroom_harness::{
    ControlPlane, eventually, eventually_eq,
    objects::With,
    webhooks::{self, MUTATING, VALIDATING},
};
use serde_json::json;

use super::{SECRET, bundle, register, replica, secret, stored, tls};

#[test]
fn replicas_that_start_together_agree_on_one_ca_and_a_restart_writes_nothing() {
    let plane = ControlPlane::borrow();
    plane.create(&secret(&[("other", "kept")]).label("team", "a").annotation("note", "b"));
    let launches = [(); 3].map(|()| replica(&plane, "secret"));
    register(&plane, &launches[0]);
    let mut replicas = launches.map(|launch| launch.spawn());
    replicas.iter_mut().for_each(|replica| replica.wait_until_ready());

    let (ca, certificate) = (stored(&plane, "ca-cert.pem"), stored(&plane, "cert.pem"));
    assert_eq!([bundle(&plane, MUTATING), bundle(&plane, VALIDATING)], [&*ca, &*ca]);
    for replica in &replicas {
        assert_eq!(tls::presented(replica.launch.webhook_port, &ca).unwrap(), tls::der(&certificate));
        let copy = || fs::read_to_string(replica.launch.cert_dir.join("tls.crt")).unwrap_or_default();
        eventually_eq("the files are a copy", certificate.clone(), copy);
    }
    let landed = || plane.writes().into_iter().filter(|write| write.code == 200).map(|write| write.resource).collect();
    let once_each = ["secrets", "mutatingwebhookconfigurations", "validatingwebhookconfigurations"];
    eventually("each object was written once", || {
        let landed: Vec<String> = landed();
        landed.len() == 3 && once_each.iter().all(|resource| landed.iter().any(|written| written == resource))
    });
    let metadata = &plane.get(SECRET)["metadata"];
    assert_eq!((&metadata["labels"], &metadata["annotations"]), (&json!({"team": "a"}), &json!({"note": "b"})));
    assert_eq!(stored(&plane, "other"), "kept");

    plane.forget_requests();
    replicas[0].restart();
    assert_eq!(plane.writes(), []);
}

#[test]
fn a_missing_configuration_is_named_and_waited_for_and_an_edit_is_reverted() {
    let plane = ControlPlane::borrow();
    let launch = replica(&plane, "fs");
    let [mutating, validating] = webhooks::configurations(launch.webhook_port);
    plane.create(&mutating);
    let mut manager = launch.spawn();
    eventually("/readyz names it", || {
        let reason = "ValidatingWebhookConfiguration koordinator-validating-webhook-configuration does not exist";
        manager.health("/readyz").is_some_and(|reply| reply.code == 500 && reply.body.contains(reason))
    });

    plane.create(&validating);
    manager.wait_until_ready();
    tls::presented(manager.launch.webhook_port, &bundle(&plane, VALIDATING)).unwrap();
    assert_eq!(plane.find(SECRET), None);

    let right = plane.get(VALIDATING)["webhooks"].clone();
    assert_eq!(right.as_array().unwrap().len(), 2, "the two paths that are off by default are dropped");
    plane.patch(VALIDATING, &json!({"webhooks": [right[0].clone().with(json!({"timeoutSeconds": 1}))]}));
    eventually_eq("the edit is reverted", right, || plane.get(VALIDATING)["webhooks"].clone());
}

#[test]
fn a_missing_secret_is_created_and_serves_even_where_no_file_can_be_written() {
    let plane = ControlPlane::borrow();
    let launch = replica(&plane, "secret").env("WEBHOOK_CERT_DIR", plane.write("a-file", "").join("certificates"));
    register(&plane, &launch);
    let manager = launch.start();
    tls::presented(manager.launch.webhook_port, &stored(&plane, "ca-cert.pem")).unwrap();
    assert!(manager.log().contains("cannot use WEBHOOK_CERT_DIR"), "{}", manager.log());
}
