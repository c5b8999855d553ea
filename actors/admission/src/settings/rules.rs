//! What the two webhooks refuse. The faults themselves are found by the code that the controllers use.

use headroom_model::{
    Key, Labels,
    settings::{self, Finding, Section, Settings, Validity, Wire},
    wire::Named,
};
use serde_json::json;

use crate::{Admitted, Operation, Refusal, Request, Verdict};

/// An answer lists this many faults, and counts the rest.
const MAX_LISTED: usize = 10;

/// Only keys that the request changes are validated, so that an old fault in one key never blocks the repair of another.
/// Faults that do not refuse it are returned as warnings.
pub fn validate_config_map<'a>(
    request: &Request,
    slo_config: &Key,
    need_names: bool,
    nodes: impl IntoIterator<Item = (&'a Key, &'a Labels)>,
) -> Verdict {
    let old = match request.operation {
        _ if request.subject() != *slo_config => return Ok(Admitted::default()),
        Operation::Create => Wire::default(),
        Operation::Update => request.old_object()?,
        Operation::Delete | Operation::Connect => return Ok(Admitted::default()),
    };
    let new: Wire = request.object()?;
    let changed = |key: &str| new.data.get(key) != old.data.get(key);
    let is_changed =
        |section: &Section| changed(section.key()) && new.data.get(section.key()).is_some_and(|t| !t.is_empty());
    let sections: Vec<_> =
        Section::ALL.into_iter().filter(|section| section.is_validated() && is_changed(section)).collect();

    let settings = Settings::parse(&new.data);
    let found = settings.webhook_findings().filter(|finding| changed(&finding.key)).cloned();
    let (mut refused, passed): (Vec<_>, Vec<_>) = found
        .partition(|finding| finding.refusal.is_some() && finding.section.is_some_and(|it| sections.contains(&it)));
    if need_names {
        refused.extend(sections.iter().flat_map(|section| settings.name_findings(*section)));
    }
    if refused.is_empty() {
        let conflict =
            |(name, labels): (&Key, _)| sections.iter().find_map(|s| settings.conflict(*s, name.name(), labels));
        refused.extend(nodes.into_iter().find_map(conflict));
    }
    refuse(&refused)?;
    Ok(Admitted { warnings: listed(&passed), ..Admitted::default() })
}

/// A new node is never refused: its kubelet could not register, and nobody would see why.
pub fn validate_node(request: &Request, settings: &Settings) -> Verdict {
    let labels = match request.operation {
        Operation::Create | Operation::Update => request.object::<Named>()?.metadata.labels,
        Operation::Delete | Operation::Connect => return Ok(Admitted::default()),
    };
    let is_new = request.operation == Operation::Create;
    if !is_new && request.old_object::<Named>()?.metadata.labels == labels {
        return Ok(Admitted::default());
    }
    let (node, labels) = (request.subject(), labels.iter().collect());
    let exclusive = Section::ALL.into_iter().filter(|section| has_exclusive_rules(settings, *section));
    let conflicts: Vec<_> = exclusive.filter_map(|section| settings.conflict(section, node.name(), &labels)).collect();
    if !is_new {
        refuse(&conflicts)?;
    }
    conflicts.iter().for_each(|conflict| tracing::warn!("{conflict}"));
    Ok(Admitted { warnings: listed(&conflicts), ..Admitted::default() })
}

/// A key with a catch-all rule relies on the order of its rules, and holding nodes to one match would freeze them all.
fn has_exclusive_rules(settings: &Settings, section: Section) -> bool {
    let selects_some = |rule: &settings::Rule| rule.selector.as_ref().is_some_and(|s| !s.expressions().is_empty());
    section.is_validated()
        && settings.validity(section) == Validity::Current
        && settings.rules(section).iter().all(selects_some)
}

fn listed(findings: &[Finding]) -> Vec<String> {
    let rest = findings.len().saturating_sub(MAX_LISTED);
    let first = findings.iter().take(MAX_LISTED).map(Finding::to_string);
    first.chain((rest > 0).then(|| format!("and {rest} more, which `headroom check` lists"))).collect()
}

/// Uses koord-manager's `___{...}___` format, which tools look for in the message.
fn refuse(findings: &[Finding]) -> Result<(), Refusal> {
    let Some(reason) = findings.iter().filter_map(|finding| finding.refusal).min() else { return Ok(()) };
    let (reason, message) = (json!(reason), json!(listed(findings).join("; ")));
    Err(Refusal::because(format_args!(r#"___{{"reason":{reason},"message":{message}}}___"#)))
}
