//! Keeps a NodeSLO for every node.
