//! The Warning Events for the faults in the SLO ConfigMap.

use headroom_model::{
    Key,
    settings::{Effect, Finding, Section, Settings, Validity},
};

use crate::ABSENCE_GRACE;

const MAX_WARNINGS_PER_KEY: usize = 10;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Warning {
    pub component: &'static str,
    pub reason: &'static str,
    pub message: String,
}

/// The reason and the source components under which koord-manager reports this ConfigMap key. Alerts match on them.
fn origin(section: Section) -> (&'static str, &'static [&'static str]) {
    match section {
        Section::Colocation => ("ColocationCfgUnmarshalFailed", &["noderesource-controller", "nodemetric-controller"]),
        Section::Normalization => ("CPUNormalizationCfgUnmarshalFailed", &["noderesource"]),
        Section::Amplification => ("ResourceAmplificationCfgUnmarshalFailed", &["noderesource"]),
        _ => ("SLOCfgUnmarshalFailed", &["nodeslo-controller"]),
    }
}

pub fn absent(config_map: &Key, is_in_grace: bool) -> Warning {
    let minutes = ABSENCE_GRACE.as_secs() / 60;
    let outcome = match is_in_grace {
        true => {
            format!("lent amounts and NodeSLOs are kept for {minutes} minutes, and then the defaults end all lending")
        }
        false => "the defaults apply and no node lends".into(),
    };
    let message = format!("the ConfigMap {config_map} was deleted or never created, so {outcome}");
    Warning { component: "nodeslo-controller", reason: "SLOCfgDeleted", message }
}

pub fn of(settings: &Settings) -> Vec<Warning> {
    let mut warnings = Vec::new();
    for section in Section::ALL {
        let (reason, components) = origin(section);
        let mut findings: Vec<_> =
            settings.findings().iter().filter(|finding| finding.section == Some(section)).collect();
        findings.sort_by_key(|finding| finding.effect != Effect::KeyUnusable);
        for finding in findings.iter().take(MAX_WARNINGS_PER_KEY) {
            let message = describe(finding, settings.validity(section));
            let stopped = if finding.effect == Effect::KeyUnusable { components } else { &components[..1] };
            warnings.extend(stopped.iter().map(|component| Warning { component, reason, message: message.clone() }));
        }
        if findings.len() > MAX_WARNINGS_PER_KEY {
            let message = format!("{section}: {} faults in all, which `headroom check` lists", findings.len());
            warnings.push(Warning { component: components[0], reason, message });
        }
    }
    warnings
}

fn describe(finding: &Finding, validity: Validity) -> String {
    match validity {
        Validity::Current => format!("{finding} ({})", finding.effect),
        Validity::LastGood => format!("{finding} (the key keeps its last good value)"),
        Validity::Unknown => format!("{finding} (what the key decides stays as stored until it is fixed)"),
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
        of(settings).into_iter().map(|warning| warning.message).collect()
    }

    #[test]
    fn a_broken_key_is_reported_under_the_names_that_koord_manager_uses() {
        let origins = |key| {
            let warnings = of(&settings(key, "{")).into_iter();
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
        assert!(messages(&broken)[0].ends_with("stays as stored until it is fixed)"));
        assert!(messages(&broken.inherit_from(&Settings::default()))[0].ends_with("keeps its last good value)"));
        assert_eq!(
            messages(&settings("colocation-config", r#"{"enabled": true}"#)),
            ["colocation-config: enabled: unknown field; did you mean enable? (it is ignored)"]
        );
    }

    #[test]
    fn a_rule_that_enables_lending_is_reported_only_where_the_cluster_does_not() {
        let with = |enable: bool| {
            let rule = json!({"nodeSelector": {"matchLabels": {"pool": "a"}}, "enable": true});
            messages(&settings("colocation-config", &json!({"enable": enable, "nodeConfigs": [rule]}).to_string()))
        };
        assert_eq!(with(true), [""; 0]);
        assert!(with(false)[0].contains("nodeConfigs[0].enable: is true, but the cluster's enable is not"));
    }

    #[test]
    fn a_flood_of_faults_is_cut_short_and_the_fatal_one_comes_first() {
        let rules = [vec![json!({}); 99], vec![json!({"name": 1})]].concat();
        let text = json!({"nodeStrategies": rules}).to_string();
        let messages = messages(&settings("system-config", &text));
        assert_eq!(messages.len(), MAX_WARNINGS_PER_KEY + 1);
        assert!(messages[0].contains("[99].name: expected a string") && messages[10].contains("101 faults"));
    }
}
