//! The ElasticQuota webhooks, and the quota steps of the pod webhooks.
