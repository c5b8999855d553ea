//! An ElasticQuota.
