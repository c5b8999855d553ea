//! A cluster at one moment, read live or from a file into the same stores that the operator decides from.

mod file;
mod live;

use std::{
    collections::{BTreeMap, HashMap},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use headroom_model::{
    Key, Kind, Options, Timestamp, kind,
    settings::Settings,
    views::{Node, NodeMetric, Pod, quota::Quota},
};
use headroom_node_resource::{Decider, Decision};
use headroom_quota::Ledger;
use headroom_runtime::{Clock, Handle, Leadership, cluster::MemoryCluster};
use serde_json::Value;

use crate::flags::Cli;

pub const FOR_LENDING: &[&Kind] =
    &[kind::CONFIG_MAP, kind::NODE, kind::NODE_METRIC, kind::POD, kind::DEVICE, kind::TOPOLOGY];
pub const FOR_QUOTA: &[&Kind] = &[kind::NODE, kind::POD, kind::QUOTA];
const EDITABLE: [&Kind; 2] = [kind::CONFIG_MAP, kind::QUOTA];

#[derive(Debug, clap::Args)]
pub struct Source {
    /// Read a recording or kubectl's output, as it stands at its end, and not a live cluster; - is standard input
    #[arg(long, value_name = "FILE", global = true)]
    from: Option<PathBuf>,
}

impl Source {
    pub fn is_live(&self) -> bool {
        self.from.is_none()
    }
}

/// What a command needs. Nothing else is fetched from a live cluster.
#[derive(Clone, Copy)]
pub struct Needs<'a> {
    pub kinds: &'a [&'static Kind],
    /// Only this node, and what belongs to it.
    pub node: Option<&'a str>,
}

pub struct Snapshot {
    /// Only its stores are of use: it reaches no cluster.
    pub handle: Handle,
    pub options: Options,
    pub now: Timestamp,
    /// The whole of each object of the [`EDITABLE`] kinds, to which a new manifest can be applied.
    pub editable: BTreeMap<(&'static Kind, Key), Value>,
}

/// One node, and what the operator makes of it.
pub struct Decided {
    pub name: Key,
    pub node: Arc<Node>,
    pub pods: Vec<Arc<Pod>>,
    pub decision: Decision,
}

pub fn warn_without_settings(handle: &Handle, Options { slo_config, .. }: &Options) {
    let settings = handle.store::<Settings>();
    if settings.is_synced() && settings.count() == 0 {
        tracing::warn!("there is no ConfigMap {slo_config}, so the defaults apply and colocation is off");
    }
}

impl Snapshot {
    pub fn take(source: &Source, cli: &Cli, needs: Needs) -> Result<Self> {
        let handle = Handle::new(Arc::new(MemoryCluster::default()), Clock::default(), Leadership::standing_by());
        let mut snapshot = Self { now: handle.clock.now(), handle, options: cli.options(), editable: BTreeMap::new() };
        match &source.from {
            Some(path) => file::read(&mut snapshot, path, needs)?,
            None => actix::System::new().block_on(live::read(&mut snapshot, cli, needs))?,
        }
        snapshot.warn_of_gaps(needs);
        Ok(snapshot)
    }

    /// A kind that is wholly absent was more likely left out, or looked for in the wrong place.
    fn warn_of_gaps(&self, Needs { kinds, node }: Needs) {
        let handle = &self.handle;
        if kinds.contains(&kind::CONFIG_MAP) && handle.store::<Node>().count() > 0 {
            warn_without_settings(handle, &self.options);
        }
        for (kind, count) in
            [(kind::POD, handle.store::<Pod>().count()), (kind::NODE_METRIC, handle.store::<NodeMetric>().count())]
        {
            if node.is_none() && kinds.contains(&kind) && count == 0 {
                tracing::warn!("there are no {}; if that is wrong, so are these figures", kind.plural);
            }
        }
    }

    /// Every node in turn, by name.
    pub fn decided(&self) -> impl Iterator<Item = Decided> + use<> {
        let mut pods_on: HashMap<_, Vec<_>> = HashMap::new();
        for (_, pod) in self.handle.store::<Pod>().all() {
            if let Some(node) = pod.node.clone() {
                pods_on.entry(node).or_default().push(pod);
            }
        }
        let (decider, now) = (self.decider(), self.now);
        self.handle.store::<Node>().all().into_iter().map(move |(name, node)| {
            let pods = pods_on.remove(name.as_str()).unwrap_or_default();
            Decided { decision: decider.decide(&name, &node, &pods, now), name, node, pods }
        })
    }

    pub fn decider(&self) -> Decider {
        Decider::new(&self.handle, &self.options)
    }

    /// The quota figures of a cluster with these nodes.
    pub fn ledger<'a>(&self, nodes: impl IntoIterator<Item = &'a Node>) -> Ledger {
        let (pods, quotas) = (self.handle.store::<Pod>().all(), self.handle.store::<Quota>().all());
        let nodes: Vec<&Node> = nodes.into_iter().collect();
        let (pods, quotas) = (pods.iter().map(|(_, pod)| &**pod), quotas.into_iter().map(|(_, quota)| quota));
        Ledger::of(nodes, pods, quotas, self.options.gates)
    }
}
