//! The commands that explain, check and plan.
