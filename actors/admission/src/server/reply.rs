//! An AdmissionReview as it goes back.

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::Serialize;

use crate::{Admitted, Refusal, Verdict, review::ReviewVersion};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Reply<'a> {
    api_version: ReviewVersion,
    kind: &'static str,
    response: Response<'a>,
}

#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Response<'a> {
    uid: &'a str,
    allowed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<Refusal>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch_type: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    patch: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

impl<'a> Reply<'a> {
    pub fn new(api_version: ReviewVersion, uid: &'a str, verdict: Verdict) -> Self {
        let response = match verdict {
            Ok(Admitted { patch, warnings }) => Response {
                uid,
                allowed: true,
                status: None,
                patch_type: patch.is_some().then_some("JSONPatch"),
                patch: patch.map(|patch| BASE64_STANDARD.encode(patch)),
                warnings,
            },
            Err(refusal) => Response { uid, status: Some(refusal), ..Response::default() },
        };
        Self { api_version, kind: "AdmissionReview", response }
    }
}
