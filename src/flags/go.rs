//! Values as Go's flag parser spells them.

use std::{net::SocketAddr, net::ToSocketAddrs, time::Duration};

use clap::{Arg, ArgAction};
use headroom_model::{gates::Gates, json::parse_bool, settings::nearest};

pub trait GoFlag {
    /// `--flag` or `--flag=false`. The word after a space is never its value.
    fn go_bool(self) -> Self;
    /// Comma-separated, accumulating over repeats, and with entries that may begin with a dash.
    fn go_list(self) -> Self;
}

impl GoFlag for Arg {
    fn go_bool(self) -> Self {
        let switch = self.action(ArgAction::Set).num_args(0..=1).require_equals(true).default_missing_value("true");
        switch.value_name("BOOL").value_parser(boolean)
    }

    fn go_list(self) -> Self {
        self.value_delimiter(',').allow_hyphen_values(true).value_name("LIST")
    }
}

fn boolean(text: &str) -> Result<bool, String> {
    parse_bool(text).ok_or_else(|| "use true or false".into())
}

/// A negative duration counts as zero.
pub fn duration(text: &str) -> Result<Duration, String> {
    let duration: kube::core::Duration = text.parse().map_err(|_| "use a duration such as 90s or 1h30m")?;
    Ok(if duration.is_negative() { Duration::ZERO } else { duration.into() })
}

/// One `Name=bool` of `--feature-gates`; `None` for an empty entry.
#[derive(Clone, Debug)]
pub struct GateSetting(pub Option<(String, bool)>);

pub fn gate(text: &str) -> Result<GateSetting, String> {
    if text.trim().is_empty() {
        return Ok(GateSetting(None));
    }
    let (name, value) = text.split_once('=').ok_or_else(|| format!("use {text}=true or {text}=false"))?;
    let name = name.trim();
    if !Gates::names().any(|known| known == name) {
        let hint = nearest(name, Gates::names()).map(|near| format!("; did you mean {near}?"));
        return Err(format!("unknown feature gate {name}{}", hint.unwrap_or_default()));
    }
    Ok(GateSetting(Some((name.into(), boolean(value.trim())?))))
}

/// Where to listen, in order of preference; empty means nowhere.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listen(pub Vec<SocketAddr>);

/// `host:port`, where no host means every interface, and `0` alone means off.
pub fn listen(text: &str) -> Result<Listen, String> {
    if matches!(text, "" | "0") {
        return Ok(Listen(Vec::new()));
    }
    let hosts = if text.starts_with(':') { &["[::]", "0.0.0.0"][..] } else { &[""] };
    let addresses = hosts.iter().map(|host| format!("{host}{text}").to_socket_addrs());
    let addresses =
        addresses.collect::<Result<Vec<_>, _>>().map_err(|error| format!("{error}; use HOST:PORT or :PORT"))?;
    Ok(Listen(addresses.into_iter().flatten().collect()))
}
