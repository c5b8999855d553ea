//! Lending, ratios and devices.
