//! Acquires, renews and releases the Lease by client-go's rules, so that it also excludes a koord-manager replica.

use std::time::Duration;

use headroom_model::ResourceVersion;
use headroom_model::kind;
use k8s_openapi::api::coordination::v1::{Lease, LeaseSpec};
use serde_json::{Value, json};
use tokio::time::Instant;

use super::LeaseTiming;
use crate::{
    Handle,
    cluster::{ClusterError, Target, Write},
};

pub(super) struct Candidate {
    handle: Handle,
    target: Target,
    identity: String,
    timing: LeaseTiming,
    /// The Lease as last seen, and when its record last changed by our own clock. The holder's times are never
    /// compared with ours, so skew between nodes does not matter.
    seen: Option<(Lease, Instant)>,
}

pub(super) enum LeaseState {
    Leading,
    /// Another holds the Lease, for this much longer unless it renews.
    Following(Duration),
}

pub(super) fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

impl Candidate {
    pub fn new(handle: Handle, lease: headroom_model::Key, identity: String, timing: LeaseTiming) -> Self {
        Self { handle, target: Target::json(kind::LEASE, lease), identity, timing, seen: None }
    }

    /// Takes or renews the Lease, if it may.
    pub async fn acquire_or_renew(&mut self) -> Result<LeaseState, ClusterError> {
        // The holder renews without reading first; the version in the patch makes that safe.
        if self.holds() && self.acquire().await.is_ok() {
            return Ok(LeaseState::Leading);
        }
        match self.read().await? {
            Some(left) if !self.holds() && !left.is_zero() => Ok(LeaseState::Following(left)),
            _ => self.acquire().await.map(|()| LeaseState::Leading),
        }
    }

    /// Hands the Lease back, so that a standby need not wait for it to expire.
    pub async fn release(&mut self) -> Result<(), ClusterError> {
        let vacant = json!({"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": self.now()});
        if self.holds() && self.write(vacant.clone()).await.is_ok() {
            return Ok(());
        }
        // An update whose reply was lost may have made us the holder, or changed the version.
        self.read().await?;
        if self.holds() { self.write(vacant).await } else { Ok(()) }
    }

    /// The resource version of the Lease as last read or written.
    pub fn version(&self) -> Option<ResourceVersion> {
        self.seen.as_ref()?.0.metadata.resource_version.as_deref().and_then(ResourceVersion::parse)
    }

    fn holds(&self) -> bool {
        self.seen.as_ref().is_some_and(|(lease, _)| holder(lease) == self.identity)
    }

    fn spec(&self) -> Option<&LeaseSpec> {
        self.seen.as_ref()?.0.spec.as_ref()
    }

    /// Reads the Lease, and returns how long its holder, if it has one, still has it.
    async fn read(&mut self) -> Result<Option<Duration>, ClusterError> {
        let lease: Option<Lease> = self.handle.cluster.get(&self.target).await?.map(|raw| raw.parse()).transpose()?;
        let earlier = self.seen.take();
        let Some(lease) = lease else { return Ok(None) };
        let since = earlier.filter(|(seen, _)| seen.spec == lease.spec).map_or_else(Instant::now, |(_, since)| since);
        let held = !holder(&lease).is_empty();
        self.seen = Some((lease, since));
        let seconds = self.spec().and_then(|spec| spec.lease_duration_seconds).unwrap_or(0);
        Ok(held.then(|| Duration::from_secs(seconds.try_into().unwrap_or(0)).saturating_sub(since.elapsed())))
    }

    async fn acquire(&mut self) -> Result<(), ClusterError> {
        let mut spec = json!({
            "holderIdentity": self.identity,
            "leaseDurationSeconds": self.timing.duration.as_secs(),
            "renewTime": self.now(),
        });
        if !self.holds() {
            spec["acquireTime"] = self.now();
            let transitions = self.spec().map(|spec| spec.lease_transitions.unwrap_or(0).saturating_add(1));
            spec["leaseTransitions"] = transitions.unwrap_or(0).into();
        }
        self.write(spec).await
    }

    async fn write(&mut self, spec: Value) -> Result<(), ClusterError> {
        let write = match &self.seen {
            None => Write::create(&self.target, json!({"spec": spec})),
            Some((lease, _)) => {
                let uid = lease.metadata.uid.as_deref().unwrap_or_default();
                Write::Patch(json!({"spec": spec})).only_on(uid, self.version())
            }
        };
        self.seen = Some((self.handle.cluster.write(&self.target, write).await?.parse()?, Instant::now()));
        Ok(())
    }

    /// A `MicroTime`, which must have exactly six decimals.
    fn now(&self) -> Value {
        format!("{:.6}", self.handle.clock.now()).into()
    }
}
