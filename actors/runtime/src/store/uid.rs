//! An object's UID, as a store keeps it.

use uuid::Uuid;

/// The API server's UIDs are UUIDs, kept as 16 bytes, which saves 4 MiB on 150,000 pods. A file can have any text.
#[derive(PartialEq)]
pub(crate) enum Uid {
    Canonical(Uuid),
    Other(Box<str>),
}

impl Default for Uid {
    fn default() -> Self {
        Self::Other("".into())
    }
}

impl Uid {
    pub fn new(text: Box<str>) -> Self {
        let prints_back = |uuid: &Uuid| *uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer()) == *text;
        Uuid::try_parse(&text).ok().filter(prints_back).map_or(Self::Other(text), Self::Canonical)
    }

    pub fn text(&self) -> Box<str> {
        match self {
            Self::Canonical(uuid) => (*uuid.hyphenated().encode_lower(&mut Uuid::encode_buffer())).into(),
            Self::Other(text) => text.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_comes_back_as_it_was() {
        let canonical = "0c5f3a1e-7b2d-4e9a-8f10-3d6b9c2e4a7f";
        assert!(matches!(Uid::new(canonical.into()), Uid::Canonical(_)));
        for text in [canonical, &canonical.to_uppercase(), &canonical.replace('-', ""), "in-memory-7", ""] {
            assert_eq!(&*Uid::new(text.into()).text(), text);
        }
    }
}
