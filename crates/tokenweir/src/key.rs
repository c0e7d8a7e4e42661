//! A caller's key in three words, which are hashed and compared without a branch.
//!
//! With a `CompactString` in its place, `CallerLimiter::allow` took 14% longer among 10,000 keys,
//! 33% longer among a million, and 60% longer with keys of 40 bytes.

use std::hash::{Hash, Hasher};
use std::num::NonZeroU64;

use tokenweir_core::{Sought, packed};

use crate::sharded::Lookup;

/// A key that is only ever compared, so a short one need not be kept as text.
#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Key {
    Short(Short),
    Long(Box<str>),
}

/// A text of 1 to 23 bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Short {
    /// The last 16 bytes.
    tail: [u64; 2],
    /// The first seven bytes if `tail` does not hold them all, and the length.
    head: NonZeroU64,
}

/// A text to look up that does not fit a [`Short`].
#[derive(Clone, Copy, Debug, Hash)]
pub(crate) struct Long<'a>(pub &'a str);

impl Short {
    #[inline(always)]
    pub fn new(key: &str) -> Option<Self> {
        let bytes = key.as_bytes();
        let (head, tail) = match bytes.len() {
            1..=16 => (0, packed(bytes)),
            len @ 17..=23 => {
                (u64::from_le_bytes(*bytes.first_chunk()?), packed(&bytes[len - 16..]))
            }
            _ => return None,
        };
        let head = NonZeroU64::new(head << 8 | bytes.len() as u64)?;
        Some(Self { tail: [tail as u64, (tail >> 64) as u64], head })
    }
}

impl Hash for Short {
    #[inline(always)]
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.tail[0], self.tail[1], self.head).hash(state);
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        match self {
            Self::Short(short) => short.hash(state),
            Self::Long(text) => Long(text).hash(state),
        }
    }
}

impl<V> Sought<Key, V> for Short {
    #[inline(always)]
    fn is(self, (key, _): &(Key, V)) -> bool {
        matches!(key, Key::Short(other) if other.head == self.head
            && other.tail[0] == self.tail[0]
            && other.tail[1] == self.tail[1])
    }
}

impl<V> Sought<Key, V> for Long<'_> {
    #[inline(always)]
    fn is(self, (key, _): &(Key, V)) -> bool {
        matches!(key, Key::Long(other) if **other == *self.0)
    }
}

impl<V> Lookup<Key, V> for Short {
    fn to_key(self) -> Key {
        Key::Short(self)
    }
}

impl<V> Lookup<Key, V> for Long<'_> {
    fn to_key(self) -> Key {
        Key::Long(self.0.into())
    }
}

/// Evaluates an expression with a text in its form for a lookup. Each form gets code of its own.
macro_rules! with_key {
    ($key:ident => $act:expr) => {
        match $crate::key::Short::new($key) {
            Some($key) => $act,
            None => {
                let $key = $crate::key::Long($key);
                $act
            }
        }
    };
}
pub(crate) use with_key;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn different_texts_never_pack_alike() {
        let mut texts = Vec::new();
        for (len, filler) in (1..=23).flat_map(|len| [(len, "a"), (len, "\0")]) {
            texts.push(filler.repeat(len));
            texts.extend((0..len).map(|at| filler.repeat(at) + "b" + &filler.repeat(len - at - 1)));
        }
        for (one, other) in texts.iter().flat_map(|one| texts.iter().map(move |other| (one, other)))
        {
            assert_eq!(Short::new(one).unwrap() == Short::new(other).unwrap(), one == other);
        }
        assert_eq!([Short::new(""), Short::new(&"a".repeat(24))], [None, None]);
        assert_eq!(size_of::<Key>(), 24);
    }
}
