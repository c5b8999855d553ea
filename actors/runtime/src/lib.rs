//! The supervisor, watchers, queue, writer, Lease and the two clusters.
