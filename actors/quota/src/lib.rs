//! Accounts for quota trees and shares the cluster among them.
