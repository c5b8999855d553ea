//! `headroom crds`.

use std::{io::Write, process::ExitCode};

use anyhow::Result;
use headroom_model::crd;

use super::Output;
use crate::flags::Flags;

#[derive(Debug, clap::Args)]
#[command(after_help = "Install them with `headroom crds | kubectl create -f -`. Unlike `apply`, that never replaces \
                        Koordinator's own CRDs, which validate more.")]
pub struct Args {
    /// YAML documents as text, or one JSON list
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

pub fn run(args: &Args, _flags: &Flags, out: &mut dyn Write) -> Result<ExitCode> {
    let definitions = crd::KINDS.map(crd::definition);
    match args.output {
        Output::Text => {
            for definition in &definitions {
                write!(out, "---\n{}", serde_saphyr::to_string(definition)?)?;
            }
        }
        Output::Json => {
            writeln!(out, "{:#}", serde_json::json!({"apiVersion": "v1", "kind": "List", "items": definitions}))?;
        }
    }
    Ok(ExitCode::SUCCESS)
}
