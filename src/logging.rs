//! Logs on standard error, one line each, as text or JSON.

use std::{
    io::{self, Write},
    sync::{
        Arc, LazyLock,
        mpsc::{SyncSender, sync_channel},
    },
    time::{Duration, Instant},
};

use headroom_model::escaped;
use prometheus::IntCounter;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::{
    field::MakeExt,
    filter::Targets,
    fmt::{
        self,
        format::{Writer, debug_fn},
        writer::BoxMakeWriter,
    },
    prelude::*,
};

use crate::flags::{LogFlags, LogFormat};

const MOST_WAITING_LINES: usize = 4096;
const FLUSH_DEADLINE: Duration = Duration::from_secs(1);

pub static DROPPED_LINES: LazyLock<IntCounter> = LazyLock::new(|| {
    let help = "Log lines dropped because standard error was not being read.";
    IntCounter::new("headroom_log_lines_dropped_total", help).expect("the name is valid")
});

/// Hands lines to a thread that writes them, so that a blocked standard error blocks no actor.
#[derive(Clone)]
struct Queue {
    lines: SyncSender<(Vec<u8>, Arc<()>)>,
    /// Each line holds a reference until it is written.
    unwritten: std::sync::Weak<()>,
}

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if self.lines.try_send((line.into(), self.unwritten.upgrade().unwrap_or_default())).is_err() {
            DROPPED_LINES.inc();
        }
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Dropping it waits briefly for the last lines to be written.
pub struct Flush(Arc<()>);

impl Drop for Flush {
    fn drop(&mut self) {
        let deadline = Instant::now() + FLUSH_DEADLINE;
        while Arc::strong_count(&self.0) > 1 && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(1));
        }
    }
}

/// The operator logs more, and never waits for standard error. A command does, so that it loses no warning.
pub fn start(flags: &LogFlags, is_operator: bool) -> Flush {
    let flush = Flush(Arc::default());
    let (quiet, writer) = if is_operator {
        let (lines, waiting) = sync_channel::<(Vec<u8>, _)>(MOST_WAITING_LINES);
        std::thread::spawn(move || waiting.iter().for_each(|(line, _unwritten)| drop(io::stderr().write_all(&line))));
        let queue = Queue { lines, unwritten: Arc::downgrade(&flush.0) };
        (LevelFilter::INFO, BoxMakeWriter::new(move || queue.clone()))
    } else {
        (LevelFilter::WARN, BoxMakeWriter::new(io::stderr))
    };
    let ours = if flags.verbosity >= 2 { LevelFilter::DEBUG } else { quiet };
    // kube logs every failed request as an error, before we have judged whether it is one.
    let libraries = if flags.verbosity >= 6 { LevelFilter::DEBUG } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(libraries).with_target("headroom", ours);

    // Values come from users' objects, so none may break the line or reach the terminal as a control code.
    let fields = debug_fn(|line, field, value| match (field.name(), escaped(&format!("{value:?}"))) {
        ("message", text) => line.write_str(&text),
        (name, text) => write!(line, "{name}={text}"),
    });
    let time: fn(&mut Writer) -> std::fmt::Result = |line| write!(line, "{:.6}", headroom_replay::log_time());
    let lines = fmt::layer().with_writer(writer).with_timer(time).with_target(false).log_internal_errors(false);
    let lines = match flags.log_format {
        LogFormat::Text => lines.fmt_fields(fields.delimited(" ")).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    tracing_subscriber::registry().with(lines.with_filter(filter)).init();

    std::panic::set_hook(Box::new(|panic| {
        let place = panic.location().map(ToString::to_string);
        tracing::error!(place, cause = panic.payload_as_str(), "panic");
    }));
    flush
}
