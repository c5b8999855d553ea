//! The SLO ConfigMap: its keys, their defaults and ranges, and what they decide for a node.
