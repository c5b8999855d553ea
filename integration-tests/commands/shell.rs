use std::process::Stdio;

use super::*;

const DEMO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/integration-tests/recordings/demo.jsonl");

#[test]
fn linked_as_a_kubectl_plugin_it_runs_commands_and_never_the_operator() {
    let plane = ControlPlane::borrow();
    fill(&plane);
    let folder = tempfile::tempdir().unwrap();
    std::os::unix::fs::symlink(BINARY, folder.path().join("kubectl-headroom")).unwrap();
    let kubectl = |arguments: &[&str]| {
        let mut command = Command::new(plane.kubectl_command().get_program());
        Ran::of(
            command.env("PATH", folder.path()).env("KUBECONFIG", plane.kubeconfig()).arg("headroom").args(arguments),
        )
    };
    kubectl(&["explain", "node", "web-1"]).assert_line("= batch 50 56Gi");
    let bare = kubectl(&[]);
    assert!(bare.code == Some(2) && bare.errors.contains("Usage: kubectl headroom"), "{bare:?}");
}

#[test]
fn completions_know_the_commands_and_flags() {
    let script = Ran::of(Command::new(BINARY).args(["completions", "bash"])).out;
    let complete = |words: &str| {
        let asking = format!(
            r#"{script}COMP_WORDS=({words}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
            _headroom headroom "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"; echo "${{COMPREPLY[*]}}""#
        );
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, asking).unwrap();
        Ran::of(Command::new("bash").arg(file.path())).out
    };
    assert_eq!([complete("headroom expl"), complete("headroom plan --fr")], ["explain\n", "--from\n"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    for arguments in
        [&["explain", "node", "--from", DEMO][..], &["replay", DEMO, "-o", "json"], &["completions", "zsh"]]
    {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let ran = Ran::of(Command::new(BINARY).args(arguments).stdout(writer).stdin(Stdio::null()));
        assert_eq!((ran.code, &*ran.errors), (Some(0), ""), "{arguments:?}");
    }
}

#[test]
fn a_command_without_a_kubeconfig_gets_one_line() {
    let ran = Ran::of(Command::new(BINARY).args(["explain", "node"]).env_clear().env("HOME", "/nowhere"));
    assert_eq!((ran.code, ran.errors.lines().count()), (Some(2), 1), "{ran:?}");
    assert!(ran.errors.contains("--kubeconfig"), "{ran:?}");
}
