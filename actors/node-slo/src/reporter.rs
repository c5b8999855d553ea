//! Tells operators of the faults in the SLO ConfigMap, as Warning Events on it.

use std::{collections::BTreeSet, time::Duration};

use headroom_model::{
    Key, Options,
    settings::{Effect, Finding, Section, Settings, Standing},
};
use headroom_runtime::{Child, Event, Feed, Reconciler, Turn, Watch};

/// Just over the hour for which an Event is kept, so that a fault that lasts stays visible.
const REMINDER: Duration = Duration::from_secs(61 * 60);
const MOST_PER_KEY: usize = 10;

pub fn settings_reporter(options: &Options) -> Vec<Child> {
    let child = Child::reconciler("settings", |wiring| Reporter { settings: wiring.feed(), reported: BTreeSet::new() });
    vec![child.needs(Watch::one::<Settings>(&options.slo_config))]
}

struct Reporter {
    settings: Feed<Settings>,
    /// As of the last edit.
    reported: BTreeSet<Warning>,
}

impl Reconciler for Reporter {
    fn observe(&mut self, turn: &mut Turn) {
        self.settings.drain(|update| turn.enqueue(update.key.clone()));
    }

    fn reconcile(&mut self, key: &Key, turn: &mut Turn) {
        let warnings = self.settings.get(key.as_str()).map(|settings| warnings(&settings)).unwrap_or_default();
        for warning in &warnings {
            let event = Event::warning::<Settings>(key, warning.component, warning.reason, &warning.message);
            // A fault that was mended and made again is news, even within the hour.
            turn.report(if self.reported.contains(warning) { event } else { event.anew() });
        }
        if !warnings.is_empty() {
            turn.enqueue_at(key.clone(), turn.now() + REMINDER);
        }
        self.reported = warnings.into_iter().collect();
    }
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
struct Warning {
    component: &'static str,
    reason: &'static str,
    message: String,
}

/// The reason and the source components under which koord-manager reports this key, which alerts select by.
fn origin(section: Section) -> (&'static str, &'static [&'static str]) {
    match section {
        Section::Colocation => ("ColocationCfgUnmarshalFailed", &["noderesource-controller", "nodemetric-controller"]),
        Section::Normalization => ("CPUNormalizationCfgUnmarshalFailed", &["noderesource"]),
        Section::Amplification => ("ResourceAmplificationCfgUnmarshalFailed", &["noderesource"]),
        _ => ("SLOCfgUnmarshalFailed", &["nodeslo-controller"]),
    }
}

fn warnings(settings: &Settings) -> Vec<Warning> {
    let mut warnings = Vec::new();
    if settings.is_deleted() {
        let message =
            "the ConfigMap was deleted; its settings last until Headroom restarts, and then the defaults apply";
        warnings.push(Warning { component: "nodeslo-controller", reason: "SLOCfgDeleted", message: message.into() });
    }
    for section in Section::ALL {
        let (reason, components) = origin(section);
        let mut findings: Vec<_> = settings.findings().iter().filter(|finding| finding.section == section).collect();
        findings.sort_by_key(|finding| finding.effect != Effect::KeyUnusable);
        for finding in findings.iter().take(MOST_PER_KEY) {
            let message = describe(finding, settings.standing(section));
            let stopped = if finding.effect == Effect::KeyUnusable { components } else { &components[..1] };
            warnings.extend(stopped.iter().map(|component| Warning { component, reason, message: message.clone() }));
        }
        if findings.len() > MOST_PER_KEY {
            let message = format!("{section}: {} faults in all, which `headroom check` lists", findings.len());
            warnings.push(Warning { component: components[0], reason, message });
        }
    }
    warnings
}

fn describe(finding: &Finding, standing: Standing) -> String {
    match standing {
        Standing::Current => format!("{finding} ({})", finding.effect),
        Standing::LastGood => format!("{finding} (the key keeps its last good value)"),
        Standing::Unknown => format!("{finding} (what the key decides stays as stored until it is mended)"),
    }
}

#[cfg(test)]
mod tests {
    use headroom_model::View;
    use serde_json::json;

    use super::*;

    fn settings(key: &str, text: &str) -> Settings {
        Settings::parse(&[(key.into(), text.into())].into())
    }

    fn messages(settings: &Settings) -> Vec<String> {
        warnings(settings).into_iter().map(|warning| warning.message).collect()
    }

    #[test]
    fn a_broken_key_is_reported_under_the_names_that_koord_manager_uses() {
        let origins = |key| {
            let warnings = warnings(&settings(key, "{")).into_iter();
            warnings.map(|warning| format!("{} {}", warning.component, warning.reason)).collect::<Vec<_>>()
        };
        assert_eq!(
            origins("colocation-config"),
            [
                "noderesource-controller ColocationCfgUnmarshalFailed",
                "nodemetric-controller ColocationCfgUnmarshalFailed"
            ]
        );
        assert_eq!(origins("host-application-config"), ["nodeslo-controller SLOCfgUnmarshalFailed"]);
        assert_eq!(origins("cpu-normalization-config"), ["noderesource CPUNormalizationCfgUnmarshalFailed"]);
        assert_eq!(origins("resource-amplification-config"), ["noderesource ResourceAmplificationCfgUnmarshalFailed"]);
    }

    #[test]
    fn a_warning_says_what_applies_meanwhile() {
        let broken = settings("system-config", "[]");
        assert!(messages(&broken)[0].ends_with("stays as stored until it is mended)"));
        assert!(messages(&broken.succeeding(&Settings::default()))[0].ends_with("keeps its last good value)"));
        assert_eq!(
            messages(&settings("colocation-config", r#"{"enabled": true}"#)),
            ["colocation-config: enabled: unknown field; did you mean enable? (it is ignored)"]
        );
    }

    #[test]
    fn good_settings_raise_nothing_until_they_are_deleted() {
        let good = settings("colocation-config", r#"{"enable": true}"#);
        assert_eq!(warnings(&good), []);
        assert!(messages(&good.remains().unwrap())[0].contains("was deleted"));
    }

    #[test]
    fn a_flood_of_faults_is_cut_short_and_the_fatal_one_comes_first() {
        let rules = [vec![json!({}); 99], vec![json!({"name": 1})]].concat();
        let text = json!({"nodeStrategies": rules}).to_string();
        let messages = messages(&settings("system-config", &text));
        assert_eq!(messages.len(), MOST_PER_KEY + 1);
        assert!(messages[0].contains("[99].name: expected a string") && messages[10].contains("101 faults"));
    }
}
