//! Checks the SLO ConfigMap, and the labels and annotations of nodes.

use anyhow::Result;
use headroom_input::Entry;
use headroom_model::{
    Key, Options,
    gates::Gate,
    kind,
    settings::{Code, Finding, Section, Settings, Severity, overrides},
    views::Node,
};
use headroom_runtime::Handle;

use super::{Applied, Diagnostic};
use crate::commands::manifests::Manifests;

/// Each ConfigMap is checked by itself, even if a later one replaces it.
pub fn check_config_map(
    entry: &Entry,
    handle: &Handle,
    manifests: &Manifests,
    options: &Options,
) -> Result<Vec<Diagnostic>> {
    let (settings, slo_config) = (entry.view::<Settings>()?, &options.slo_config);
    let mut faults = Vec::new();
    if entry.key != *slo_config {
        let fix = match entry.key.name() == slo_config.name() {
            true => "set metadata.namespace, -n or --config-namespace",
            false => "rename it, or set --slo-config-name",
        };
        faults.push(Diagnostic::of(
            entry,
            Code::WrongConfigMap,
            "metadata",
            format!("Headroom reads only {slo_config}; {fix}"),
        ));
    }
    // The nodes of the manifests are checked once all of them are loaded.
    let is_given = |key: &Key| manifests.entries.iter().any(|it| it.kind == kind::NODE && it.key == *key);
    let mut nodes = handle.store::<Node>().all();
    nodes.retain(|(key, _)| !is_given(key));

    let has_webhook = options.gates.is_on(Gate::ConfigMapValidatingWebhook);
    let mut findings: Vec<_> =
        if has_webhook { settings.webhook_findings().cloned().collect() } else { settings.findings().into() };
    for section in Section::ALL {
        if options.check_rule_names && section.is_validated() {
            findings.extend(settings.name_findings(section));
        }
        findings.extend(nodes.iter().find_map(|(key, node)| settings.conflict(section, key.name(), &node.labels)));
    }
    findings.extend(settings.advice(nodes.iter().map(|(_, node)| &**node)));
    faults.extend(findings.into_iter().map(|finding| found(entry, finding, has_webhook)));
    Ok(faults)
}

pub fn check_nodes(applied: &mut Applied, handle: &Handle, options: &Options) {
    let settings = handle.store::<Settings>().get(options.slo_config.as_str()).unwrap_or_default();
    let (mut faults, has_webhook) = (Vec::new(), options.gates.is_on(Gate::NodeValidatingWebhook));
    // One node is example enough for each key.
    let mut conflicting = std::collections::BTreeSet::new();
    for entry in applied.of_kind(kind::NODE) {
        let Some(node) = handle.store::<Node>().get(entry.key.as_str()) else { continue };
        let mut findings = settings.advice_for_node(&node);
        for section in Section::ALL {
            overrides::layers(section, &node, &mut findings);
            findings.extend(
                settings.conflict(section, entry.key.name(), &node.labels).filter(|_| conflicting.insert(section)),
            );
        }
        faults.extend(findings.into_iter().map(|finding| found(entry, finding, has_webhook)));
    }
    applied.faults.extend(faults);
}

/// What would be a warning is an error where a webhook refuses it.
fn found(entry: &Entry, finding: Finding, has_webhook: bool) -> Diagnostic {
    let is_tolerated = finding.code.severity() == Severity::Warning || finding.code == Code::WebhookRefuses;
    if !(has_webhook && is_tolerated && finding.refusal.is_some()) {
        return Diagnostic::found(entry, &finding);
    }
    let cause = format!("{}, which the webhook refuses", finding.cause);
    Diagnostic { effect: None, ..Diagnostic::found(entry, &Finding { code: Code::WebhookRefuses, cause, ..finding }) }
}
