//! An ElasticQuotaProfile.
