//! Reads objects and watch events from files, as people and kubectl save them.
