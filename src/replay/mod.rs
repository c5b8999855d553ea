//! Runs the actors on a recording, in virtual time.
