//! Our strategic merge against `kubectl patch --local`, on generated pods and patches.

use std::{fs, net::TcpListener, process::Command};

use fastrand::Rng;
use headroom_harness::tools::tool;
use headroom_patch::{PatchBuilder, strategic};
use serde_json::{Map, Value, json};

const PATCHES: u64 = 48;
const PODS_PER_PATCH: usize = 25;
/// Few enough that a pod and a patch often name the same item.
const IDS: usize = 5;

type Fields = &'static [(&'static str, Shape)];

enum Shape {
    Text,
    Object(Fields),
    /// A list that merges by a key.
    Keyed(&'static str, Fields),
    /// A list that is replaced whole.
    Atomic(Fields),
    Set,
}

use Shape::{Atomic, Keyed, Object, Set, Text};

const MAP: Shape = Object(&[("a", Text), ("b/c", Text), ("d~e", Text)]);
const CONTAINER: Fields = &[
    ("image", Text),
    ("env", Keyed("name", &[("value", Text)])),
    ("envFrom", Atomic(&[("prefix", Text)])),
    ("ports", Keyed("containerPort", &[("name", Text), ("protocol", Text)])),
    ("volumeMounts", Keyed("mountPath", &[("name", Text), ("subPath", Text)])),
    ("volumeDevices", Keyed("devicePath", &[("name", Text)])),
    ("resources", Object(&[("requests", MAP), ("limits", MAP), ("claims", Atomic(&[("name", Text)]))])),
];
const VOLUME: Fields = &[("emptyDir", Object(&[("medium", Text)])), ("hostPath", Object(&[("path", Text)]))];
const METADATA: Fields = &[("labels", MAP), ("finalizers", Set), ("ownerReferences", Keyed("uid", &[("name", Text)]))];
const SPEC: Fields = &[
    ("schedulerName", Text),
    ("nodeSelector", MAP),
    ("containers", Keyed("name", CONTAINER)),
    ("initContainers", Keyed("name", CONTAINER)),
    ("ephemeralContainers", Keyed("name", CONTAINER)),
    ("volumes", Keyed("name", VOLUME)),
    ("tolerations", Atomic(&[("key", Text), ("value", Text)])),
    ("readinessGates", Atomic(&[("conditionType", Text)])),
    ("imagePullSecrets", Keyed("name", &[])),
    ("schedulingGates", Keyed("name", &[])),
    ("hostAliases", Keyed("ip", &[])),
    ("resourceClaims", Keyed("name", &[("resourceClaimName", Text)])),
    ("topologySpreadConstraints", Keyed("topologyKey", &[("whenUnsatisfiable", Text)])),
];
const STATUS: Fields = &[
    ("conditions", Keyed("type", &[("status", Text)])),
    ("podIPs", Keyed("ip", &[])),
    ("hostIPs", Keyed("ip", &[])),
    ("resourceClaimStatuses", Keyed("name", &[("resourceClaimName", Text)])),
];

struct Generator {
    rng: Rng,
    /// Whether to add nulls and directives.
    patch: bool,
}

impl Generator {
    fn root(&mut self) -> Value {
        json!({"metadata": self.fields(METADATA), "spec": self.fields(SPEC), "status": self.fields(STATUS)})
    }

    fn directs(&mut self, one_in: u8) -> bool {
        self.patch && self.rng.u8(..one_in) == 0
    }

    fn ids(&mut self, key: &str) -> Vec<Value> {
        let mut ids: Vec<_> =
            (1..=IDS).map(|n| if key == "containerPort" { json!(n) } else { json!(format!("n{n}")) }).collect();
        self.rng.shuffle(&mut ids);
        ids
    }

    fn fields(&mut self, fields: Fields) -> Map<String, Value> {
        let mut object = Map::new();
        for (name, shape) in fields {
            if self.directs(12) {
                object.insert(name.to_string(), Value::Null);
            } else if self.rng.u8(..4) < if self.patch { 2 } else { 3 } {
                self.field(&mut object, name, shape);
            }
        }
        object
    }

    fn field(&mut self, object: &mut Map<String, Value>, name: &str, shape: &Shape) {
        let value = match shape {
            Text => json!(format!("v{}", self.rng.u8(..4))),
            Object(fields) => {
                let mut inner = self.fields(fields);
                if self.directs(6) {
                    inner.insert("$patch".into(), json!(if self.rng.bool() { "replace" } else { "delete" }));
                }
                inner.into()
            }
            Atomic(fields) => (0..self.rng.u8(..3)).map(|_| self.fields(fields)).collect(),
            Set => {
                let ids = self.ids("");
                if self.directs(2) {
                    object.insert(format!("$deleteFromPrimitiveList/{name}"), ids[3..].into());
                }
                ids[..self.rng.usize(1..=3)].into()
            }
            Keyed(key, fields) => self.keyed_list(object, name, key, fields).into(),
        };
        object.insert(name.into(), value);
    }

