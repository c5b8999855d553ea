//! The ElasticQuota webhooks, and the quota steps of the pod webhooks.

use headroom_model::{Options, views::pod};
use headroom_runtime::Child;
use serde_json::Value;

use crate::{Admitted, Draft, Refusal, Request, Sources, Verdict};

/// Adds what these rules need watched to the server's entry.
pub fn watches(server: Child, _options: &Options) -> Child {
    server
}

/// Actors of their own that these rules need.
pub fn companions(_options: &Options) -> Vec<Child> {
    Vec::new()
}

/// Shared by the server's actor, which observes, and its HTTP thread, which judges.
pub struct Quotas;

impl Quotas {
    pub fn new(_sources: &Sources, _options: &Options) -> Self {
        Self
    }

    /// Called at the start, and whenever a feed has updates.
    pub fn observe(&self) {}

    pub fn mutate(&self, _request: &Request) -> Verdict {
        Ok(Admitted::default())
    }

    pub fn validate(&self, _request: &Request) -> Verdict {
        Ok(Admitted::default())
    }

    /// The body of `/elasticQuota`.
    pub fn summary(&self) -> Value {
        Value::Null
    }

    /// The step MultiQuotaTree, on every CREATE whatever the gates.
    pub fn add_tree_affinity(&self, _request: &Request, _pod: &mut Draft) -> Result<(), Refusal> {
        Ok(())
    }

    /// The step QuotaMetaChecker. An UPDATE has `old`.
    pub fn check_pod(&self, _request: &Request, _pod: &pod::Wire, _old: Option<&pod::Wire>) -> Result<(), Refusal> {
        Ok(())
    }

    /// The step EvaluateQuota, on every CREATE whatever the gates, once every other rule has passed.
    pub async fn charge(&self, _request: &Request<'_>, _pod: &pod::Wire) -> Result<(), Refusal> {
        Ok(())
    }
}
