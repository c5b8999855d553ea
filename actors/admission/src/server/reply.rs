//! An AdmissionReview as it goes back.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use crate::{Admitted, Verdict, review::ReviewVersion};

pub fn reply(api_version: ReviewVersion, uid: &str, verdict: Verdict) -> Value {
    let mut reply = json!({"apiVersion": api_version, "kind": "AdmissionReview", "response": {"uid": uid, "allowed": verdict.is_ok()}});
    let response = &mut reply["response"];
    match verdict {
        Ok(Admitted { patch, warnings }) => {
            if let Some(patch) = patch {
                response["patchType"] = "JSONPatch".into();
                response["patch"] = BASE64_STANDARD.encode(patch).into();
            }
            if !warnings.is_empty() {
                response["warnings"] = warnings.into();
            }
        }
        Err(refusal) => response["status"] = json!(refusal),
    }
    reply
}
