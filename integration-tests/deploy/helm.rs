//! Helm itself, on Headroom's chart.

use std::{fs, process::Command};

use headroom_harness::{ControlPlane, eventually, headroom, run, tools::tool};

use super::{
    chart::HOME,
    deploy,
    install::{Manifests, assert_working, forbidden, items, populate},
};

/// Copies the chart to `copy`, with loopback URLs in place of the Service.
fn copy_on_loopback(copy: &str, port: u16) {
    run(Command::new("cp").arg("-R").arg(deploy("chart")).arg(copy));
    let file = format!("{copy}/templates/webhooks.yaml");
    let template = fs::read_to_string(&file).unwrap();
    let service = template.lines().find(|line| line.starts_with("  service:")).unwrap();
    let url = format!("  url: https://127.0.0.1:{port}{}", "{{ $hook.path }}");
    fs::write(file, template.replace(service, &url)).unwrap();
}

#[test]
fn helm_turns_on_a_webhook_under_an_old_replica_and_can_still_upgrade_and_roll_back() {
    let plane = ControlPlane::borrow();
    populate(&plane);
    let (launch, folder) = (headroom!(&plane), tempfile::tempdir().unwrap());
    let chart = &format!("{}/chart", folder.path().display());
    copy_on_loopback(chart, launch.webhook_port);
    let helm = |args: &[&str]| {
        run(Command::new(tool("helm")).args(args).args(["--namespace", HOME, "--kubeconfig"]).arg(plane.kubeconfig()))
    };
    helm(&["install", "headroom", chart, "--create-namespace"]);
    let launch = Manifests::parse(&helm(&["get", "manifest", "headroom"])).as_pod(&plane, launch);
    plane.forget_requests();
    let _old = launch.start();
    assert_working(&plane);
    assert_eq!(forbidden(&plane), [""; 0]);

    let entry = || {
        let configuration = plane.get("ValidatingWebhookConfiguration/headroom");
        items(&configuration["webhooks"]).find(|hook| hook["name"] == "vnode.koordinator.sh").cloned()
    };
    let upgrade = |setting| helm(&["upgrade", "headroom", chart, "--reuse-values", "--set", setting]);
    upgrade("featureGates.NodeValidatingWebhook=true");
    eventually("the new entry gets the bundle", || entry().unwrap()["clientConfig"]["caBundle"].is_string());
    upgrade("webhooks.timeoutSeconds=7");
    assert_eq!(entry().unwrap()["timeoutSeconds"], 7);
    helm(&["rollback", "headroom", "1"]);
    assert_eq!(entry(), None);

    let secret = format!("Secret/{HOME}/headroom-certificates");
    plane.delete(&secret);
    eventually("it may not create the Secret", || !forbidden(&plane).is_empty());
    upgrade("replicas=3");
    eventually("the restored Secret is filled", || plane.get(&secret)["data"]["tls.crt"].is_string());
}
