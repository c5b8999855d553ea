//! The certificate directory. Every call blocks.

use std::{
    fs::{self, DirBuilder, File, Permissions},
    io::{ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::Path,
};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

use crate::bundle::CertBundle;

pub fn read(folder: &Path) -> Result<CertBundle> {
    let _lock = lock(folder)?;
    CertBundle::read(|name| read_if_present(&folder.join(name)))
}

/// The files of a `kubernetes.io/tls` Secret, as cert-manager fills it.
pub fn read_mounted(folder: &Path) -> Result<CertBundle> {
    let required = |name| fs::read(folder.join(name)).with_context(|| format!("cannot read {name} in {folder:?}"));
    let bundle = read_if_present(&folder.join("ca.crt"))?;
    Ok(CertBundle { ca_key: Vec::new(), bundle, key: required("tls.key")?, chain: required("tls.crt")? })
}

/// With `expected`, writes only if the files still hold that. Returns whether it wrote.
pub fn write(folder: &Path, certs: &CertBundle, expected: Option<&CertBundle>) -> Result<bool> {
    let _lock = lock(folder)?;
    if let Some(expected) = expected
        && CertBundle::read(|name| read_if_present(&folder.join(name)))? != *expected
    {
        return Ok(false);
    }
    for (name, content) in certs.entries() {
        let path = folder.join(name);
        replace(folder, &path, content).with_context(|| format!("cannot write {path:?}"))?;
    }
    Ok(true)
}

fn replace(folder: &Path, path: &Path, content: &[u8]) -> Result<()> {
    if fs::read(path).is_ok_and(|present| present == content) {
        // koord-manager leaves its keys open to everyone.
        return Ok(fs::set_permissions(path, Permissions::from_mode(0o600))?);
    }
    // It is created with mode 0600.
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(content)?;
    file.persist(path)?;
    Ok(())
}

/// Held until dropped, so that processes that share the directory never see half of a renewal.
fn lock(folder: &Path) -> Result<File> {
    let opened = DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| File::open(folder));
    let locked = opened.and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("cannot use WEBHOOK_CERT_DIR {folder:?}"))
}

fn read_if_present(path: &Path) -> Result<Vec<u8>> {
    match fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        read => read.with_context(|| format!("cannot read {path:?}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn certs(key: &str) -> CertBundle {
        CertBundle { key: key.into(), ..CertBundle::default() }
    }

    #[test]
    fn of_two_writers_that_found_the_directory_empty_the_second_gives_way() {
        let (folder, empty) = (tempfile::tempdir().unwrap(), CertBundle::default());
        assert!(write(folder.path(), &certs("first"), Some(&empty)).unwrap());
        assert!(!write(folder.path(), &certs("second"), Some(&empty)).unwrap());
        assert_eq!(read(folder.path()).unwrap().key, b"first");
    }

    #[test]
    fn keys_end_up_private_whether_written_or_found() {
        let folder = tempfile::tempdir().unwrap();
        fs::write(folder.path().join("key.pem"), "key").unwrap();
        fs::set_permissions(folder.path().join("key.pem"), Permissions::from_mode(0o666)).unwrap();
        write(folder.path(), &certs("key"), None).unwrap();
        for name in ["key.pem", "tls.key", "ca-key.pem"] {
            assert_eq!(fs::metadata(folder.path().join(name)).unwrap().permissions().mode() & 0o777, 0o600, "{name}");
        }
    }
}
