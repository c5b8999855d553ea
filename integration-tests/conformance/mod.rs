//! The recorded cases.
