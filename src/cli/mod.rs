//! Parses the command line, and runs the operator or a command.

#[cfg(test)]
mod tests;

use std::{
    ffi::OsString,
    io::{self, Write},
    path::Path,
    process::ExitCode,
};

use clap::{CommandFactory, FromArgMatches, Parser, error::ErrorKind, parser::ValueSource};
use headroom_model::{escaped, settings::nearest};

use crate::{
    commands::{self, Command},
    flags::Flags,
    logging, operator,
};

/// The name under which kubectl runs us as a plugin.
const PLUGIN: &str = "kubectl-headroom";

/// Koordinator's control plane: lends unused CPU and memory to batch work, accounts for quota, and admits pods.
///
/// With no command it runs as the operator, and takes all of koord-manager's flags.
#[derive(Debug, Parser)]
#[command(name = "headroom", version, args_override_self = true)]
pub struct Cli {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    pub flags: Flags,
    /// koord-manager ignores these, as in `--enable-pprof false`.
    #[arg(hide = true)]
    stray: Vec<String>,
}

impl Cli {
    /// Parses the process's arguments, or exits: with 2 and one line for a mistake.
    pub fn from_environment() -> Self {
        Self::from_arguments(std::env::args_os()).unwrap_or_else(|error| {
            if !error.use_stderr() || error.kind() == ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand {
                error.exit();
            }
            writeln!(io::stderr(), "{}", one_line(&error)).ok();
            std::process::exit(error.exit_code())
        })
    }

    /// The first argument is the program's name.
    pub fn from_arguments(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> Result<Self, clap::Error> {
        let arguments: Vec<OsString> = arguments.into_iter().map(Into::into).collect();
        let mut parser = Self::command();
        if arguments.first().is_some_and(|program| Path::new(program).file_stem().is_some_and(|stem| stem == PLUGIN)) {
            // A plugin runs with someone's own credentials, and must never start to operate their cluster.
            parser = parser.bin_name("kubectl headroom").subcommand_required(true).arg_required_else_help(true);
        }
        let matches = parser.try_get_matches_from_mut(&arguments)?;
        let cli = Self::from_arg_matches(&matches)?;

        // For the same reason, a stray word is ignored only where some flag shows that the operator is meant.
        let is_given =
            |flag: &clap::Arg| matches.value_source(flag.get_id().as_str()) == Some(ValueSource::CommandLine);
        let mut own_flags = parser.get_arguments().filter(|flag| !flag.is_global_set() && !flag.is_positional());
        let operates = own_flags.any(is_given);
        for word in cli.stray.iter().filter(|word| !word.is_empty()) {
            let near = nearest(word, parser.get_subcommands().map(clap::Command::get_name));
            if near.is_some() || !operates {
                let hint = near.map_or_else(|| "see --help".into(), |near| format!("did you mean '{near}'?"));
                return Err(clap::Error::raw(
                    ErrorKind::InvalidSubcommand,
                    format!("unknown command '{word}'; {hint}"),
                ));
            }
        }
        Ok(cli)
    }

    pub fn run(self) -> ExitCode {
        let _flush = logging::start(&self.flags.log, self.command.is_none());
        self.warn_of_unknown_words();
        match &self.command {
            Some(command) => commands::run(command, &self.flags, Self::command),
            None => operator::run(&self.flags).map_or_else(
                |error| {
                    tracing::error!("{error:#}");
                    ExitCode::FAILURE
                },
                |()| ExitCode::SUCCESS,
            ),
        }
    }

    /// koord-manager ignores these in silence, and so they cannot be errors.
    fn warn_of_unknown_words(&self) {
        for word in &self.stray {
            tracing::warn!(word, "ignoring an argument that is no flag; a switch takes its value as --flag=false");
        }
        let options = self.flags.options();
        for (flag, list, known) in [
            ("--controllers", &options.controllers, crate::registry::controller_names()),
            ("--noderesource-plugins", &options.plugins, headroom_node_resource::plugin_names()),
        ] {
            list.unknown_names(&known).for_each(|name| tracing::warn!(flag, name, ?known, "ignoring an unknown name"));
        }
    }
}

/// clap's message and tip, without its usage block.
fn one_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let lines =
        text.lines().map(str::trim).take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
    let useful = lines.filter(|line| !line.is_empty() && !line.starts_with("tip: to pass"));
    escaped(&useful.collect::<Vec<_>>().join(" ").replace(" tip:", ";"))
}
