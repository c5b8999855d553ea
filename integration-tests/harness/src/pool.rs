//! Control planes that tests take turns on.

use std::ops::Deref;

use headroom_model::kind;
use parking_lot::{Condvar, Mutex};
use serde_json::{Value, json};

use crate::api::{must, unless};
use crate::kinds::{self, key_of};
use crate::{Api, ControlPlane, NAMESPACE};

/// Each takes about 400 MiB.
const MOST: usize = 4;

struct Pool {
    idle: Vec<ControlPlane>,
    lent: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { idle: Vec::new(), lent: 0 });
static RETURNED: Condvar = Condvar::new();

/// Sole use of a control plane, until it is dropped.
pub struct Borrowed(Option<ControlPlane>);

impl ControlPlane {
    /// An empty control plane with every CRD, which an earlier test may have used.
    ///
    /// A test borrows one at a time, and one that changes CRDs [starts](Self::start) its own.
    pub fn borrow() -> Borrowed {
        let idle = {
            let mut pool = POOL.lock();
            RETURNED.wait_while(&mut pool, |pool| pool.lent == MOST);
            pool.lent += 1;
            pool.idle.pop()
        };
        // Made first, so that a failed start gives its turn back.
        let mut borrowed = Borrowed(None);
        borrowed.0 = Some(idle.inspect(Self::wipe).unwrap_or_else(Self::start));
        borrowed
    }

    /// Removes what a test left behind, and forgets its requests.
    pub fn wipe(&self) {
        self.start_apiserver();
        // Webhooks go first, as they could refuse the rest.
        let webhooks = [kind::MUTATING_WEBHOOKS, kind::VALIDATING_WEBHOOKS];
        let kept = ["Namespace", "CustomResourceDefinition"];
        for kind in webhooks.into_iter().chain(kinds::all().filter(|kind| !kept.contains(&kind.name))) {
            // An old server lacks some kinds.
            let objects = must("list", kind.name, unless(404, self.try_list(kind.name)));
            for object in objects.iter().flatten().filter(|object| !is_built_in(object)) {
                remove(self, object);
            }
        }
        for namespace in self.list("Namespace") {
            clear_namespace(self, &namespace);
        }
        self.apply(&crate::objects::namespace(NAMESPACE));
        self.forget_requests();
    }
}

fn is_built_in(object: &Value) -> bool {
    let key = key_of(object);
    object["metadata"]["labels"].get("kubernetes.io/bootstrapping").is_some()
        || object["metadata"]["managedFields"][0]["manager"] == "kube-apiserver"
        || key.starts_with("PriorityClass/system-")
}

fn remove(api: &Api, object: &Value) {
    let key = key_of(object);
    // The server drops a webhook a moment after its configuration is deleted.
    crate::eventually(&format!("{key} is deleted"), || {
        let released = match object["metadata"].get("finalizers") {
            Some(_) => api.try_patch(&key, &json!({"metadata": {"finalizers": null}})).map(drop),
            None => Ok(()),
        };
        unless(404, released.and_then(|()| api.try_delete(&key)))
    });
}

fn clear_namespace(api: &Api, namespace: &Value) {
    let (key, name) = (key_of(namespace), namespace["metadata"]["name"].as_str().unwrap_or_default());
    if ["default", NAMESPACE].contains(&name) || name.starts_with("kube-") {
        api.patch(&key, &json!({"metadata": {"labels": null, "annotations": null}}));
        return;
    }
    if namespace["status"]["phase"] != "Terminating" {
        api.delete(&key);
    }
    // No namespace controller runs, so the deletion is finished by hand.
    let finished = api.raw("PUT", &(kinds::path(&key) + "/finalize"), Some(&crate::objects::namespace(name)));
    finished.unwrap_or_else(|error| panic!("cannot finalize {key}: {error}"));
}

impl Deref for Borrowed {
    type Target = ControlPlane;

    fn deref(&self) -> &ControlPlane {
        self.0.as_ref().expect("it holds a control plane until dropped")
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let mut pool = POOL.lock();
        pool.idle.extend(self.0.take());
        pool.lent -= 1;
        RETURNED.notify_one();
    }
}
