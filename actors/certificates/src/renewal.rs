//! Decides the next step of a renewal. That depends only on what is stored, so any replica can take it.
//!
//! An authority is replaced in three steps, none of which fails a request: trust the new one too, present a
//! certificate that it signed, and stop trusting the old one.

use std::time::Duration;

use anyhow::Result;
use headroom_model::Timestamp;
use jiff::SignedDuration;

use crate::{
    bundle::{CertBundle, bundle_of, certificates, lasts_until},
    issue::{Authority, days, with_new_authority, with_new_certificate},
};

/// A little over koord-manager's six months, so that while both run we renew first, by the steps above.
const RENEW_AHEAD: SignedDuration = days(190);
const AUTHORITY_MUST_LAST: SignedDuration = days(366);
/// A certificate from a replica whose clock is ahead of ours is good all the same.
pub const CLOCK_SKEW: SignedDuration = SignedDuration::from_mins(5);
/// The time for every API server to see a new `caBundle`.
pub const PROPAGATION: Duration = Duration::from_secs(5);
/// The time for every replica to serve a new certificate, even one whose watch has stalled.
const RETIRE_AFTER: Duration = Duration::from_secs(600);

/// What is stored, and how long both configurations have been seen to trust it.
pub struct RenewalInputs<'a> {
    pub stored: &'a CertBundle,
    pub presented: Option<&'a CertBundle>,
    pub trusted_for: Duration,
    pub name: &'a str,
    pub now: Timestamp,
}

impl RenewalInputs<'_> {
    fn is_usable(&self, certs: &CertBundle) -> bool {
        certs.check(self.name, self.now + CLOCK_SKEW).is_ok()
    }

    /// The certificates to store next, and a description of the step. It may generate RSA keys, which is slow.
    pub fn renewal(&self) -> Result<Option<(CertBundle, &'static str)>> {
        let Self { stored, name, now, .. } = *self;
        let authority = Authority::of(stored).map(|authority| [authority.certificate]);
        let authority = authority.filter(|[certificate]| lasts_until(certificate, now + AUTHORITY_MUST_LAST));
        let issue = |under| Ok(Some((with_new_certificate(under, name, now)?, "issued a certificate")));
        let add_authority = |to| Ok(Some((with_new_authority(to, now)?, "added a CA, to sign once it is trusted")));

        if !self.is_usable(stored) {
            return match (authority, self.presented.filter(|presented| self.is_usable(presented))) {
                (Some(_), _) => issue(stored),
                (None, Some(presented)) => add_authority(presented),
                (None, None) => issue(&with_new_authority(&CertBundle::default(), now)?),
            };
        }
        let expiring = stored.check(name, now + RENEW_AHEAD).is_err();
        let Some(authority) = authority else { return if expiring { add_authority(stored) } else { Ok(None) } };
        if stored.check_against(&authority, name, now + CLOCK_SKEW).is_err() {
            return if self.trusted_for >= PROPAGATION { issue(stored) } else { Ok(None) };
        }
        if expiring {
            return issue(stored);
        }
        let retire = certificates(&stored.bundle).len() > 1 && self.trusted_for >= RETIRE_AFTER;
        Ok(retire.then(|| (CertBundle { bundle: bundle_of(&authority), ..stored.clone() }, "retired the old CA")))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::LazyLock;

    use super::*;

    const NAME: &str = "hooks.system.svc";
    const LONG: Duration = Duration::from_secs(3600);
    static FIRST: LazyLock<CertBundle> = LazyLock::new(|| next(&CertBundle::default(), 0, Duration::ZERO).unwrap());

    fn day(count: i64) -> Timestamp {
        "2030-01-01T00:00:00Z".parse::<Timestamp>().unwrap() + days(count)
    }

    fn standing(stored: &CertBundle, on: i64, trusted_for: Duration) -> RenewalInputs<'_> {
        RenewalInputs { stored, presented: None, trusted_for, name: NAME, now: day(on) }
    }

    fn next(stored: &CertBundle, on: i64, trusted_for: Duration) -> Option<CertBundle> {
        standing(stored, on, trusted_for).renewal().unwrap().map(|(certs, _)| certs)
    }

    #[test]
    fn new_material_is_pkcs1_and_good_for_its_name_and_localhost_alone() {
        for key in [&FIRST.key, &FIRST.ca_key] {
            assert_eq!(pem::parse(key).unwrap().tag(), "RSA PRIVATE KEY");
        }
        assert_eq!([NAME, "localhost", "other"].map(|name| FIRST.check(name, day(0)).is_ok()), [true, true, false]);
        assert_eq!(FIRST.expiry(), Some(day(3650)));
    }

    #[test]
    fn good_material_is_left_alone_even_without_its_ca_key() {
        assert_eq!(next(&FIRST, 3400, LONG), None);
        assert_eq!(next(&CertBundle { ca_key: Vec::new(), ..FIRST.clone() }, 0, LONG), None);
    }

    #[test]
    fn a_wrong_name_or_key_gets_a_new_certificate_from_the_same_ca() {
        let misnamed = with_new_certificate(&FIRST, "10.0.0.1", day(0)).unwrap();
        misnamed.check("10.0.0.1", day(0)).unwrap();
        for broken in [CertBundle { key: misnamed.key.clone(), ..FIRST.clone() }, misnamed] {
            let mended = next(&broken, 1, Duration::ZERO).unwrap();
            mended.check(NAME, day(1)).unwrap();
            assert_eq!(mended.bundle, FIRST.bundle);
        }
    }

    #[test]
    fn a_ca_is_replaced_in_steps_that_each_trust_the_certificate_before_and_after() {
        let both = next(&FIRST, 3500, LONG).unwrap();
        assert_eq!((&both.chain, certificates(&both.bundle).len()), (&FIRST.chain, 2));
        both.check(NAME, day(3500)).unwrap();
        assert_eq!(next(&both, 3500, PROPAGATION / 2), None);

        let switched = next(&both, 3500, PROPAGATION).unwrap();
        assert_eq!(switched.bundle, both.bundle);
        assert_eq!(next(&switched, 3500, PROPAGATION), None);

        let retired = next(&switched, 3500, LONG).unwrap();
        assert_eq!((&retired.chain, certificates(&retired.bundle).len()), (&switched.chain, 1));
        retired.check(NAME, day(7000)).unwrap();
        assert_eq!(next(&retired, 3500, LONG), None);
    }

    #[test]
    fn an_emptied_store_keeps_the_presented_certificate_trusted_under_a_new_ca() {
        let empty = CertBundle::default();
        let (both, _) =
            RenewalInputs { presented: Some(&FIRST), ..standing(&empty, 1, LONG) }.renewal().unwrap().unwrap();
        assert_eq!(both.chain, FIRST.chain);
        assert_ne!(both.ca_key, FIRST.ca_key);
        assert_ne!(next(&both, 1, PROPAGATION).unwrap().chain, FIRST.chain);
    }

    #[test]
    fn expired_material_is_replaced_at_once() {
        let replaced = next(&FIRST, 4000, Duration::ZERO).unwrap();
        replaced.check(NAME, day(4000)).unwrap();
        assert_eq!(certificates(&replaced.bundle).len(), 1);
    }
}
