//! One parsed key of the ConfigMap: the cluster's strategy merged over the defaults, and the node rules over that.

use std::{
    fmt,
    sync::{Arc, OnceLock},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};

use super::Colocation;
use super::{
    Code, Effect, Finding, Refusal, Section, field,
    finding::excerpt,
    reader::{Members, Reader},
    schema,
};
use crate::{Labels, Selector};

#[derive(Debug, PartialEq)]
pub struct Layers {
    pub section: Section,
    /// What the cluster's strategy itself sets.
    pub cluster_own: Value,
    pub cluster: Arc<Value>,
    pub rules: Vec<Rule>,
    colocation: Colocation,
}

/// A strategy for the nodes that a selector picks.
#[derive(Debug)]
pub struct Rule {
    pub index: usize,
    /// Such as `nodeConfigs[2]`.
    pub path: String,
    /// Empty if it has none.
    pub name: String,
    /// `None` if it is missing or invalid, and the rule matches no node.
    pub selector: Option<Selector>,
    pub(super) written_selector: LabelSelector,
    /// What the rule itself sets.
    pub(super) own: Value,
    /// Merged on first use, so that memory follows the rules that match a node, not the size of the key.
    merged: OnceLock<Arc<Value>>,
    colocation: OnceLock<Box<Colocation>>,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        (&self.name, &self.selector, &self.own) == (&other.name, &other.selector, &other.own)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.name.is_empty() {
            f.write_str(&self.path)
        } else {
            write!(f, "{} ({})", self.path, excerpt(&self.name))
        }
    }
}

impl Rule {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(labels))
    }

    fn read(reader: &mut Reader, section: Section, index: usize, raw: &RawValue) -> Self {
        let (path, fields) = (format!("{}[{index}]", section.rules_field()), section.fields());
        let mut members = reader.members(&path, raw);
        let head = schema::RULE.iter().filter_map(|field| Some((field.name.to_owned(), members.take(field.name)?)));
        let head = reader.object(&path, schema::RULE, Members(head.collect()), &[]);
        let own = reader.object(&path, fields, members, &["name", "nodeSelector"]);
        let written = head.get("nodeSelector").and_then(|selector| LabelSelector::deserialize(selector).ok());
        let selector = check_selector(reader, &format!("{path}.nodeSelector"), written.as_ref());
        Self {
            index,
            path,
            name: head["name"].as_str().unwrap_or_default().into(),
            selector,
            written_selector: written.unwrap_or_default(),
            own: if field::all(fields, &own, field::Field::is_usable) { own } else { json!({}) },
            merged: OnceLock::new(),
            colocation: OnceLock::new(),
        }
    }
}

fn check_selector(reader: &mut Reader, path: &str, written: Option<&LabelSelector>) -> Option<Selector> {
    let (selector, cause, effect) = match written.map(Selector::new) {
        Some(Ok(selector)) if !selector.expressions().is_empty() => return Some(selector),
        Some(Ok(selector)) => (Some(selector), "is empty, so the rule matches every node".into(), Effect::Applies),
        Some(Err(error)) => (None, format!("{error}, so the rule matches no node"), Effect::Ignored),
        None => (None, "is missing, so the rule matches no node".into(), Effect::Ignored),
    };
    reader
        .findings
        .push(reader.finding(path, cause, effect).coded(Code::RuleSelector).refused(Refusal::ConfigParamInvalid));
    selector
}

impl Layers {
    pub fn defaults(section: Section) -> Self {
        Self::new(section, json!({}), Vec::new())
    }

    fn new(section: Section, cluster_own: Value, rules: Vec<Rule>) -> Self {
        let mut cluster = field::defaults(section.fields());
        field::merge(section.fields(), &mut cluster, &cluster_own);
        Self {
            section,
            cluster_own,
            colocation: Colocation::new(&cluster, &cluster),
            cluster: Arc::new(cluster),
            rules,
        }
    }

    /// The result may be partial. It must not be applied if a finding has [`Effect::KeyUnusable`].
    pub fn read(section: Section, text: &str) -> (Self, Vec<Finding>) {
        let mut reader = Reader::new(Some(section), Effect::KeyUnusable);
        let mut top = reader.document(text);
        let rules_field = section.rules_field();
        let rules = top.take(rules_field);
        let cluster = match section.cluster_field() {
            None => reader.object("", section.fields(), top, &[rules_field]),
            Some(name) => {
                let members = top.take(name).map(|raw| reader.members(name, raw));
                reader.object("", &[], top, &[name, rules_field]);
                members.map_or(json!({}), |members| reader.object(name, section.fields(), members, &[]))
            }
        };
        reader.unusable = Effect::RuleFallsBack;
        let rules = rules.map(|raw| reader.items(rules_field, raw)).unwrap_or_default();
        let rules =
            rules.into_iter().enumerate().map(|(index, raw)| Rule::read(&mut reader, section, index, raw)).collect();
        (Self::new(section, cluster, rules), reader.findings)
    }

    /// The first rule that matches wins.
    pub fn rule_for(&self, labels: &Labels) -> Option<&Rule> {
        self.rules.iter().find(|rule| rule.matches(labels))
    }

    /// The [`strategy`](Self::strategy) of `colocation-config`, which is typed once and not for each report.
    pub fn colocation(&self, rule: Option<&Rule>) -> Colocation {
        let Some(of) = rule else { return self.colocation };
        **of.colocation.get_or_init(|| Colocation::new(self.strategy(rule), &self.cluster).into())
    }

    pub fn strategy<'a>(&'a self, rule: Option<&'a Rule>) -> &'a Arc<Value> {
        let Some(rule) = rule else { return &self.cluster };
        rule.merged.get_or_init(|| {
            // A host application rule is nothing but its list, so one without a list means none.
            let mut merged = if self.section == Section::HostApplication { json!({}) } else { (*self.cluster).clone() };
            field::merge(self.section.fields(), &mut merged, &rule.own);
            Arc::new(merged)
        })
    }
}
