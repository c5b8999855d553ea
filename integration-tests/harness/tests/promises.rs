//! The harness keeps its own promises.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use headroom_harness::objects::{self, With};
use headroom_harness::{Api, ControlPlane, PATIENCE, Process, eventually, run, tools};
use headroom_model::kind;
use serde_json::json;
use tempfile::TempDir;

#[test]
fn a_wipe_leaves_nothing_of_the_last_test() {
    let plane = ControlPlane::borrow();
    plane.create(
        &objects::pod("team", "web", "n1", json!({"cpu": "1"})).with(json!({"metadata": {"finalizers": ["a/b"]}})),
    );
    plane.create(&objects::report("n1", "1", "1Gi"));
    plane.apply(&objects::namespace("default").label("a", "b"));
    assert_eq!(plane.get("Pod/team/web")["status"]["phase"], "Running");
    assert_eq!(plane.get("NodeMetric/n1")["status"]["nodeMetric"]["nodeUsage"]["resources"]["cpu"], "1");

    plane.wipe();
    for key in ["Pod/team/web", "NodeMetric/n1", "Namespace/team"] {
        assert_eq!(plane.find(key), None, "{key}");
    }
    assert_eq!(plane.get("Namespace/default")["metadata"]["labels"].get("a"), None);
    plane.create(&objects::pod("team", "web", "", json!({})));
}

#[test]
fn only_managers_and_service_accounts_are_audited() {
    let plane = ControlPlane::borrow();
    plane.create(&objects::node("n1", "1", "1Gi"));
    plane.kubectl(&["create", "serviceaccount", "nobody"]);
    let user = |token: &str| Api::new(plane.url(), plane.ca_pem(), token);
    user(plane.manager_token()).patch("Node/n1", &json!({"status": {"capacity": {"cpu": "2"}}}));
    let refusal = user(&plane.token("default", "nobody")).try_delete("Node/n1").unwrap_err();
    assert!(refusal.message.contains("forbidden"), "{refusal}");
    headroom_harness::eventually_eq("the writes", ["patch nodes/status n1 200", "delete nodes n1 403"], || {
        plane.writes().iter().map(ToString::to_string).collect::<Vec<_>>()
    });
}

#[test]
fn a_restarted_server_keeps_its_objects_and_can_gain_a_crd() {
    let plane = ControlPlane::start_without(&[kind::DEVICE]);
    plane.create(&objects::node("n1", "1", "1Gi"));
    plane.stop_apiserver();
    assert_eq!(plane.try_get("Node/n1").unwrap_err().code, 0);
    plane.start_apiserver();
    assert!(plane.find("Node/n1").is_some());
    assert_eq!(plane.try_list("Device").unwrap_err().code, 404);
    plane.install_crds(&[kind::DEVICE]);
    assert_eq!(plane.try_list("Device"), Ok(vec![]));
}

/// Set in a copy of this program that a test starts, so as to give it another environment or end it abruptly.
const CHILD: &str = "HARNESS_TEST_CHILD";

fn copy_of(test: &str, folder: &Path) -> Command {
    let mut command = Command::new(env::current_exe().expect("the test knows its own path"));
    command.args(["--exact", test]).env(CHILD, folder);
    command
}

#[test]
fn a_child_dies_with_a_test_process_that_is_killed() {
    if let Some(folder) = env::var_os(CHILD).map(PathBuf::from) {
        let sleeper = Process::spawn(Command::new("sleep").arg("300"), &folder.join("sleep.log"));
        fs::write(folder.join("pid"), sleeper.pid().to_string()).unwrap();
        return std::thread::sleep(PATIENCE);
    }
    let folder = TempDir::new().unwrap();
    let mut command = copy_of("a_child_dies_with_a_test_process_that_is_killed", folder.path());
    let mut test = Process::spawn(&mut command, &folder.path().join("test.log"));
    let pid = eventually("the child starts", || {
        fs::read_to_string(folder.path().join("pid")).ok().filter(|pid| !pid.is_empty())
    });
    // A zombie is dead too, whenever its new parent gets round to it.
    let is_asleep = || Command::new("ps").args(["-o", "stat=", "-p", &pid]).output().unwrap().stdout.starts_with(b"S");
    eventually("the child sleeps", is_asleep);
    test.kill();
    eventually("the child is gone", || !is_asleep());
}

#[test]
fn with_no_conda_the_control_plane_comes_from_an_archive() {
    if env::var_os(CHILD).is_some() {
        return assert_eq!(fs::read_to_string(tools::tool("etcd")).unwrap(), "from the archive");
    }
    let folder = TempDir::new().unwrap();
    let at = |name: &str| folder.path().join(name);
    fs::create_dir_all(at("controller-tools/envtest")).unwrap();
    fs::write(at("controller-tools/envtest/etcd"), "from the archive").unwrap();
    for platform in ["linux-amd64", "linux-arm64", "darwin-amd64", "darwin-arm64"] {
        let archive = format!("envtest-v1.31.0-{platform}.tar.gz");
        run(Command::new("tar").current_dir(folder.path()).args(["-czf", &archive, "controller-tools"]));
    }
    fs::create_dir(at("bin")).unwrap();
    let link = r#"for program in curl tar gzip; do ln -s "$(command -v "$program")" .; done"#;
    run(Command::new("sh").current_dir(at("bin")).args(["-c", link]));

    let install = || {
        let mut command = copy_of("with_no_conda_the_control_plane_comes_from_an_archive", folder.path());
        command.env_remove("KUBEBUILDER_ASSETS").env("PATH", at("bin")).env("XDG_CACHE_HOME", at("cache"));
        command.env("HEADROOM_TEST_MIRROR", format!("file://{}", folder.path().display()));
        run(command.env("HEADROOM_TEST_KUBERNETES", "1.31"))
    };
    // Concurrent tests all find it missing.
    std::thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(install))));
    assert!(at("cache/headroom-tests/kubernetes-1.31/bin/etcd").is_file());
}
