//! A NodeSLO, as its spec.
