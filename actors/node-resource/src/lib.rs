//! Lends each node's unused CPU and memory, and publishes its ratios and devices.
