//! Quotas as tables, and a share as a worked sum.

use std::{
    collections::BTreeSet,
    io::{self, Write},
};

use headroom_model::{Text, escaped, names};
use headroom_quota::{
    ledger::{Role, ShareTerms},
    pool::is_unlimited,
};

use super::quota::{Amounts, Explanation, Summary, Tree};
use crate::commands::{
    Report,
    words::{self, count, indented, table},
};

/// Koordinator writes "no limit" as an amount near the largest that fits, such as 4611686018427387 cores.
fn amount(resource: &str, amount: Option<i64>) -> String {
    if amount.is_some_and(|amount| is_unlimited(resource, amount)) {
        "unlimited".into()
    } else {
        words::amount(resource, amount)
    }
}

impl Report for Tree {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        writeln!(out, "{}.", count(self.quotas.len() as u64, "quota"))?;
        let limited: BTreeSet<_> = self.quotas.iter().flat_map(|quota| quota.max.keys()).collect();
        let (usual, others): (Vec<_>, Vec<_>) =
            limited.into_iter().partition(|it| [names::CPU, names::MEMORY].contains(&it.as_str()));
        for resource in usual.into_iter().chain(others) {
            let row = |quota: &Summary| {
                let figures = [&quota.min, &quota.max, &quota.request, &quota.used, &quota.share];
                let stored =
                    quota.stored_share.get(resource).filter(|stored| quota.share.get(resource) != Some(stored));
                let cells = figures.map(|list| list.get(resource)).into_iter().chain([stored]);
                [indented(&quota.name, quota.depth)]
                    .into_iter()
                    .chain(cells.map(|it| amount(resource, it.copied())))
                    .collect()
            };
            let title = escaped(&resource.to_uppercase());
            let limiting = self.quotas.iter().filter(|quota| quota.max.contains_key(resource));
            table(out, &[&title, "MIN", "MAX", "REQUEST", "USED", "SHARE", "STORED SHARE"], 1, limiting.map(row))?;
        }
        let problems =
            self.quotas.iter().flat_map(|it| it.problems.iter().map(|why| vec![it.name.to_string(), why.clone()]));
        table(out, &["QUOTA", "PROBLEM"], 2, problems)
    }
}

impl Report for Explanation {
    fn print(&self, out: &mut dyn Write) -> io::Result<()> {
        let quota = &self.quota;
        let role = match quota.role {
            Role::Root => "is the root, and shares out the pool",
            Role::BuiltIn => "is built in: what it uses comes off the pool, and it takes no share",
            Role::Member => "gets part of its parent's share",
            Role::Orphaned => "is in a cycle or has a missing ancestor, so it has no share",
            Role::Duplicate => "has the same name as another quota, so it is ignored",
        };
        let path = self.path.iter().map(Text::as_str).collect::<Vec<_>>().join(" > ");
        writeln!(out, "Quota {} {role}.\n{}", escaped(&quota.name), escaped(&path))?;

        let mut resources: BTreeSet<_> = quota.max.keys().chain(quota.request.keys()).collect();
        if resources.is_empty() {
            resources.extend(self.pool.iter().flat_map(|pool| pool.total.keys()));
        }
        let figures = |out: &mut dyn Write, header: &[&str], lists: &[&Amounts]| {
            let row = |resource: &&Text| {
                let cells = lists.iter().map(|list| amount(resource, list.get(*resource).copied()));
                [resource.to_string()].into_iter().chain(cells).collect()
            };
            table(out, header, 1, resources.iter().map(row))
        };
        let own = [&quota.request, &quota.used, &quota.min, &quota.max, &quota.weight, &quota.share];
        figures(out, &["RESOURCE", "REQUEST", "USED", "MIN", "MAX", "WEIGHT", "SHARE"], &own)?;
        if let Some(pool) = &self.pool {
            let terms = [&pool.offered, &pool.built_in_use, &pool.other_trees, &pool.total];
            figures(
                out,
                &["THE TREE'S POOL", "TOTAL", "- USED BY THE DEFAULT AND SYSTEM QUOTAS", "- OTHER TREES", "= POOL"],
                &terms,
            )?;
        }
        for terms in &self.terms {
            table(out, &[&escaped(&format!("SHARE OF {}", terms.resource.to_uppercase())), ""], 1, self.sum(terms))?;
        }
        let holding = self
            .pods
            .holding
            .iter()
            .map(|it| (it.pod.to_string(), it.node.as_deref().unwrap_or("(none yet)").into(), &it.requests));
        pod_table(out, ["HOLDING", "NODE"], &resources, holding)?;
        let waiting = self.pods.waiting.iter().map(|it| (it.pod.to_string(), it.reason.clone(), &it.requests));
        pod_table(out, ["WAITING", "REASON"], &resources, waiting)?;
        table(out, &["PROBLEM"], 1, quota.problems.iter().map(|problem| vec![problem.clone()]))
    }
}

