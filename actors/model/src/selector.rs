//! Label selectors, valid and matched by Kubernetes' rules.

use std::fmt;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Expression;

use crate::Labels;

/// A checked label selector. The empty one matches everything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Selector(Vec<Expression>);

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum SelectorError {
    #[error("{0:?} is not a selector operator; use In, NotIn, Exists or DoesNotExist")]
    Operator(String),
    #[error("the operator {operator} on {key:?} needs at least one value")]
    NoValues { key: String, operator: String },
    #[error("the operator {operator} on {key:?} takes no values")]
    Values { key: String, operator: String },
    #[error("{0:?} is not a valid label key")]
    Key(String),
    #[error("{0:?} is not a valid label value")]
    Value(String),
}

impl Selector {
    /// kube's own conversion is not used: it accepts what the API machinery refuses, such as `In` with no values.
    pub fn new(selector: &LabelSelector) -> Result<Self, SelectorError> {
        let mut expressions = Vec::new();
        for (key, value) in selector.match_labels.iter().flatten() {
            expressions.push(Expression::Equal(label_key(key)?, label_value(value)?));
        }
        for requirement in selector.match_expressions.iter().flatten() {
            let (key, operator) = (label_key(&requirement.key)?, requirement.operator.clone());
            let values = requirement.values.as_deref().unwrap_or_default();
            let set = || values.iter().map(|value| label_value(value)).collect::<Result<_, _>>();
            expressions.push(match (operator.as_str(), values.is_empty()) {
                ("In", false) => Expression::In(key, set()?),
                ("NotIn", false) => Expression::NotIn(key, set()?),
                ("Exists", true) => Expression::Exists(key),
                ("DoesNotExist", true) => Expression::DoesNotExist(key),
                ("In" | "NotIn", true) => return Err(SelectorError::NoValues { key, operator }),
                ("Exists" | "DoesNotExist", false) => return Err(SelectorError::Values { key, operator }),
                _ => return Err(SelectorError::Operator(operator)),
            });
        }
        Ok(Self(expressions))
    }

    pub fn expressions(&self) -> &[Expression] {
        &self.0
    }

    /// Labels that it matches, unless its terms contradict each other.
    pub fn example(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().filter_map(|expression| match expression {
            Expression::Equal(key, value) => Some((key.as_str(), value.as_str())),
            Expression::In(key, values) => Some((key, values.first()?)),
            Expression::Exists(key) => Some((key, "example")),
            Expression::NotEqual(..) | Expression::NotIn(..) | Expression::DoesNotExist(_) => None,
        })
    }

    pub fn matches(&self, labels: &Labels) -> bool {
        self.matches_with(|key| labels.get(key))
    }

    /// Matches labels that are held in any form.
    pub fn matches_with<'a>(&self, label: impl Fn(&str) -> Option<&'a str>) -> bool {
        self.0.iter().all(|expression| match expression {
            Expression::Equal(key, value) => label(key) == Some(value),
            Expression::NotEqual(key, value) => label(key) != Some(value),
            Expression::In(key, values) => label(key).is_some_and(|value| values.contains(value)),
            Expression::NotIn(key, values) => label(key).is_none_or(|value| !values.contains(value)),
            Expression::Exists(key) => label(key).is_some(),
            Expression::DoesNotExist(key) => label(key).is_none(),
        })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.iter().cloned().collect::<kube::core::Selector>().fmt(f)
    }
}

/// Not empty, made of `edge` characters, with those of `inner` allowed between them.
fn is_word(text: &str, edge: fn(char) -> bool, inner: &str) -> bool {
    text.starts_with(edge) && text.ends_with(edge) && text.chars().all(|c| edge(c) || inner.contains(c))
}

fn is_name(text: &str) -> bool {
    text.len() <= 63 && is_word(text, |c| c.is_ascii_alphanumeric(), "-_.")
}

/// Whether it is a DNS subdomain, as the names of most objects must be.
pub fn is_domain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| is_word(part, |c| matches!(c, 'a'..='z' | '0'..='9'), "-"))
}

/// The key, if it is valid for a label. An annotation's key follows the same rule, in any letter case.
pub fn label_key(key: &str) -> Result<String, SelectorError> {
    let valid = key.split_once('/').map_or_else(|| is_name(key), |(prefix, name)| is_domain(prefix) && is_name(name));
    if valid { Ok(key.into()) } else { Err(SelectorError::Key(key.into())) }
}

pub fn label_value(value: &str) -> Result<String, SelectorError> {
    if value.is_empty() || is_name(value) { Ok(value.into()) } else { Err(SelectorError::Value(value.into())) }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn selector(expression: Value) -> Result<Selector, SelectorError> {
        Selector::new(&serde_json::from_value(json!({"matchExpressions": [expression]})).unwrap())
    }

    #[test]
    fn not_in_matches_an_object_without_the_label() {
        let not_spot = selector(json!({"key": "pool", "operator": "NotIn", "values": ["spot"]})).unwrap();
        assert!(not_spot.matches(&Labels::default()));
        assert!(not_spot.matches(&[("pool", "web")].into_iter().collect()));
        assert!(!not_spot.matches(&[("zone", "a"), ("pool", "spot")].into_iter().collect()));
    }

    #[test]
    fn an_invalid_selector_names_its_fault() {
        for (expression, message) in [
            (json!({"key": "a", "operator": "In", "values": []}), "needs at least one value"),
            (json!({"key": "a", "operator": "Exists", "values": ["b"]}), "takes no values"),
            (json!({"key": "a", "operator": "Equals", "values": ["b"]}), "not a selector operator"),
            (json!({"key": "A.com/b", "operator": "Exists"}), "not a valid label key"),
            (json!({"key": "a", "operator": "In", "values": ["b c"]}), "not a valid label value"),
        ] {
            let error = selector(expression).unwrap_err().to_string();
            assert!(error.contains(message), "{error}");
        }
    }
}
