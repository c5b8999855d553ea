//! What batch and mid pods have taken of a node's lent resources, and what is free.

use std::{
    io::{self, Write},
    sync::Arc,
};

use headroom_model::{
    Key, Resources,
    views::{Node, Pod, pod::Phase},
};
use headroom_node_resource::desired::LENT;
use headroom_runtime::{Handle, Index};
use serde::Serialize;

use crate::commands::words::{amount, table};

/// The node's pods that have not finished, and the sum of their requests.
pub fn requested_on(handle: &Handle, node: &Key) -> (Resources, Vec<Arc<Pod>>) {
    let (mut sum, mut pods) = (Resources::default(), handle.store::<Pod>().by(Index::NODE, node.as_str()));
    pods.retain(|pod| pod.phase != Phase::Finished);
    pods.iter().for_each(|pod| sum.add(&pod.requests));
    (sum, pods)
}

#[derive(Serialize)]
pub struct Taken {
    resource: &'static str,
    /// As stored on the node, which is what the scheduler sees.
    offered: i64,
    pods: usize,
    requested: i64,
    /// Negative if the node lends less than it did when the pods were placed.
    free: i64,
}

impl Taken {
    pub fn all(handle: &Handle, name: &Key, node: &Node) -> Vec<Self> {
        let (sum, pods) = requested_on(handle, name);
        let row = |resource| {
            let (offered, requested) = (node.allocatable.amount(resource), sum.amount(resource));
            let pods = pods.iter().filter(|pod| pod.requests.amount(resource) > 0).count();
            Self { resource, offered, pods, requested, free: offered.saturating_sub(requested) }
        };
        LENT.into_iter().map(row).filter(|it| it.offered != 0 || it.requested != 0).collect()
    }

    pub fn print(all: &[Self], out: &mut dyn Write) -> io::Result<()> {
        let row = |it: &Self| {
            let [offered, requested, free] =
                [it.offered, it.requested, it.free].map(|each| amount(it.resource, Some(each)));
            vec![it.resource.into(), offered, it.pods.to_string(), requested, free]
        };
        table(out, &["TAKEN BY BATCH AND MID PODS", "OFFERED", "PODS", "REQUESTED", "FREE"], 1, all.iter().map(row))
    }
}
