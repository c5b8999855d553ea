//! A PriorityClass.
