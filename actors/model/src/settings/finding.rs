//! A mistake in the settings or in a manifest. Warning Events, the webhooks and `headroom check` all report these.

use std::fmt;

use serde::Serialize;

use super::{Code, Section};
use crate::escaped;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The key that the mistake is in, or that a misspelt key resembles. `None` in a manifest's own fields.
    #[serde(skip)]
    pub section: Option<Section>,
    /// The ConfigMap's key, or the node's label or annotation.
    pub key: String,
    /// Such as `nodeConfigs[2].degradeTimeMinutes`; empty where the whole value is meant.
    pub path: String,
    pub code: Code,
    pub cause: String,
    pub suggestion: Option<&'static str>,
    /// What the controllers do about it.
    pub effect: Effect,
    /// What the ConfigMap webhook answers; `None` if it admits the ConfigMap.
    pub refusal: Option<Refusal>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
pub enum Effect {
    /// Nothing in the key applies.
    KeyUnusable,
    /// The rule's nodes get the cluster's strategy.
    RuleFallsBack,
    /// The API server would refuse the value, so the objects that it would go into stay as they are.
    NotStorable,
    NotNormalized,
    NotAmplified,
    Ignored,
    Applies,
}

/// The names are the reasons that koord-manager's webhook gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub enum Refusal {
    ParseConfigFail,
    ConfigParamInvalid,
    NodeStrategiesOverlap,
    /// Spelt as koord-manager spells it, since scripts match on it.
    ExistNodeConfict,
}

impl Finding {
    pub(super) fn new(
        section: impl Into<Option<Section>>,
        path: &str,
        cause: impl Into<String>,
        effect: Effect,
    ) -> Self {
        let section = section.into();
        let (key, path, cause) = (section.map_or("", Section::key).into(), path.into(), cause.into());
        let code = if section.is_some() { Code::InvalidValue } else { Code::InvalidManifest };
        Self { section, key, path, code, cause, suggestion: None, effect, refusal: None }
    }

    pub(super) fn coded(self, code: Code) -> Self {
        Self { code, ..self }
    }

    pub(super) fn refused(self, refusal: Refusal) -> Self {
        Self { refusal: self.section.is_some_and(Section::is_validated).then_some(refusal), ..self }
    }

    pub(super) fn suggesting(self, suggestion: Option<&'static str>) -> Self {
        Self { suggestion, ..self }
    }
}

/// Where the mistake is and what it is, without its [`Effect`].
impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}: ", self.key)?;
        if !self.path.is_empty() {
            write!(f, "{}: ", self.path)?;
        }
        f.write_str(&self.cause)?;
        self.suggestion.map_or(Ok(()), |suggestion| write!(f, "; did you mean {suggestion}?"))
    }
}

impl fmt::Display for Effect {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::KeyUnusable => "nothing in this key applies",
            Self::RuleFallsBack => "the rule's nodes get the cluster's strategy",
            Self::NotStorable => "the API server would refuse it, so the stored strategy stays",
            Self::NotNormalized => "it is not applied, and CPU is not normalized on the nodes that would get it",
            Self::NotAmplified => "it is not applied: a node that ends up with a ratio below 1 amplifies nothing",
            Self::Ignored => "it is ignored",
            Self::Applies => "it applies as written",
        })
    }
}

/// The candidate that `given` is most likely a typo of.
pub fn nearest<'a>(given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let given = excerpt(given).to_lowercase();
    let scored = candidates.into_iter().map(|candidate| {
        let lower = candidate.to_lowercase();
        let cut_short = given.len() >= 4 && lower.starts_with(&given);
        let similarity = strsim::normalized_damerau_levenshtein(&given, &lower);
        (if cut_short { similarity.max(0.7) } else { similarity }, candidate)
    });
    scored.filter(|(score, _)| *score >= 0.7).max_by(|a, b| a.0.total_cmp(&b.0)).map(|(_, candidate)| candidate)
}

/// The candidate that `given` differs from, but by no more than so many edits besides letter case.
pub fn within_edits<'a>(edits: usize, given: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let distance = |it: &str| strsim::damerau_levenshtein(&given.to_lowercase(), &it.to_lowercase());
    let candidates = candidates.into_iter().filter(|it| it.len().abs_diff(given.len()) <= edits);
    candidates.min_by_key(|it| distance(it)).filter(|it| *it != given && distance(it) <= edits)
}

/// The start of a text that may be long, made safe to print.
pub(super) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 80;
    text.char_indices().nth(LONGEST).map_or_else(|| escaped(text), |(end, _)| escaped(&text[..end]) + "…")
}