/// Two columns of text, and then each pod's requests.
fn pod_table<'a>(
    out: &mut dyn Write,
    titles: [&str; 2],
    resources: &BTreeSet<&Text>,
    pods: impl ExactSizeIterator<Item = (String, String, &'a Amounts)>,
) -> io::Result<()> {
    const SHOWN: usize = 20;
    let (names, hidden) = (
        resources.iter().map(|name| escaped(&name.to_uppercase())).collect::<Vec<_>>(),
        pods.len().saturating_sub(SHOWN),
    );
    let header: Vec<_> = titles.into_iter().chain(names.iter().map(String::as_str)).collect();
    let row = |(pod, text, requests): (String, String, &Amounts)| {
        [pod, text].into_iter().chain(resources.iter().map(|name| amount(name, requests.get(*name).copied()))).collect()
    };
    table(out, &header, 2, pods.take(SHOWN).map(row))?;
    if hidden > 0 { writeln!(out, "and {hidden} more, which -o json lists") } else { Ok(()) }
}

impl Explanation {
    fn sum(
        &self,
        ShareTerms { resource, pool, siblings, min_sum, demand, share, rounds }: &ShareTerms,
    ) -> Vec<Vec<String>> {
        let wide = |sum: &i128| amount(resource, Some((*sum).try_into().unwrap_or(i64::MAX)));
        let mut lines = Vec::new();
        let mut line = |label: String, value: Option<i64>| lines.push(vec![label, amount(resource, value)]);

        let parent = self.quota.parent.as_deref().unwrap_or_default();
        line(format!("  {parent} divides among {}", count(*siblings as u64, "quota")), *pool);
        line("  its request, at most its max".into(), Some(demand.request));
        let scaled = share.scaled_min < demand.min.min(demand.max);
        let min = if scaled {
            format!("  its min, scaled down as the mins add up to {}", wide(min_sum))
        } else {
            "  its min".into()
        };
        line(min, Some(share.scaled_min));
        if demand.guaranteed > share.scaled_min {
            line("  its guarantee, which replaces its min".into(), Some(demand.guaranteed));
        }
        line(
            if demand.lends { "  it starts at the smaller" } else { "  it starts at its min, as it does not lend" }
                .into(),
            Some(share.start),
        );
        for (number, round) in (1..).zip(rounds) {
            let (distributed, weight) =
                (amount(resource, Some(round.distributed)), amount(resource, Some(demand.weight)));
            let enough = if round.taken < round.offered { ", up to its request" } else { "" };
            line(
                format!("+ round {number}: {distributed} x weight {weight} / {}{enough}", wide(&round.weight_sum)),
                Some(round.taken),
            );
        }
        line("= share".into(), Some(share.total));
        let stored = self.quota.stored_share.get(resource).copied();
        if stored.unwrap_or(0) != share.total {
            line("  in its runtime annotation".into(), stored);
        }
        lines
    }
}
