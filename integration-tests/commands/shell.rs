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
    assert!(bare.code == 2 && bare.err.contains("Usage: kubectl headroom"), "{bare:?}");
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
        assert_eq!((ran.code, &*ran.err), (0, ""), "{arguments:?}");
    }
}

#[test]
fn a_command_without_a_kubeconfig_gets_one_line() {
    let ran = Ran::of(Command::new(BINARY).args(["explain", "node"]).env_clear().env("HOME", "/nowhere"));
    assert_eq!((ran.code, ran.err.lines().count()), (2, 1), "{ran:?}");
    assert!(ran.err.contains("--kubeconfig"), "{ran:?}");
}

#[test]
fn a_standard_error_that_is_full_or_closed_changes_no_exit_code() {
    let closed = || Stdio::from(std::io::pipe().unwrap().1);
    let full = || Stdio::from(std::fs::File::create("/dev/full").unwrap());
    for (arguments, code) in [("replay /nowhere", 2), ("--kubeconfg=x", 2), ("--kubeconfig=/nowhere", 1)] {
        for stream in [closed(), full()] {
            assert_eq!(Ran::of(command(arguments).stderr(stream)).code, code, "{arguments}");
        }
    }
}

#[test]
fn help_and_version_are_commands_too() {
    assert!(Ran::of(&mut command("help")).ok().contains("Usage: headroom"));
    assert_eq!(Ran::of(&mut command("version")).ok(), concat!("headroom ", env!("CARGO_PKG_VERSION"), "\n"));
}

#[test]
fn of_many_missing_parents_only_the_first_are_compared_with_every_name() {
    let quota = |name: String, label, value: &str| team(&name, "1").label(label, value).to_string();
    let pair = |index| {
        quota(format!("parent-{index}"), "quota.scheduling.koordinator.sh/is-parent", "true")
            + &quota(format!("child-{index}"), "quota.scheduling.koordinator.sh/parent", &format!("parnet-{index}"))
    };
    let ran = Ran::with_input(&mut command("check -"), (0..100).map(pair).collect::<String>());
    assert_eq!((ran.out.matches("parnet-").count(), ran.out.matches("did you mean").count()), (100, 20), "{ran:?}");
}
