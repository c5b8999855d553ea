//! Logs on standard error, one line each, as text or JSON.

use headroom_model::escaped;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    field::MakeExt,
    filter::Targets,
    fmt::{self, format::debug_fn},
    prelude::*,
};

use crate::flags::{LogFlags, LogFormat};

/// `quiet` is the level at `--v=0`.
pub fn start(flags: &LogFlags, quiet: LevelFilter) {
    let ours = if flags.verbosity >= 2 { LevelFilter::DEBUG } else { quiet };
    // kube logs every failed request as an error, before we have judged whether it is one.
    let libraries = if flags.verbosity >= 6 { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(libraries).with_target("headroom", ours);

    // Values come from users' objects, so none may break the line or reach the terminal as a control code.
    let fields = debug_fn(|line, field, value| match (field.name(), escaped(&format!("{value:?}"))) {
        ("message", text) => line.write_str(&text),
        (name, text) => write!(line, "{name}={text}"),
    });
    let lines = fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    let lines = match flags.log_format {
        LogFormat::Text => lines.fmt_fields(fields.delimited(" ")).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();

    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string);
        tracing::error!(place, cause = panic.payload_as_str(), "panic");
    }));
}
