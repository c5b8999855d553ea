//! Checks each object by the rules for its kind, and then the objects against each other.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use headroom_model::{
    Key, Kind, Options, View, kind,
    settings::{self, Section, Settings, nearest, within_edits},
    views::{Node, colocation_profile::ColocationProfile, quota::Quota, quota_profile::QuotaProfile},
};
use headroom_quota::rules::{Rule, check_all};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{diagnostic::Diagnostic, manifest};
use headroom_input::{Entry, Input, Origin};

/// Each suggestion compares a name with every parent, so only this many distinct missing names get one.
const MAX_SUGGESTIONS: usize = 20;

pub const KINDS: [&Kind; 5] =
    [kind::CONFIG_MAP, kind::QUOTA, kind::QUOTA_PROFILE, kind::COLOCATION_PROFILE, kind::NODE];

#[derive(Debug, Default, Serialize)]
pub struct Report {
    /// By file, and then by line.
    pub faults: Vec<Diagnostic>,
    /// How many objects of each kind.
    pub checked: BTreeMap<&'static str, usize>,
    pub skipped: usize,
}

/// A file that does not parse is a fault like any other, so that the files after it are still checked.
pub fn check(inputs: impl Iterator<Item = Result<(String, Input)>>, options: &Options) -> Result<Report> {
    let mut checker = Checker::default();
    for named in inputs {
        let (file, mut input) = named?;
        for entry in input.by_ref() {
            match entry {
                Ok(entry) => checker.object(entry, options),
                Err(error) => checker.report.faults.push(Diagnostic::at(&error.origin, error.cause)),
            }
        }
        checker.skipped_kinds(&Origin::file(&file), &input);
    }
    checker.config_maps(options);
    checker.quota_tree(options);
    checker.report.faults.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    Ok(checker.report)
}

#[derive(Default)]
struct Checker {
    report: Report,
    settings: Vec<(Entry, Settings)>,
    /// Of two with one key the later wins, as with `kubectl apply`.
    quotas: BTreeMap<Key, (Entry, Arc<Quota>)>,
    nodes: Vec<(Key, Node)>,
}

impl Checker {
    fn fault(&mut self, entry: &Entry, path: impl ToString, cause: impl ToString) {
        self.report.faults.push(Diagnostic::of(entry, path, cause));
    }

    fn skipped_kinds(&mut self, file: &Origin, input: &Input) {
        for (given, count) in &input.notes().skipped {
            match within_edits(1, given, KINDS.map(|kind| kind.name)) {
                None => self.report.skipped += *count as usize,
                meant => {
                    self.report.faults.push(Diagnostic::at(file, format!("there is no kind {given}")).suggesting(meant))
                }
            }
        }
        self.report
            .faults
            .extend(input.notes().cut_off.iter().map(|end| Diagnostic::at(end, "the file breaks off here")));
    }

    fn object(&mut self, mut entry: Entry, options: &Options) {
        if entry.deleted || entry.kind == kind::CONFIG_MAP && !holds_settings(&entry, options) {
            return self.report.skipped += 1;
        }
        *self.report.checked.entry(entry.kind.name).or_default() += 1;
        let object = manifest::check(&entry, &mut self.report.faults);
        // From here on, only the entry's position and name are needed.
        entry.json = String::new();
        match entry.kind {
            kind if kind == kind::CONFIG_MAP => {
                self.view(entry, &object, |it, entry, view| it.settings.push((entry, view)))
            }
            kind if kind == kind::QUOTA => self.view(entry, &object, Self::quota),
            kind if kind == kind::QUOTA_PROFILE => self.view(entry, &object, Self::quota_profile),
            kind if kind == kind::COLOCATION_PROFILE => self.view(entry, &object, Self::colocation_profile),
            _ => self.view(entry, &object, Self::node),
        }
    }

    fn view<V: View>(&mut self, entry: Entry, object: &Value, check: fn(&mut Self, Entry, V)) {
        let wire = V::Wire::deserialize(object).map_err(Into::into);
        match wire.and_then(|wire| V::project(&entry.key, wire)) {
            Ok(view) => check(self, entry, view),
            Err(error) => self.fault(&entry, "", error),
        }
    }

    fn config_maps(&mut self, Options { slo_config, check_rule_names, .. }: &Options) {
        for (entry, settings) in &self.settings {
            // A manifest often leaves its namespace to kubectl or kustomize.
            if entry.key != *slo_config && entry.key.as_str() != slo_config.name() {
                let cause =
                    format!("Headroom reads only {slo_config}, unless --config-namespace or --slo-config-name is set");
                self.report.faults.push(Diagnostic::of(entry, "metadata", cause));
            }
            let mut findings = settings.findings().to_vec();
            for section in Section::ALL {
                if *check_rule_names && section.is_validated() {
                    findings.extend(settings.name_findings(section));
                }
                findings.extend(
                    self.nodes.iter().find_map(|(key, node)| settings.conflict(section, key.name(), &node.labels)),
                );
            }
            self.report.faults.extend(findings.iter().map(|found| Diagnostic::found(entry, found)));
        }
    }

    fn quota(&mut self, entry: Entry, quota: Quota) {
        self.quotas.insert(entry.key.clone(), (entry, Arc::new(quota)));
    }

    fn quota_profile(&mut self, entry: Entry, profile: QuotaProfile) {
        if let Err(error) = profile.selector {
            self.fault(&entry, "spec.nodeSelector", error);
        }
        for problem in profile.problems {
            self.fault(&entry, problem.field, problem.cause);
        }
    }

    fn colocation_profile(&mut self, entry: Entry, profile: ColocationProfile) {
        for fault in headroom_colocation_profile::faults(&profile) {
            self.fault(&entry, "", fault);
        }
    }

    fn node(&mut self, entry: Entry, node: Node) {
        let mut problems = Vec::new();
        for section in Section::ALL {
            settings::overrides::layers(section, &node, &mut problems);
        }
        self.report.faults.extend(problems.iter().map(|problem| Diagnostic::found(&entry, problem)));
        self.nodes.push((entry.key, node));
    }

    fn quota_tree(&mut self, options: &Options) {
        let mut suggestions = BTreeMap::new();
        for fault in check_all(self.quotas.values().map(|(_, quota)| quota.clone()), options.gates) {
            let Some((entry, quota)) = self.quotas.get(&fault.quota) else { continue };
            let parents = self.quotas.values().filter(|(_, other)| other.place.is_parent).map(|(_, q)| q.name.as_str());
            let missing = quota.place.parent.as_ref().filter(|_| fault.rule == Rule::MissingParent);
            let value = fault.value.as_ref().map_or_else(String::new, |value| format!("is \"{value}\": "));
            let found = Diagnostic::of(entry, &fault.field, format_args!("{value}{}", fault.rule));
            if let Some(name) = missing.filter(|_| suggestions.len() < MAX_SUGGESTIONS) {
                suggestions.entry(name).or_insert_with(|| nearest(name, parents));
            }
            self.report.faults.push(found.suggesting(missing.and_then(|name| *suggestions.get(name)?)));
        }
    }
}

fn holds_settings(entry: &Entry, options: &Options) -> bool {
    let object = entry.value().unwrap_or_default();
    entry.key.name() == options.slo_config.name()
        || Section::ALL.iter().any(|it| object["data"].get(it.key()).is_some())
}