    fn keyed_list(&mut self, parent: &mut Map<String, Value>, name: &str, key: &str, fields: Fields) -> Vec<Value> {
        let (mut items, mut order) = (Vec::new(), Vec::new());
        let mut ids = self.ids(key);
        // One port can be listed for TCP and again for UDP.
        if !self.patch && key == "containerPort" && self.rng.bool() {
            ids.push(ids[0].clone());
        }
        for id in ids {
            if self.directs(8) {
                items.push(json!({key: id, "$patch": "delete"}));
            } else if self.rng.bool() || items.is_empty() {
                let mut item = self.fields(fields);
                item.insert(key.into(), id.clone());
                if self.directs(6) {
                    item.insert(
                        "$retainKeys".into(),
                        item.keys().filter(|name| !name.starts_with('$')).cloned().collect(),
                    );
                }
                items.push(item.into());
                order.push(json!({key: id}));
            } else if self.rng.bool() {
                order.push(json!({key: id}));
            }
        }
        if self.directs(10) {
            items.push(json!({"$patch": "replace"}));
        } else if self.directs(3) {
            parent.insert(format!("$setElementOrder/{name}"), order.into());
        }
        items
    }
}

/// kubectl leaves nulls and directives in what it copies from a patch. Decoding into a Pod drops them.
fn decoded(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            let data = fields.iter().filter(|(name, value)| !name.starts_with('$') && !value.is_null());
            data.map(|(name, value)| (name.clone(), decoded(value))).collect()
        }
        Value::Array(items) => items.iter().filter(|item| item.get("$patch").is_none()).map(decoded).collect(),
        scalar => scalar.clone(),
    }
}

fn kubectl_patch(pods: &[Value], patch: &Value) -> Result<Vec<Value>, String> {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("pods.json");
    fs::write(&file, pods.iter().map(Value::to_string).collect::<String>()).unwrap();
    // `--local` calls no server. This one of our own keeps kubectl off its default address all the same.
    let nowhere = TcpListener::bind("127.0.0.1:0").unwrap();
    let output = Command::new(tool("kubectl"))
        .args(["patch", "--local", "-o=json", "-p", &patch.to_string(), "-f"])
        .arg(file)
        .arg(format!("--server=http://{}", nowhere.local_addr().unwrap()))
        .env_clear()
        .env("HOME", folder.path())
        .output()
        .unwrap();
    if !output.status.success() {
        return Err(String::from_utf8_lossy(&output.stderr).into());
    }
    Ok(serde_json::Deserializer::from_slice(&output.stdout).into_iter().map(|pod| decoded(&pod.unwrap())).collect())
}

fn ours(pod: &Value, patch: &Value) -> Result<Value, strategic::PatchError> {
    let text = pod.to_string();
    let mut builder = PatchBuilder::parse(&text).unwrap();
    strategic::apply(&mut builder, patch)?;
    Ok(builder.read(&[]).unwrap().unwrap())
}

fn as_pod(mut fields: Value) -> Value {
    fields["apiVersion"] = json!("v1");
    fields["kind"] = json!("Pod");
    fields["metadata"]["name"] = json!("p");
    fields
}

#[test]
fn generated_patches_give_what_kubectl_gives() {
    for seed in 0..PATCHES {
        let mut generator = Generator { rng: Rng::with_seed(seed), patch: true };
        let patch = generator.root();
        generator.patch = false;
        let pods: Vec<_> = (0..PODS_PER_PATCH).map(|_| as_pod(generator.root())).collect();
        let wanted = kubectl_patch(&pods, &patch).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
        assert_eq!(wanted.len(), pods.len());
        for (pod, want) in pods.iter().zip(wanted) {
            let got = ours(pod, &patch).unwrap();
            assert!(got == want, "seed {seed}\npod {pod}\npatch {patch}\nkubectl {want}\nours {got}");
        }
    }
}

#[test]
fn a_patch_that_kubectl_refuses_is_refused_with_the_place_and_the_reason() {
    let pod = as_pod(json!({"spec": {"containers": [{"name": "a", "env": [{"name": "X"}]}, {"name": "b"}]}}));
    let (a, b) = (json!({"name": "a"}), json!({"name": "b"}));
    for (spec, reason) in [
        (json!({"containers": [{"image": "i"}]}), r#"patch.spec.containers has an item with no "name""#),
        (
            json!({"containers": [{"name": "a", "env": [{"$patch": "delete"}]}]}),
            "patch.spec.containers.env has an item",
        ),
        (json!({"$patch": "merge"}), r#"patch.spec has $patch: "merge", which is neither"#),
        (json!({"containers": [{"name": "a", "$patch": "drop"}]}), r#"patch.spec.containers has $patch: "drop""#),
        (
            json!({"$retainKeys": ["containers"], "hostname": "h"}),
            r#"sets "hostname", which its $retainKeys leaves out"#,
        ),
        (json!({"$retainKeys": "containers"}), "has a $retainKeys that is not a list"),
        (json!({"$setElementOrder/containers": [a, b], "containers": [b, a]}), "does not list its items as its"),
        (json!({"$setElementOrder/containers": "a"}), "must both be lists"),
    ] {
        let patch = json!({"spec": spec});
        assert!(kubectl_patch(std::slice::from_ref(&pod), &patch).is_err(), "kubectl accepts {patch}");
        let error = ours(&pod, &patch).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}
