//! Reads a live cluster, with lists alone.

use anyhow::{Context, Result};
use futures::{FutureExt, TryStreamExt, future::LocalBoxFuture};
use headroom_model::{Key, Kind, View, decode, identify, kind};
use headroom_runtime::{
    Store,
    cluster::{Cluster, Connection, Freshness, Listed, Only, Raw, Replies, Scope},
};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use super::{EDITABLE, Needs, Snapshot};
use crate::{
    connect,
    flags::Cli,
    input::{EachView, each_view},
};

/// The editable objects among what was listed, whole.
type Editable = Vec<((&'static Kind, Key), Value)>;
type Listing = LocalBoxFuture<'static, Result<Editable>>;

pub async fn read(snapshot: &mut Snapshot, cli: &Cli, needs: Needs<'_>) -> Result<()> {
    let cluster = Connection::new(connect::config(&cli.cluster).await?, cli.operator.deadlines()).open()?;
    let progress = if needs.node.is_some() { ProgressBar::hidden() } else { ProgressBar::no_length() };
    let progress = progress.with_style(ProgressStyle::with_template("{spinner} read {human_pos} objects")?);
    let progress = progress.with_finish(ProgressFinish::AndClear);
    let mut lists = Lists { cluster: &cluster, snapshot, needs, progress, listings: Vec::new() };
    each_view(&mut lists);
    let editable = futures::future::try_join_all(lists.listings).await?;
    snapshot.editable = editable.into_iter().flatten().collect();
    snapshot.now = snapshot.handle.clock.now();
    Ok(())
}

struct Lists<'a> {
    cluster: &'a dyn Cluster,
    snapshot: &'a Snapshot,
    needs: Needs<'a>,
    progress: ProgressBar,
    listings: Vec<Listing>,
}

impl EachView for Lists<'_> {
    fn visit<V: View>(&mut self) {
        if !self.needs.kinds.contains(&V::KIND) {
            return;
        }
        let scope = match self.needs.node {
            _ if V::KIND == kind::CONFIG_MAP => Scope::of::<V>().only(&self.snapshot.options.slo_config),
            // No node has such a name, and a field selector could not hold it.
            Some(node) if node.contains([',', '=', '/', '\\']) => return,
            Some(node) if V::KIND == kind::POD => Scope { only: Some(Only::OnNode(node.into())), ..Scope::of::<V>() },
            Some(node) => Scope::of::<V>().only(&node.into()),
            None => Scope::of::<V>(),
        };
        // The server's cache has an index of pods by node, and etcd has none.
        let items = self.cluster.list(&scope, Freshness::Any);
        self.listings.push(fill(self.snapshot.handle.store::<V>(), items, self.progress.clone()).boxed_local());
    }
}

async fn fill<V: View>(store: Store<V>, mut items: Replies<Listed>, progress: ProgressBar) -> Result<Editable> {
    let mut editable = Vec::new();
    loop {
        let item = match items.try_next().await {
            // A kind whose CRD is not installed has no objects, and stays unsynced as it does in the operator.
            Err(error) if error.is(404) => return Ok(editable),
            item => item.with_context(|| format!("cannot list {}", V::KIND.plural))?,
        };
        let Some(Listed::Item(object)) = item else {
            store.mark_synced();
            return Ok(editable);
        };
        progress.inc(1);
        match decode::<V>(object.encoding, &object.bytes) {
            Ok((identity, view)) => {
                if EDITABLE.contains(&V::KIND) {
                    editable.push(((V::KIND, identity.key.clone()), object.parse()?));
                }
                store.assume(identity.key, Some(view));
            }
            Err(error) => tracing::warn!("{} {}: {error}; it is left out", V::KIND, name(&object)),
        }
    }
}

fn name(object: &Raw) -> Key {
    identify(object.encoding, &object.bytes).map_or("?".into(), |identity| identity.key)
}
