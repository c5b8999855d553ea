//! Flags that koord-manager takes and Headroom has no use for. They parse, so that no Deployment needs an edit.

use clap::{Arg, ArgMatches, Args, Command, FromArgMatches};

use super::go::{self, GoFlag};

const SWITCHES: &[&str] = &[
    "enable-pprof",
    "disable-no-deepcopy",
    "quota-update-conflict-fresh-get",
    "logtostderr",
    "alsologtostderr",
    "add_dir_header",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];

const SETTINGS: &[&str] = &[
    "pprof-addr",
    "sync-period",
    "quota-update-max-retries",
    "vmodule",
    "stderrthreshold",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "log_backtrace_at",
];

const DURATIONS: &[&str] = &[
    "colocation-profile-reconcile-interval",
    "colocation-profile-expire-pod-cache-duration",
    "pod-enhanced-validator-reconcile-interval",
    "quota-update-retry-jitter",
    "quota-update-max-total-jitter",
];

#[derive(Debug)]
pub struct InertFlags;

impl Args for InertFlags {
    fn augment_args(command: Command) -> Command {
        let flag = |name: &&'static str| Arg::new(*name).long(*name).hide(true);
        command
            .args(SWITCHES.iter().map(|name| flag(name).go_bool()))
            .args(SETTINGS.iter().map(|name| flag(name).allow_negative_numbers(true)))
            .arg(flag(&"leader-elect-resource-lock").value_parser(["leases"]))
            .args(DURATIONS.iter().map(|name| flag(name).allow_hyphen_values(true).value_parser(go::duration)))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl FromArgMatches for InertFlags {
    fn from_arg_matches(_: &ArgMatches) -> Result<Self, clap::Error> {
        Ok(Self)
    }

    fn update_from_arg_matches(&mut self, _: &ArgMatches) -> Result<(), clap::Error> {
        Ok(())
    }
}
