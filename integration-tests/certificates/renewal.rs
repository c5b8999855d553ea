//! A certificate is replaced, CA and all, while requests keep coming.

use std::{
    collections::VecDeque,
    fs,
    os::unix::fs::symlink,
    path::Path,
    time::{Duration, Instant},
};

use headroom_harness::{
    ControlPlane, Manager, PATIENCE, eventually, objects,
    webhooks::{MUTATING, VALIDATING},
};
use serde_json::Value;

use super::{
    bundle, register, replica, secret, stored,
    tls::{self, Authority, Leaf},
};

/// How far our client's bundle trails the configuration, as that of a slow API server would.
const LAG: Duration = Duration::from_secs(2);

/// Sends reviews through the API server, and makes new connections to each replica, until `renewed` says that the
/// certificates shown are the new ones. Any failure fails the test.
fn load_through(plane: &ControlPlane, replicas: &[Manager], change: impl FnOnce(), renewed: impl Fn(&[u8]) -> bool) {
    let pod = objects::pod("default", "probe", "", Value::Null);
    let reached = || plane.dry_run(&pod);
    eventually("the API server has reached the first replica", || {
        reached().is_ok() && replicas[0].metrics().sum("controller_runtime_webhook_requests_total", &[]) > Some(1.0)
    });
    let started = Instant::now();
    let mut seen = VecDeque::from([(started, bundle(plane, MUTATING))]);
    change();
    loop {
        reached().unwrap();
        seen.push_back((Instant::now(), bundle(plane, MUTATING)));
        while seen[1].0.elapsed() > LAG && seen.len() > 2 {
            seen.pop_front();
        }
        let shown = replicas.iter().map(|replica| tls::presented(replica.launch.webhook_port, &seen[0].1).unwrap());
        if shown.filter(|certificate| renewed(certificate)).count() == replicas.len() {
            reached().unwrap();
            return;
        }
        assert!(started.elapsed() < PATIENCE, "the certificate was not renewed");
    }
}

#[test]
fn an_expiring_certificate_and_its_ca_are_replaced_with_no_failed_request() {
    let plane = ControlPlane::borrow();
    let authority = Authority::lasting(300);
    let holding = |leaf: &Leaf| {
        secret(&[("ca-cert.pem", &authority.pem()), ("cert.pem", &leaf.certificate), ("key.pem", &leaf.key)])
    };
    let (good, expiring) = (authority.issue(300), authority.issue(30));
    plane.create(&holding(&good));
    let launches = [(); 2].map(|()| replica(&plane, "secret"));
    register(&plane, &launches[0]);
    let replicas = launches.map(|launch| launch.start());
    assert_eq!(stored(&plane, "cert.pem"), good.certificate);

    let is_new = |shown: &[u8]| [&good, &expiring].iter().all(|old| *tls::der(&old.certificate) != *shown);
    load_through(&plane, &replicas, || drop(plane.apply(&holding(&expiring))), is_new);

    assert_eq!(bundle(&plane, VALIDATING).matches("BEGIN CERTIFICATE").count(), 2);
    let refusal = tls::presented(replicas[0].launch.webhook_port, &authority.pem()).unwrap_err();
    assert!(refusal.to_string().contains("UnknownIssuer"), "{refusal}");
}

/// As the kubelet does it: all the files change at once.
fn mount(folder: &Path, version: &str, authority: &Authority, leaf: &Leaf) {
    let files = folder.with_extension(version);
    fs::create_dir(&files).unwrap();
    for (name, text) in [("ca.crt", &authority.pem()), ("tls.crt", &leaf.certificate), ("tls.key", &leaf.key)] {
        fs::write(files.join(name), text).unwrap();
    }
    symlink(&files, folder.with_extension("next")).unwrap();
    fs::rename(folder.with_extension("next"), folder).unwrap();
}

#[test]
fn a_mounted_certificate_is_reloaded_once_its_new_ca_is_trusted() {
    let plane = ControlPlane::borrow();
    let launch = replica(&plane, "external");
    let (folder, [old, new]) = (launch.cert_dir.clone(), [(); 2].map(|()| Authority::lasting(90)));
    mount(&folder, "1", &old, &old.issue(90));
    register(&plane, &launch);
    let replicas = [launch.start()];
    assert_eq!(bundle(&plane, MUTATING), old.pem());

    let leaf = new.issue(90);
    let is_new = |shown: &[u8]| *tls::der(&leaf.certificate) == *shown;
    load_through(&plane, &replicas, || mount(&folder, "2", &new, &leaf), is_new);

    assert_eq!(fs::read_dir(&folder).unwrap().count(), 3, "nothing is written beside the mounted files");
    assert!(plane.requests().iter().all(|request| request.resource != "secrets"));
}
