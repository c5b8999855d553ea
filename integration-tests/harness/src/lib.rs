//! A real control plane on loopback, and what the tests and the benchmark do with it.
