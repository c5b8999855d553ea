//! A fault in the settings. Warning Events, the webhooks and `headroom check` all report these.

use std::fmt;

use serde::Serialize;

use super::Section;
use crate::escaped;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// The key that the fault belongs to, or would if it were spelt right.
    #[serde(skip)]
    pub section: Section,
    /// The ConfigMap's key, or the node's label or annotation.
    pub key: String,
    /// Such as `nodeConfigs[2].degradeTimeMinutes`; empty where the whole value is meant.
    pub path: String,
    pub cause: String,
    pub suggestion: Option<&'static str>,
    /// What the controllers do about it.
    pub effect: Effect,
    /// What the ConfigMap webhook answers; `None` if it lets the fault pass.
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
    pub(super) fn new(section: Section, path: &str, cause: impl Into<String>, effect: Effect) -> Self {
        let (key, path, cause) = (section.key().into(), path.into(), cause.into());
        Self { section, key, path, cause, suggestion: None, effect, refusal: None }
    }

    pub(super) fn refused(self, refusal: Refusal) -> Self {
        Self { refusal: self.section.is_validated().then_some(refusal), ..self }
    }

    pub(super) fn suggesting(self, suggestion: Option<&'static str>) -> Self {
        Self { suggestion, ..self }
    }
}

/// Where the fault is and what it is, without its [`Effect`].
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
            Self::Ignored => "it is ignored",
            Self::Applies => "it applies as written",
        })
    }
}

/// The candidate that `given` is most likely a slip for.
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

/// The start of a text that may be long, made safe to print.
pub(super) fn excerpt(text: &str) -> String {
    const LONGEST: usize = 80;
    text.char_indices().nth(LONGEST).map_or_else(|| escaped(text), |(end, _)| escaped(&text[..end]) + "…")
}
