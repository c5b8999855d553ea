//! Runs the `headroom` binary, and keeps what it printed.

use std::{
    io::Write,
    process::{Command, Stdio},
};

use serde_json::Value;

pub const BINARY: &str = env!("CARGO_BIN_EXE_headroom");

#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    pub fn of(command: &mut Command) -> Self {
        command.output().expect("it runs").into()
    }

    pub fn with_input(command: &mut Command, input: impl AsRef<[u8]>) -> Self {
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let (mut stdin, input) = (child.stdin.take().unwrap(), input.as_ref());
        std::thread::scope(|scope| {
            // It may refuse before it has read everything.
            scope.spawn(move || stdin.write_all(input).ok());
            child.wait_with_output().unwrap().into()
        })
    }

    /// The output of a run that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, 0, "{}", self.err);
        self.out
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out).unwrap_or_else(|error| panic!("{error}: {self:?}"))
    }

    /// Some line must have these words, however its columns are spaced.
    #[track_caller]
    pub fn assert_line(&self, words: &str) {
        let mut lines = self.out.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "));
        assert!(lines.any(|line| line.contains(words)), "no line has {words:?} in\n{}{}", self.out, self.err);
    }

    #[track_caller]
    pub fn assert_fails(&self, code: i32, cause: &str) {
        assert!(self.code == code && self.err.contains(cause), "want exit {code} with {cause:?}: {self:?}");
    }
}

impl From<std::process::Output> for Ran {
    fn from(output: std::process::Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).expect("UTF-8");
        Self {
            code: output.status.code().expect("no signal ends it"),
            out: text(output.stdout),
            err: text(output.stderr),
        }
    }
}

/// Arguments are separated by spaces.
pub fn command(arguments: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(arguments.split(' '));
    command
}
