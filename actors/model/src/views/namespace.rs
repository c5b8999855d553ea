//! A namespace, as its labels.
