//! The charts, dashboard and alerts.
