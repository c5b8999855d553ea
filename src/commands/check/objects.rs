//! Hands each object to the rules for its kind, and then holds the objects against each other.

use std::{collections::BTreeMap, sync::Arc};

use anyhow::Result;
use headroom_model::{
    Key, Kind, Options, View, kind,
    settings::{self, Section, Settings, nearest},
    views::{Node, colocation_profile::ColocationProfile, quota::Quota, quota_profile::QuotaProfile},
};
use headroom_quota::rules::{Rule, check_all};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{diagnostic::Diagnostic, manifest};
use headroom_input::{Entry, Input, Origin};

/// Each suggestion compares a name with every parent, so only this many distinct missing names get one.
const MOST_SUGGESTIONS: usize = 20;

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
    let mut checker = Checker {
        options,
        report: Report::default(),
        settings: Vec::new(),
        quotas: BTreeMap::new(),
        nodes: Vec::new(),
    };
    for named in inputs {
        let (file, mut input) = named?;
        for entry in input.by_ref() {
            match entry {
                Ok(entry) => checker.object(entry),
                Err(error) => checker.report.faults.push(Diagnostic::at(&error.origin, error.cause)),
            }
        }
        checker.leftovers(&Origin::file(&file), &input);
    }
    checker.quota_tree();
    checker.nodes_against_rules();
    checker.report.faults.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    Ok(checker.report)
}

struct Checker<'a> {
    options: &'a Options,
    report: Report,
    settings: Vec<(Entry, Settings)>,
    /// Of two with one key the later stands, as with `kubectl apply`.
    quotas: BTreeMap<Key, (Entry, Arc<Quota>)>,
    nodes: Vec<(Key, Node)>,
}

impl Checker<'_> {
    fn fault(&mut self, entry: &Entry, path: impl ToString, cause: impl ToString) {
        self.report.faults.push(Diagnostic::of(entry, path, cause));
    }

    fn leftovers(&mut self, file: &Origin, input: &Input) {
        for (given, count) in &input.notes().skipped {
            let slip =
                |kind: &&Kind| strsim::damerau_levenshtein(&given.to_lowercase(), &kind.name.to_lowercase()) <= 1;
            match KINDS.into_iter().find(slip) {
                Some(meant) => {
                    let fault = Diagnostic::at(file, format_args!("there is no kind {given}"));
                    self.report.faults.push(fault.suggesting(Some(meant.name)));
                }
                None => self.report.skipped += *count as usize,
            }
        }
        self.report
            .faults
            .extend(input.notes().cut_off.iter().map(|end| Diagnostic::at(end, "the file breaks off here")));
    }

    fn object(&mut self, mut entry: Entry) {
        if entry.deleted {
            return self.report.skipped += 1;
        }
        let mut object = match entry.value() {
            Ok(object) => object,
            Err(error) => return self.report.faults.push(Diagnostic::at(&error.origin, error.cause)),
        };
        // What is kept of an entry is its place, not its text.
        entry.json = String::new();
        if entry.kind == kind::CONFIG_MAP && !self.holds_settings(&entry, &object) {
            return self.report.skipped += 1;
        }
        *self.report.checked.entry(entry.kind.name).or_default() += 1;
        manifest::check(&entry, &mut object, &mut self.report.faults);
        match entry.kind {
            kind if kind == kind::CONFIG_MAP => self.view(entry, &object, Self::config_map),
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

    fn holds_settings(&self, entry: &Entry, object: &Value) -> bool {
        entry.key.name() == self.options.slo_config.name()
            || Section::ALL.iter().any(|section| object["data"].get(section.key()).is_some())
    }

    fn config_map(&mut self, entry: Entry, settings: Settings) {
        let read = &self.options.slo_config;
        // A manifest often leaves its namespace to kubectl or kustomize.
        if entry.key != *read && entry.key.as_str() != read.name() {
            let cause = format!("Headroom reads only {read}, unless --config-namespace or --slo-config-name is set");
            self.fault(&entry, "metadata", cause);
        }
        let named = Section::ALL.into_iter().filter(|section| self.options.check_rule_names && section.is_validated());
        let names: Vec<_> = named.flat_map(|section| settings.name_findings(section)).collect();
        self.report
            .faults
            .extend(settings.findings().iter().chain(&names).map(|found| Diagnostic::found(&entry, found)));
        self.settings.push((entry, settings));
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

    fn quota_tree(&mut self) {
        let mut suggestions = BTreeMap::new();
        for fault in check_all(self.quotas.values().map(|(_, quota)| quota.clone()), self.options.gates) {
            let Some((entry, quota)) = self.quotas.get(&fault.quota) else { continue };
            let parents = self.quotas.values().filter(|(_, other)| other.place.is_parent).map(|(_, q)| q.name.as_str());
            let missing = quota.place.parent.as_ref().filter(|_| fault.rule == Rule::MissingParent);
            let value = fault.value.as_ref().map_or_else(String::new, |value| format!("is \"{value}\": "));
            let found = Diagnostic::of(entry, &fault.field, format_args!("{value}{}", fault.rule));
            if let Some(name) = missing.filter(|_| suggestions.len() < MOST_SUGGESTIONS) {
                suggestions.entry(name).or_insert_with(|| nearest(name, parents));
            }
            self.report.faults.push(found.suggesting(missing.and_then(|name| *suggestions.get(name)?)));
        }
    }

    /// One node is example enough for each key.
    fn nodes_against_rules(&mut self) {
        for (entry, settings) in &self.settings {
            for section in Section::ALL {
                let conflict = |(name, node): &(Key, Node)| settings.conflict(section, name.name(), &node.labels);
                self.report
                    .faults
                    .extend(self.nodes.iter().find_map(conflict).map(|found| Diagnostic::found(entry, &found)));
            }
        }
    }
}
