//! The ratios by which the node's allocatable is oversold.

use std::collections::BTreeMap;

use headroom_model::{names, settings::Validity};
use serde_json::Value;

use crate::{Decision, Problem, State, decision::Inputs};

pub fn decide(inputs: &Inputs, decision: &mut Decision) {
    if decision.state == State::Disabled {
        return decision.node.annotate(names::AMPLIFICATION_ANNOTATION, None);
    }
    let given = inputs.settings.amplification(inputs.node);
    if !inputs.enabled || given.validity == Validity::Unknown {
        return;
    }
    let mut ratios: BTreeMap<_, _> = given.value.ratios().collect();
    let normalization = decision.normalization.or_else(|| inputs.node.normalization_ratio());
    let cpu =
        ratios.get(names::CPU).copied().filter(|ratio| *ratio > 0.0).unwrap_or(1.0) * normalization.unwrap_or(1.0);
    if cpu > 1.0 {
        ratios.insert(names::CPU, cpu);
    }
    if let Some((name, ratio)) = ratios.iter().find(|(_, ratio)| !(1.0..f64::INFINITY).contains(*ratio)) {
        let fault = format!("the ratio {ratio} for {name:?} is not a number from 1 up; nothing is amplified");
        decision.problems.push(Problem(format!("resource-amplification-config: {fault}")));
        ratios.clear();
    }
    let pairs: Vec<_> = ratios.iter().map(|(name, ratio)| format!("{}:{ratio:.2}", Value::from(*name))).collect();
    let text = (!pairs.is_empty()).then(|| format!("{{{}}}", pairs.join(",")));
    decision.node.annotate(names::AMPLIFICATION_ANNOTATION, text);
}
