//! Quota trees and profiles.
