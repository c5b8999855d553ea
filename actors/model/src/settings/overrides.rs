//! The labels and annotations that override the ConfigMap for one node.

use serde_json::{Value, json};

use super::{Effect, Finding, Section, Source, finding::excerpt, reader::Reader};
use crate::{Quantity, json::parse_bool, views::Node};

pub struct Override {
    pub section: Section,
    pub name: &'static str,
    pub form: Form,
}

/// How the text is read, and the field that it sets.
#[derive(Clone, Copy)]
pub enum Form {
    /// An annotation with any of the key's fields, as JSON.
    Strategy,
    /// An annotation.
    Quantity(&'static str),
    /// A label, in which 0.58 is 58%.
    Ratio(&'static str),
    /// A label.
    Switch(&'static str),
}

const fn ratio(name: &'static str, field: &'static str) -> Override {
    Override { section: Section::Colocation, name, form: Form::Ratio(field) }
}

/// Later ones win.
pub const OVERRIDES: &[Override] = &[
    Override { section: Section::Colocation, name: "node.koordinator.sh/colocation-strategy", form: Form::Strategy },
    ratio("node.koordinator.sh/cpu-reclaim-ratio", "cpuReclaimThresholdPercent"),
    ratio("node.koordinator.sh/memory-reclaim-ratio", "memoryReclaimThresholdPercent"),
    ratio("node.koordinator.sh/mid-static-cpu-reserved-ratio", "midStaticCPUReservedPercent"),
    ratio("node.koordinator.sh/mid-static-memory-reserved-ratio", "midStaticMemoryReservedPercent"),
    Override {
        section: Section::System,
        name: "node.koordinator.sh/network-bandwidth",
        form: Form::Quantity("totalNetworkBandwidth"),
    },
    Override {
        section: Section::Normalization,
        name: "node.koordinator.sh/cpu-normalization-enabled",
        form: Form::Switch("enable"),
    },
];

pub(super) fn is_override(name: &str) -> bool {
    OVERRIDES.iter().any(|entry| entry.name == name)
}

/// The node's own layers, lowest first. One that can't be read counts as absent, and adds to `problems`.
pub fn layers(section: Section, node: &Node, problems: &mut Vec<Finding>) -> Vec<(Source, Value)> {
    let own = OVERRIDES.iter().filter(|entry| entry.section == section);
    own.filter_map(|entry| entry.read(node, problems)).collect()
}

impl Override {
    fn read(&self, node: &Node, problems: &mut Vec<Finding>) -> Option<(Source, Value)> {
        let (source, text) = match self.form {
            Form::Strategy | Form::Quantity(_) => (Source::Annotation(self.name), node.annotations.get(self.name)?),
            Form::Ratio(_) | Form::Switch(_) => (Source::Label(self.name), node.labels.get(self.name)?),
        };
        let (field, wanted, value) = match self.form {
            Form::Strategy => return Some((source, self.strategy(text, problems)?)),
            Form::Quantity(field) => (field, "a quantity such as 10G", text.parse().ok().map(|q: Quantity| json!(q))),
            Form::Ratio(field) => (field, "a ratio such as 0.6", percent(text).map(Value::from)),
            Form::Switch(field) => (field, "true or false", parse_bool(text).map(Value::from)),
        };
        if value.is_none() {
            let cause = format!("expected {wanted}, found \"{}\"", excerpt(text));
            let effect = if self.section == Section::Normalization { Effect::NotNormalized } else { Effect::Ignored };
            problems.push(Finding { key: self.name.into(), ..Finding::new(self.section, "", cause, effect) });
        }
        Some((source, json!({field: value?})))
    }

    fn strategy(&self, text: &str, problems: &mut Vec<Finding>) -> Option<Value> {
        let mut reader = Reader::new(Some(self.section), Effect::Applies);
        let members = reader.document(text);
        let strategy = reader.object("", self.section.fields(), members, &[]);
        let broken = reader.findings.iter().any(|finding| finding.effect == Effect::KeyUnusable);
        problems.extend(reader.findings.into_iter().map(|finding| Finding {
            key: self.name.into(),
            effect: if broken { Effect::KeyUnusable } else { finding.effect },
            refusal: None,
            ..finding
        }));
        (!broken).then_some(strategy)
    }
}

fn percent(ratio: &str) -> Option<i64> {
    let ratio = ratio.parse::<f64>().ok().filter(|ratio| ratio.is_finite() && *ratio >= 0.0)?;
    // 0.58 × 100 is 57.999… in binary; the added amount is far smaller than any digit that somebody would type.
    Some((ratio * 100.0 + 1e-9) as i64)
}
