//! The process: flags, endpoints and supervision.

mod supervision;

use std::{
    io::{self, Write},
    net::{TcpListener, TcpStream},
    os::unix::fs::PermissionsExt,
    process::Command,
};

use headroom_harness::{ControlPlane, Manager, Process, eventually, free_port, headroom, objects};
use headroom_model::kind;
use serde_json::{Value, json};

fn fill(plane: &ControlPlane) {
    plane.create(&objects::slo_config(json!({"colocation-config": {"enable": true}})));
    plane.create(&objects::node("n1", "100", "100Gi"));
    plane.apply(&objects::report("n1", "2", "5Gi"));
}

fn wait_until_lending(plane: &ControlPlane) {
    eventually("n1 lends", || plane.get("Node/n1")["status"]["allocatable"]["kubernetes.io/batch-cpu"] == "58k");
}

fn actor(manager: &Manager, name: &str) -> Value {
    let tree: Value = serde_json::from_str(&manager.page("/actors").expect("it answers").body).expect("JSON");
    let mut actors = tree["actors"].as_array().into_iter().flatten();
    actors.find(|actor| actor["name"] == name).cloned().unwrap_or_default()
}

#[test]
fn it_runs_with_the_charts_flags_and_accounts_for_itself() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let pprof = free_port();
    let flags = ["--logtostderr=true", "--v=4", "--sync-period=0", "--log-format=json"];
    let launch = headroom!(&plane).leader_election().webhooks().args(flags);
    let mut manager = launch.arg(format!("--pprof-addr=127.0.0.1:{pprof}")).start();
    wait_until_lending(&plane);
    eventually("n1 has a NodeSLO", || plane.find("NodeSLO/n1"));

    assert_eq!(manager.health("/healthz").map(|reply| reply.code), Some(200));
    assert_eq!(actor(&manager, "noderesource")["state"], "running");
    let (lender, nodes) = ([("actor", "noderesource")], [("watcher", "nodes")]);
    for (metric, labels, least) in [
        ("headroom_actor_state", &[("actor", "writer"), ("state", "running")][..], 1.0),
        ("headroom_actor_restarts_total", &lender, 0.0),
        ("headroom_actor_messages_total", &lender, 1.0),
        ("headroom_actor_handling_seconds_count", &lender, 1.0),
        ("headroom_actor_queue_depth", &lender, 0.0),
        ("headroom_actor_queue_wait_seconds_count", &lender, 1.0),
        ("headroom_watcher_objects", &nodes, 1.0),
        ("headroom_watcher_events_total", &nodes, 1.0),
        ("headroom_watcher_relists_total", &nodes, 0.0),
        ("headroom_watcher_decode_errors_total", &nodes, 0.0),
        ("headroom_writes_total", &[("kind", "Node"), ("result", "ok")], 1.0),
        ("headroom_writes_skipped_total", &[("kind", "Node")], 1.0),
    ] {
        eventually(metric, || manager.metrics().sum(metric, labels) >= Some(least));
    }
    assert!(manager.page("/internal-metrics").unwrap().body.contains("koordinator_manager_is_leader 1"));

    let config_maps = plane.requests().into_iter().filter(|request| request.resource == "configmaps");
    assert!(config_maps.map(|request| request.name).all(|name| name == "slo-controller-config"));
    TcpListener::bind(("127.0.0.1", pprof)).expect("the pprof flags open nothing");
    let key = std::fs::metadata(manager.launch.cert_dir.join("tls.key")).unwrap();
    assert_eq!(key.permissions().mode() & 0o777, 0o600);

    assert!(manager.terminate().success());
    let lines: Vec<Value> = manager.log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let details = lines.iter().filter(|line| line["level"] == "DEBUG").count();
    let writes = plane.requests().iter().filter(|it| matches!(&*it.verb, "create" | "patch" | "update")).count();
    assert!((1..=writes).contains(&details), "{details} lines for {writes} writes");
}

