//! One error or warning, and where it is.

use std::fmt;

use headroom_input::{Entry, Origin};
use headroom_model::{
    escaped,
    settings::{Code, Effect, Finding, Severity},
};
use serde::Serialize;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Diagnostic {
    pub file: String,
    /// Where the object starts; zero for the file as a whole.
    pub line: u64,
    pub severity: Severity,
    pub code: Code,
    /// Such as `ElasticQuota default/web`.
    pub object: Option<String>,
    /// The ConfigMap's key, or the node's label or annotation.
    pub key: Option<String>,
    pub path: Option<String>,
    pub cause: String,
    pub suggestion: Option<String>,
    /// For settings: what the controllers would do about it.
    pub effect: Option<Effect>,
}

impl Diagnostic {
    pub fn at(origin: &Origin, code: Code, cause: impl ToString) -> Self {
        let (file, line, severity, cause) = (origin.file.to_string(), origin.line, code.severity(), cause.to_string());
        Self { file, line, severity, code, object: None, key: None, path: None, cause, suggestion: None, effect: None }
    }

    pub fn of(entry: &Entry, code: Code, path: impl ToString, cause: impl ToString) -> Self {
        let path = Some(path.to_string()).filter(|path| !path.is_empty());
        Self { object: Some(format!("{} {}", entry.kind, entry.key)), path, ..Self::at(&entry.origin, code, cause) }
    }

    pub fn found(entry: &Entry, finding: &Finding) -> Self {
        let fault = Self::of(entry, finding.code, &finding.path, &finding.cause).suggesting(finding.suggestion);
        Self {
            key: finding.section.map(|_| finding.key.clone()),
            effect: finding.section.and(Some(finding.effect)),
            ..fault
        }
    }

    pub fn suggesting(self, suggestion: Option<&str>) -> Self {
        Self { suggestion: suggestion.map(String::from), ..self }
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }
}

/// One line that starts with `file:line`, which editors and CI systems turn into a link.
impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let place = Origin { file: self.file.as_str().into(), line: self.line };
        let place = format!("{place}: {}[{}]", self.severity, self.code.name());
        // A key of the SLO ConfigMap says enough about the object.
        let object = self.object.as_ref().filter(|object| self.key.is_none() || !object.starts_with("ConfigMap"));
        let parts = [Some(&place), object, self.key.as_ref(), self.path.as_ref(), Some(&self.cause)];
        let mut line = parts.into_iter().flatten().map(String::as_str).collect::<Vec<_>>().join(": ");
        line.extend(self.suggestion.iter().map(|suggestion| format!("; did you mean {suggestion}?")));
        line.extend(self.effect.iter().map(|effect| format!(" ({effect})")));
        f.write_str(&escaped(&line))
    }
}
