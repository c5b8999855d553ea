//! Filling etcd with a fleet, and keeping the result in the cache.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::process::Command;
use std::time::Instant;

use base64::prelude::{BASE64_STANDARD, Engine};
use headroom_harness::{Client, ControlPlane, run, tools};
use jiff::Timestamp;
use serde_json::{Value, json};

use crate::fleet::Fleet;

/// etcd takes at most 128 operations in a transaction.
const PUTS_AT_ONCE: usize = 100;

fn folder(fleet: &Fleet) -> PathBuf {
    tools::cache().join(format!("fleet-{}x{}-seed-{}", fleet.nodes, fleet.pods_per_node, fleet.seed))
}

/// Where the peer's figures are kept. They go when the store is refilled.
pub fn saved_peer(fleet: &Fleet) -> PathBuf {
    filled(fleet).with_file_name("peer.json")
}

/// The fleet's store, filled now unless the cache has a current one.
pub fn filled(fleet: &Fleet) -> PathBuf {
    let (folder, fingerprint) = (folder(fleet), fingerprint(fleet));
    let fill_if_stale = || -> std::io::Result<()> {
        fs::create_dir_all(tools::cache())?;
        let lock = File::create(folder.with_extension("lock"))?;
        lock.lock()?;
        if fs::read_to_string(folder.join("fingerprint")).is_ok_and(|found| found == fingerprint) {
            return Ok(());
        }
        if folder.exists() {
            fs::remove_dir_all(&folder)?;
        }
        fs::create_dir(&folder)?;
        fill(fleet).save_store(&folder.join("etcd"));
        fs::write(folder.join("fingerprint"), &fingerprint)
    };
    fill_if_stale().unwrap_or_else(|error| panic!("cannot fill {}: {error}", folder.display()));
    folder.join("etcd")
}

/// Changes with the generator, the server and the CRDs. It changes monthly too, well before the reports go stale.
fn fingerprint(fleet: &Fleet) -> String {
    let mut hasher = DefaultHasher::new();
    let nodes = (0..20).flat_map(|node| fleet.node_objects(node, Timestamp::UNIX_EPOCH));
    let sample = fleet.policies().into_iter().chain(nodes).chain((0..50).map(|pod| fleet.pod(pod)));
    sample.for_each(|object| object.hash(&mut hasher));
    let server = run(Command::new(tools::tool("kube-apiserver")).arg("--version"));
    (server, std::env::var_os("HEADROOM_TEST_CRDS")).hash(&mut hasher);
    format!("{} {:x}", Timestamp::now().strftime("%Y-%m"), hasher.finish())
}

/// Calls `work` with every number below `count`, on enough threads to keep the API server busy.
pub fn in_parallel<T: Send>(count: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    let (work, threads) = (&work, std::thread::available_parallelism().map_or(4, |cores| cores.get() * 2).min(32));
    std::thread::scope(|scope| {
        let share = |first| scope.spawn(move || (first..count).step_by(threads).map(work).collect::<Vec<_>>());
        let shares: Vec<_> = (0..threads).map(share).collect();
        shares.into_iter().flat_map(|share| share.join().expect("the worker succeeds")).collect()
    })
}

/// Only each workload's first pod goes through the API server. The others are copies of what it stored, with their
/// own identity, put straight into etcd: the same bytes for a small part of the work.
fn fill(fleet: &Fleet) -> ControlPlane {
    eprintln!("Filling a store with {fleet}");
    let (started, plane) = (Instant::now(), ControlPlane::start());
    for object in fleet.policies() {
        plane.create(&object);
    }
    in_parallel(fleet.nodes, |node| {
        fleet.node_objects(node, Timestamp::now()).for_each(|object| drop(plane.create(&object)))
    });
    let mut workloads = BTreeMap::<_, Vec<_>>::new();
    for pod in 0..fleet.pods() {
        workloads.entry(fleet.workload_of(pod).index).or_default().push(pod);
    }
    let workloads: Vec<_> = workloads.into_values().collect();
    let originals = in_parallel(workloads.len(), |index| {
        let pod = plane.create(&fleet.pod(workloads[index][0]));
        (index, pod["metadata"]["uid"].as_str().expect("a stored pod has a UID").to_owned(), pod.to_string().len())
    });
    plane.stop_apiserver();
    let etcd = Etcd { client: Client::plain(), url: plane.etcd_url() };
    in_parallel(originals.len(), |n| copy_replicas(&etcd, fleet, &workloads[originals[n].0], &originals[n].1));
    let pod_bytes = originals.iter().map(|(.., bytes)| bytes).sum::<usize>() / originals.len();
    eprintln!("  filled in {:.0?}; a pod is {pod_bytes} bytes of JSON on average", started.elapsed());
    plane
}

fn copy_replicas(etcd: &Etcd, fleet: &Fleet, pods: &[usize], original_uid: &str) {
    let workload = fleet.workload_of(pods[0]);
    let key = |name: &str| BASE64_STANDARD.encode(format!("/registry/pods/{}/{name}", workload.namespace));
    let mut original = fleet.identity(pods[0], &workload);
    original.uid = original_uid.to_owned();
    let found = etcd.call("range", &json!({"key": key(&original.name)}));
    let stored = found["kvs"][0]["value"].as_str().and_then(|value| BASE64_STANDARD.decode(value).ok());
    let mut bytes = stored.expect("etcd has the pod that the API server stored");
    // Each part is overwritten by one as long, so the protobuf's lengths stay right.
    let places = original
        .parts()
        .map(|part| (0..bytes.len()).filter(|&at| bytes[at..].starts_with(part.as_bytes())).collect::<Vec<_>>());
    for batch in pods[1..].chunks(PUTS_AT_ONCE) {
        let puts = batch.iter().map(|&pod| {
            let identity = fleet.identity(pod, &workload);
            for (part, places) in identity.parts().into_iter().zip(&places) {
                places.iter().for_each(|&at| bytes[at..at + part.len()].copy_from_slice(part.as_bytes()));
            }
            json!({"request_put": {"key": key(&identity.name), "value": BASE64_STANDARD.encode(&bytes)}})
        });
        etcd.call("txn", &json!({"success": puts.collect::<Value>()}));
    }
}

/// etcd's JSON gateway.
struct Etcd<'a> {
    client: Client,
    url: &'a str,
}

impl Etcd<'_> {
    fn call(&self, method: &str, request: &Value) -> Value {
        let reply =
            self.client.send("POST", &format!("{}/v3/kv/{method}", self.url), &[], request.to_string().as_bytes());
        let reply = reply.expect("etcd answers");
        assert_eq!(reply.code, 200, "etcd refused a {method}: {}", reply.body);
        serde_json::from_str(&reply.body).expect("etcd answers in JSON")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn copied_pods_read_back_as_the_fleet_describes_them() {
        let fleet = Fleet::new(100, 2, 1);
        let plane = fill(&fleet);
        plane.start_apiserver();
        assert_eq!(plane.list("Pod").len(), fleet.pods());
        for wanted in (0..fleet.pods()).map(|pod| fleet.pod(pod)) {
            let stored = plane.get(&headroom_harness::key_of(&wanted));
            for field in
                ["/spec/nodeName", "/status/podIPs", "/status/hostIP", "/status/containerStatuses/0/containerID"]
            {
                assert_eq!(stored.pointer(field), wanted.pointer(field), "{field}");
            }
        }
    }
}