#[test]
fn a_missing_crd_is_named_and_waited_for_while_the_rest_runs() {
    let missing = [kind::NODE_SLO, kind::DEVICE, kind::TOPOLOGY, kind::QUOTA];
    let plane = ControlPlane::start_without(&missing);
    fill(&plane);
    let manager = headroom!(&plane).webhooks().start();
    wait_until_lending(&plane);
    assert!(manager.log().contains("the CRD nodeslos.slo.koordinator.sh is not installed"));
    assert_eq!(manager.metrics().sum("headroom_watcher_crd_missing", &[("watcher", "nodeslos")]), Some(1.0));
    assert_eq!(actor(&manager, "nodeslo")["reason"], "waits for watcher/nodeslos");

    plane.install_crds(&missing);
    let devices = json!({"spec": {"devices": [{"type": "rdma", "health": true}]}});
    plane.create(&objects::With::with(objects::object(kind::DEVICE, "", "n1"), devices));
    eventually("n1 has a NodeSLO", || plane.find("NodeSLO/n1"));
    eventually("n1 has RDMA", || plane.get("Node/n1")["status"]["allocatable"]["koordinator.sh/rdma"] == "100");
    assert_eq!(manager.metrics().sum("headroom_watcher_crd_missing", &[("watcher", "nodeslos")]), Some(0.0));
}

#[test]
fn only_the_kinds_that_an_enabled_controller_needs_are_watched() {
    let plane = ControlPlane::borrow();
    let _manager = headroom!(&plane).arg("--controllers=nodeslo").start();
    let watched = || {
        let watches = plane.requests().into_iter().filter(|request| matches!(&*request.verb, "list" | "watch"));
        watches.map(|request| request.resource).collect::<std::collections::BTreeSet<_>>()
    };
    eventually("its three kinds are watched", || watched().len() >= 3);
    assert_eq!(Vec::from_iter(watched()), ["configmaps", "nodes", "nodeslos"]);
}

#[test]
fn an_actor_that_cannot_start_ends_the_process_with_its_reason() {
    let plane = ControlPlane::borrow();
    let launch = headroom!(&plane);
    let _taken = TcpListener::bind(("127.0.0.1", launch.metrics_port)).unwrap();
    let mut manager = launch.spawn();
    assert_eq!(manager.wait_for_exit().code(), Some(1));
    assert!(manager.log().contains("endpoints keeps failing: cannot listen on --metrics-addr"), "{}", manager.log());
}

#[test]
fn a_mistyped_flag_or_a_missing_kubeconfig_gets_one_line() {
    for (flag, code, wanted) in [("--kubeconfg=x", 2, "'--kubeconfig'"), ("--kubeconfig=/nowhere", 1, "/nowhere")] {
        let output = Command::new(env!("CARGO_BIN_EXE_headroom")).arg(flag).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert_eq!((output.status.code(), message.lines().count()), (Some(code), 1), "{message}");
        assert!(message.contains(wanted), "{message}");
    }
}

#[test]
fn a_scraper_that_speaks_http_1_0_gets_the_page_without_chunks() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let manager = headroom!(&plane).start();
    wait_until_lending(&plane);
    let page = eventually("the page has n1", || {
        let mut stream = TcpStream::connect(("127.0.0.1", manager.launch.metrics_port)).ok()?;
        stream.write_all(b"GET /all-metrics HTTP/1.0\r\nConnection: keep-alive\r\n\r\n").ok()?;
        io::read_to_string(stream).ok().filter(|page| page.contains(r#"{node="n1""#))
    });
    let (_, body) = page.split_once("\r\n\r\n").unwrap();
    assert!(body.starts_with("# HELP") && !body.contains('\r'), "{page}");
}

#[test]
fn a_leader_whose_standard_error_blocks_goes_on_working_and_obeys_sigterm() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let (mut unread, blocked) = std::os::unix::net::UnixStream::pair().unwrap();
    blocked.set_nonblocking(true).unwrap();
    while (&blocked).write(&[b'\n'; 4096]).is_ok() {}
    blocked.set_nonblocking(false).unwrap();
    let mut command = headroom!(&plane).leader_election().command();
    let mut manager = Process::adopt(command.stderr(std::os::fd::OwnedFd::from(blocked)).spawn().unwrap());
    drop(command);
    wait_until_lending(&plane);
    manager.signal("TERM");
    assert!(eventually("it exits", || manager.exit_status()).success());
    assert_eq!(io::read_to_string(&mut unread).unwrap().trim(), "", "no line got through");
}
