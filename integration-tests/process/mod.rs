//! The process: flags, endpoints, supervision and the Lease.
