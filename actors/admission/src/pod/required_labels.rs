//! The labels that an operator's ConfigMap requires of every pod.

use std::collections::BTreeSet;

use headroom_model::{
    DecodeError, Key, Kind, View,
    json::{self, or_default},
    kind,
    wire::Meta,
    wire_object,
};
use serde::{Deserialize, Serialize};

use crate::{Quoted, Refusal};

const SKIP_LABEL: &str = "pod.koordinator.sh/skip-enhanced-validation";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct RequiredLabels {
    enabled: bool,
    rules: Vec<Rule>,
    /// Why the key `rules` cannot be read. The last good rules apply meanwhile.
    pub unreadable: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Rule {
    name: String,
    required_labels: Vec<String>,
    namespace_whitelist: BTreeSet<String>,
}

impl RequiredLabels {
    pub fn faults(&self, namespace: &str, pod: &Meta) -> Vec<Refusal> {
        if !self.enabled || pod.label(SKIP_LABEL) == Some("true") {
            return Vec::new();
        }
        let applying = self.rules.iter().filter(|rule| !rule.namespace_whitelist.contains(namespace));
        let required = applying.flat_map(|rule| rule.required_labels.iter().map(move |label| (rule, label)));
        let refuse = |(rule, label): (&Rule, &String)| {
            Refusal::label(label, None, format_args!("the rule {} requires it", Quoted(&rule.name)))
        };
        required.filter(|(_, label)| pod.label(label).is_none()).map(refuse).collect()
    }
}

impl View for RequiredLabels {
    const KIND: &'static Kind = kind::CONFIG_MAP;
    const NAME: &'static str = "required-labels";
    type Wire = Wire;

    fn project(_: &Key, Wire { data, .. }: Wire) -> Result<Self, DecodeError> {
        let [enable, rules] = [&data.enable, &data.rules].map(|text| text.trim_start_matches('\u{feff}').trim());
        let parsed: Result<Option<_>, _> = if rules.is_empty() { Ok(None) } else { json::from_str(rules) };
        let explain =
            |error| format!("the key \"rules\" is not a JSON list of rules, so the last good ones apply: {error}");
        Ok(Self {
            enabled: enable.eq_ignore_ascii_case("true"),
            unreadable: parsed.as_ref().err().map(explain),
            rules: parsed.ok().flatten().unwrap_or_default(),
        })
    }

    /// `enable` takes effect even so: it is how an operator stops rules that are refusing pods.
    fn inherit_from(self, previous: &Self) -> Self {
        if self.unreadable.is_some() { Self { rules: previous.rules.clone(), ..self } } else { self }
    }
}

#[derive(Serialize, Deserialize)]
pub struct Wire {
    metadata: Meta,
    #[serde(default, deserialize_with = "or_default")]
    data: Data,
}

wire_object!(Wire);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Data {
    enable: String,
    rules: String,
}
