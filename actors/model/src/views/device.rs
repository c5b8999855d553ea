//! A node's devices.
