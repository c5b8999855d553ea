//! Checks that the network requests in `resource-qos-config` fit in the node's bandwidth.

use serde_json::Value;

use super::{Code, Effect, Finding, Refusal, Section, layers::Layers};
use crate::{Format, Quantity};

const CLASSES: [&str; 3] = ["lsrClass", "lsClass", "beClass"];
const REQUESTS: [&str; 2] = ["ingressRequest", "egressRequest"];

/// A rule is checked against the `system-config` rule with the same selector, or else the cluster's bandwidth.
pub fn check(qos: &Layers, system: &Layers) -> Vec<Finding> {
    let rules = qos.rules.iter().map(|rule| {
        let counterpart = system.rules.iter().find(|counterpart| counterpart.selector == rule.selector);
        (rule.path.as_str(), &rule.own, system.strategy(counterpart))
    });
    let strategies = [("clusterStrategy", &qos.cluster_own, &system.cluster)].into_iter().chain(rules);
    let faults = strategies.flat_map(|(path, strategy, system)| {
        let causes = causes(strategy, units(&system["totalNetworkBandwidth"]).unwrap_or(0));
        causes.into_iter().map(move |cause| Finding::new(Section::Qos, path, cause, Effect::Applies))
    });
    faults.map(|finding| finding.coded(Code::NetworkRequests).refused(Refusal::ConfigParamInvalid)).collect()
}

fn units(value: &Value) -> Option<i64> {
    value.as_i64().or_else(|| value.as_str()?.parse().ok().map(Quantity::units))
}

fn causes(strategy: &Value, bandwidth: i64) -> Vec<String> {
    let requests = |name| CLASSES.map(|class| &strategy[class]["networkQOS"][name]);
    let any = |form: fn(&Value) -> bool| REQUESTS.into_iter().flat_map(requests).any(form);
    let in_percent = any(Value::is_number);
    if in_percent && any(Value::is_string) {
        return vec!["the network requests mix percentages and quantities; use one form".into()];
    }
    let excess = |name| {
        let sum = requests(name).into_iter().filter_map(units).fold(0, i64::saturating_add);
        if in_percent {
            return (sum > 100).then(|| format!("{name} adds up to {sum}% over the classes, more than 100%"));
        }
        // Without a bandwidth in the ConfigMap, each node's comes from its annotation or its agent.
        let [asked, total] = [sum, bandwidth].map(|amount| Quantity::from_units(amount, Format::Decimal));
        (bandwidth > 0 && sum > bandwidth)
            .then(|| format!("{name} adds up to {asked} over the classes, more than totalNetworkBandwidth, {total}"))
    };
    REQUESTS.into_iter().filter_map(excess).collect()
}
