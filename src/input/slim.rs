//! Cuts an object down to the fields that Headroom reads. Nothing else reaches a recording or a replay's memory.

use headroom_model::{
    DecodeError, Key, Kind, View, kind, names,
    settings::{Section, Settings},
    views::{
        Node, NodeMetric, Pod, colocation_profile::ColocationProfile, device::Device, namespace::Namespace,
        node_slo::NodeSlo, quota::Quota, quota_profile::QuotaProfile, topology::Topology,
    },
    wire,
};
use serde_json::Value;

use super::{Entry, InputError};

/// In the key of every annotation that Headroom reads.
const OUR_DOMAIN: &str = "koordinator.sh/";
const POD_LABELS: [&str; 5] =
    [names::QOS_LABEL, names::CLASS_LABEL, names::PRIORITY_LABEL, names::QUOTA_NAME_LABEL, names::PREEMPTIBLE_LABEL];

/// Something to do for each view that a controller reads.
pub trait EachView {
    fn visit<V: View>(&mut self);
}

/// Causes come before their effects: a report is judged by the pods known when it arrives.
pub fn each_view(each: &mut impl EachView) {
    each.visit::<Settings>();
    each.visit::<Lease>();
    each.visit::<Namespace>();
    each.visit::<ColocationProfile>();
    each.visit::<Node>();
    each.visit::<Device>();
    each.visit::<Topology>();
    each.visit::<QuotaProfile>();
    each.visit::<Quota>();
    each.visit::<Pod>();
    each.visit::<NodeMetric>();
    each.visit::<NodeSlo>();
}

/// All that matters of koord-scheduler's Lease is that it exists.
#[derive(Debug, PartialEq)]
struct Lease;

impl View for Lease {
    const KIND: &'static Kind = kind::LEASE;
    type Wire = wire::Named;

    fn project(_: &Key, _: wire::Named) -> Result<Self, DecodeError> {
        Ok(Self)
    }
}

impl Entry {
    /// The object as [`slim`] leaves it, or `None` if no controller reads its kind.
    pub fn slim(&self) -> Result<Option<Value>, InputError> {
        struct Slimming<'a>(&'a Entry, Option<Result<Value, DecodeError>>);
        impl EachView for Slimming<'_> {
            fn visit<V: View>(&mut self) {
                if V::KIND == self.0.kind {
                    let wire = serde_json::from_str(&self.0.json).map_err(DecodeError::from);
                    self.1 = Some(wire.and_then(|wire| slim::<V>(&self.0.key, &wire)));
                }
            }
        }
        let mut slimming = Slimming(self, None);
        each_view(&mut slimming);
        slimming.1.transpose().map_err(|error| self.undecodable(error))
    }
}

/// The wire form has only the fields read, but all of the labels and annotations, and those can hold anything:
/// `kubectl apply` leaves a pod's environment in one.
pub fn slim<V: View>(key: &Key, wire: &V::Wire) -> Result<Value, DecodeError> {
    let mut object = serde_json::to_value(wire)?;
    object["apiVersion"] = V::KIND.api_version.into();
    object["kind"] = V::KIND.name.into();
    retain(&mut object, "metadata", |field| !matches!(field, "resourceVersion" | "namespace"));
    if let Some(namespace) = key.namespace() {
        object["metadata"]["namespace"] = namespace.into();
    }
    retain(&mut object["metadata"], "annotations", |name| name.contains(OUR_DOMAIN));

    if V::KIND == kind::POD {
        // A profile can select a pod by any label until it has a node.
        let waits = object["spec"]["nodeName"].is_null();
        retain(&mut object["metadata"], "labels", |name| waits || POD_LABELS.contains(&name));
        retain(&mut object["metadata"], "annotations", |name| {
            [names::RESOURCE_STATUS_ANNOTATION, names::REPLACE_RESOURCES_ANNOTATION].contains(&name)
        });
    } else if V::KIND == kind::COLOCATION_PROFILE {
        retain(&mut object["spec"], "patch", |part| part == "metadata");
    } else if let Some(data) = object.get_mut("data").and_then(Value::as_object_mut) {
        // Other programs keep keys in the ConfigMap too. The names stay, as one may be ours misspelt.
        let foreign = data.iter_mut().filter(|(name, _)| Section::ALL.iter().all(|section| section.key() != *name));
        foreign.for_each(|(_, text)| *text = "".into());
    }
    Ok(object)
}

/// Filters the map in `parent[field]`, and leaves it out if that empties it.
fn retain(parent: &mut Value, field: &str, keep: impl Fn(&str) -> bool) {
    let Some(parent) = parent.as_object_mut() else { return };
    let Some(Value::Object(map)) = parent.get_mut(field) else { return };
    map.retain(|name, _| keep(name));
    if map.is_empty() {
        parent.remove(field);
    }
}
