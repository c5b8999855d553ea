//! Finding the cluster, and logging in to it, as kubectl does.

use std::{fs, path::PathBuf, time::Duration};

use base64::{Engine, prelude::BASE64_STANDARD};
use headroom_harness::{Options, eventually, free_port, headroom};
use jiff::Timestamp;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use super::*;

/// The manager's kubeconfig, with other credentials.
fn kubeconfig_with(plane: &ControlPlane, user: Value) -> PathBuf {
    let path = plane.kubeconfig();
    let mut config: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
    config["users"][0]["user"] = user;
    fs::write(&path, config.to_string()).unwrap();
    path
}

#[test]
fn a_command_finds_the_cluster_where_kubectl_would() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let explain = |variables: &[(&str, String)]| {
        Ran::of(command("explain node").env_clear().envs(variables.iter().cloned())).assert_line("spot-1 spot lending");
    };
    let home = tempfile::tempdir().unwrap();
    fs::create_dir(home.path().join(".kube")).unwrap();
    fs::copy(plane.kubeconfig(), home.path().join(".kube/config")).unwrap();
    let in_pod =
        [("KUBERNETES_SERVICE_HOST", "127.0.0.1".into()), ("KUBERNETES_SERVICE_PORT", free_port().to_string())];
    explain(&[&in_pod[..], &[("HOME", home.path().display().to_string())]].concat());
    explain(&[("KUBECONFIG", format!("/nowhere:{}", plane.kubeconfig().display()))]);

    let token = plane.write("token", &format!("{}\n", plane.manager_token()));
    explain(&[("KUBECONFIG", kubeconfig_with(&plane, json!({"tokenFile": token})).display().to_string())]);
}

#[test]
fn a_command_asks_for_gzip() {
    let plane = ControlPlane::borrow();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let kubeconfig = plane.kubeconfig_for(&format!("http://{}", listener.local_addr().unwrap()), "unused");
    let _asking =
        headroom_harness::Process::spawn(command("explain node --kubeconfig").arg(kubeconfig), &plane.path("gzip.log"));
    let head = std::io::BufRead::lines(std::io::BufReader::new(listener.accept().unwrap().0)).map(Result::unwrap);
    let head: Vec<_> = head.take_while(|line| !line.is_empty()).collect();
    assert!(head.iter().any(|line| line == "accept-encoding: gzip"), "{head:?}");
}

#[test]
fn a_version_1_client_certificate_is_named_as_the_cause() {
    let (plane, issued) = (ControlPlane::borrow(), rcgen::generate_simple_self_signed([]).unwrap());
    let mut der = issued.cert.der().to_vec();
    let version = der.windows(5).position(|field| field == [0xa0, 3, 2, 1, 2]).unwrap() + 4;
    der[version] = 0;
    let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", BASE64_STANDARD.encode(der));
    let (certificate, key) = (plane.write("v1.crt", &pem), plane.write("v1.key", &issued.signing_key.serialize_pem()));
    let kubeconfig = kubeconfig_with(&plane, json!({"client-certificate": certificate, "client-key": key}));
    Ran::of(command("explain node --kubeconfig").arg(kubeconfig)).assert_fails(2, "X.509 version 1");
}

#[test]
fn an_exec_plugin_is_run_again_when_its_certificate_expires() {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    let ca = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let ca_file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&ca_file, ca.pem()).unwrap();
    let apiserver_args = vec![format!("--client-ca-file={}", ca_file.path().display())];
    let plane = ControlPlane::start_with(Options { apiserver_args, ..Options::default() });
    let issue = |seconds| {
        let (mut params, key) = (CertificateParams::default(), KeyPair::generate().unwrap());
        let expires = Timestamp::now() + Duration::from_secs(seconds);
        params.not_after = time::OffsetDateTime::from_unix_timestamp(expires.as_second()).unwrap();
        params.distinguished_name.push(DnType::CommonName, "operator");
        params.distinguished_name.push(DnType::OrganizationName, "system:masters");
        let status = json!({
            "clientCertificateData": params.signed_by(&key, &ca).unwrap().pem(),
            "clientKeyData": key.serialize_pem(),
            "expirationTimestamp": objects::stamp(expires),
        });
        let credential =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "kind": "ExecCredential", "status": status});
        (plane.write("credential.json", &credential.to_string()), expires)
    };
    let (credential, expires) = issue(8);
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "cat", "args": [credential], "interactiveMode": "Never"});
    let _manager = headroom!(&plane).kubeconfig(kubeconfig_with(&plane, json!({"exec": exec}))).start();
    issue(3600);
    eventually("the first certificate has expired", || Timestamp::now() > expires);
    plane.create(&objects::node("late", "1", "1Gi"));
    eventually("the node has a NodeMetric", || plane.find("NodeMetric/late"));
}
