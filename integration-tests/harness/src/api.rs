//! The Kubernetes API, in JSON values.

use headroom_model::{crd, kind};
use serde_json::{Value, json};

use crate::http::Client;
use crate::kinds::{self, key_of};
use crate::objects;

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{code}: {message}")]
pub struct ApiError {
    /// The HTTP status, or 0 if no reply came.
    pub code: u16,
    pub message: String,
}

/// One user's access to an API server.
#[derive(Clone)]
pub struct Api {
    client: Client,
    url: String,
    authorization: String,
}

impl ApiError {
    /// Whether a webhook said no.
    pub fn is_refusal(&self) -> bool {
        self.message.contains("denied the request")
    }
}

pub(crate) const DRY_RUN: &str = "?dryRun=All";

#[track_caller]
pub(crate) fn must<T>(verb: &str, subject: &str, result: Result<T, ApiError>) -> T {
    match result {
        Ok(value) => value,
        Err(error) => panic!("cannot {verb} {subject}: {error}"),
    }
}

/// Treats one status code as an absence.
pub(crate) fn unless<T>(code: u16, result: Result<T, ApiError>) -> Result<Option<T>, ApiError> {
    result.map(Some).or_else(|error| if error.code == code { Ok(None) } else { Err(error) })
}

impl Api {
    pub fn new(url: &str, ca_pem: &str, token: &str) -> Self {
        Self { client: Client::trusting(ca_pem), url: url.to_owned(), authorization: format!("Bearer {token}") }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The reply's text. A `PATCH` is a merge patch.
    pub fn raw(&self, method: &str, path: &str, body: Option<&Value>) -> Result<String, ApiError> {
        let content_type = if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let headers = [("authorization", self.authorization.as_str()), ("content-type", content_type)];
        let body = body.map(Value::to_string).unwrap_or_default();
        let reply = self.client.send(method, &format!("{}{path}", self.url), &headers, body.as_bytes());
        let reply = reply.map_err(|error| ApiError { code: 0, message: error.to_string() })?;
        if reply.code < 300 {
            return Ok(reply.body);
        }
        let status: Value = serde_json::from_str(&reply.body).unwrap_or_default();
        Err(ApiError { code: reply.code, message: status["message"].as_str().map_or(reply.body, str::to_owned) })
    }

    pub fn request(&self, method: &str, path: &str, body: Option<&Value>) -> Result<Value, ApiError> {
        Ok(serde_json::from_str(&self.raw(method, path, body)?).expect("the API server answers in JSON"))
    }

    fn post(&self, object: &Value, query: &str) -> Result<Value, ApiError> {
        let namespace = object["metadata"]["namespace"].as_str();
        let path = kinds::of_key(&key_of(object)).path(namespace) + query;
        match (self.request("POST", &path, Some(object)), namespace) {
            (Err(error), Some(namespace)) if error.code == 404 && error.message.starts_with("namespaces") => {
                unless(409, self.post(&objects::namespace(namespace), ""))?;
                self.request("POST", &path, Some(object))
            }
            (result, _) => result,
        }
    }

    /// Creates the object with its status, and its namespace if that is missing.
    pub fn try_create(&self, object: &Value) -> Result<Value, ApiError> {
        let created = self.post(object, "")?;
        let key = key_of(&created);
        // A node is the one kind that keeps the status it is created with.
        if object["status"].is_object() && has_status_subresource(&key) && kinds::of_key(&key) != kind::NODE {
            return self.try_patch(&key, &json!({"status": object["status"]}));
        }
        Ok(created)
    }

    #[track_caller]
    pub fn create(&self, object: &Value) -> Value {
        must("create", &key_of(object), self.try_create(object))
    }

    /// What admission would make of the object, with nothing stored.
    pub fn dry_run(&self, object: &Value) -> Result<Value, ApiError> {
        self.post(object, DRY_RUN)
    }

    /// Creates the object, or merges it into the one that exists.
    #[track_caller]
    pub fn apply(&self, object: &Value) -> Value {
        let key = key_of(object);
        must("create", &key, unless(409, self.try_create(object))).unwrap_or_else(|| {
            let mut main = object.clone();
            let status = main.as_object_mut().and_then(|fields| fields.remove("status"));
            let patched = self.patch(&key, &main);
            status.map_or(patched, |status| self.patch(&key, &json!({"status": status})))
        })
    }

    /// A merge patch. One that has a `status` goes to the status subresource, if the kind has one.
    pub fn try_patch(&self, key: &str, patch: &Value) -> Result<Value, ApiError> {
        self.patch_with(key, patch, "")
    }

    pub(crate) fn patch_with(&self, key: &str, patch: &Value, query: &str) -> Result<Value, ApiError> {
        let suffix = if patch.get("status").is_some() && has_status_subresource(key) { "/status" } else { "" };
        self.request("PATCH", &(kinds::path(key) + suffix + query), Some(patch))
    }

    #[track_caller]
    pub fn patch(&self, key: &str, patch: &Value) -> Value {
        must("patch", key, self.try_patch(key, patch))
    }

    pub fn try_get(&self, key: &str) -> Result<Value, ApiError> {
        self.request("GET", &kinds::path(key), None)
    }

    #[track_caller]
    pub fn get(&self, key: &str) -> Value {
        must("get", key, self.try_get(key))
    }

    /// `None` if there is no such object.
    #[track_caller]
    pub fn find(&self, key: &str) -> Option<Value> {
        must("get", key, unless(404, self.try_get(key)))
    }

    /// Every object of a kind, in all namespaces.
    pub fn try_list(&self, kind: &str) -> Result<Vec<Value>, ApiError> {
        self.select(kind, "")
    }

    pub(crate) fn select(&self, kind: &str, query: &str) -> Result<Vec<Value>, ApiError> {
        let kind = kinds::named(kind);
        let mut list = self.request("GET", &(kind.path(None) + query), None)?;
        let items = list["items"].as_array_mut().map(std::mem::take).unwrap_or_default();
        let type_meta = json!({"apiVersion": kind.api_version, "kind": kind.name});
        Ok(items.into_iter().map(|item| objects::With::with(item, type_meta.clone())).collect())
    }

    #[track_caller]
    pub fn list(&self, kind: &str) -> Vec<Value> {
        must("list", kind, self.try_list(kind))
    }

    /// With no grace period, since no kubelet is there to end a pod.
    pub fn try_delete(&self, key: &str) -> Result<(), ApiError> {
        self.raw("DELETE", &(kinds::path(key) + "?gracePeriodSeconds=0"), None).map(drop)
    }

    #[track_caller]
    pub fn delete(&self, key: &str) {
        must("delete", key, self.try_delete(key));
    }

    /// The messages of all Warning Events.
    pub fn warnings(&self) -> Vec<String> {
        let warnings = self.list("Event").into_iter().filter(|event| event["type"] == "Warning");
        warnings.filter_map(|event| Some(event["message"].as_str()?.to_owned())).collect()
    }

    /// A token for a ServiceAccount that exists.
    #[track_caller]
    pub fn token(&self, namespace: &str, account: &str) -> String {
        let key = format!("ServiceAccount/{namespace}/{account}");
        let request = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": {}});
        let issued =
            must("get a token for", &key, self.request("POST", &(kinds::path(&key) + "/token"), Some(&request)));
        issued["status"]["token"].as_str().expect("a TokenRequest's reply has a token").to_owned()
    }
}

fn has_status_subresource(key: &str) -> bool {
    let kind = kinds::of_key(key);
    [kind::NODE, kind::POD].contains(&kind) || crd::has_status_subresource(kind)
}
