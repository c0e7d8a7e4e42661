//! Whom and what a total is for.

use std::borrow::{Borrow, Cow};
use std::str::FromStr;

use sha2::{Digest, Sha256};
use tokenweir_core::{MAX_NAME_BYTES, ModelName, Subjects, normalize_caller, normalize_user_path};

/// Stands in a path and as the caller for any client's address.
pub const ANONYMOUS: &str = "anonymous";
/// How a caller's key or a path's segment begins if it is an address.
const ADDRESS: &str = "ip:";
/// No name holds a control character, and this one sorts before all that a name may hold.
pub(super) const SEPARATOR: char = '\n';

/// One of the names that totals are kept by.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    /// The user path.
    UserPath,
    /// The id of a key.
    Key,
    /// The provider, in lower case.
    Provider,
    /// The model, in lower case.
    Model,
    /// The plan, in lower case.
    Plan,
    /// The category, in lower case.
    Category,
    /// The caller of a category.
    Caller,
}

impl Field {
    /// Every field, in the order in which rows are sorted.
    pub const ALL: [Self; 7] = [
        Self::UserPath,
        Self::Key,
        Self::Provider,
        Self::Model,
        Self::Plan,
        Self::Category,
        Self::Caller,
    ];

    /// Its name in reports, and that of its column in a database.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::UserPath => "user_path",
            Self::Key => "key",
            Self::Provider => "provider",
            Self::Model => "model",
            Self::Plan => "plan",
            Self::Category => "category",
            Self::Caller => "caller",
        }
    }

    /// A name as history keeps it, unless it could be no request's.
    pub(crate) fn normalize(self, name: &str) -> Option<Cow<'_, str>> {
        match self {
            Self::UserPath => normalize_user_path(name).ok().map(without_address),
            Self::Caller if name.trim_start().starts_with(ADDRESS) => Some(ANONYMOUS.into()),
            Self::Caller => normalize_caller(name).ok(),
            _ if name.len() > MAX_NAME_BYTES => None,
            _ if name.bytes().all(is_plain) => Some(name.into()),
            _ if name.contains(char::is_control) => None,
            Self::Key => Some(name.trim().into()),
            _ => Some(name.trim().to_lowercase().into()),
        }
    }
}

fn is_plain(byte: u8) -> bool {
    byte.is_ascii_graphic() && !byte.is_ascii_uppercase()
}

/// Drops what follows the address too, since an IPv6 network's name holds a slash.
fn without_address(path: Cow<'_, str>) -> Cow<'_, str> {
    // Few paths have a colon, and that is the quicker search.
    match path.contains(':').then(|| path.split_once("/ip:")).flatten() {
        Some((parent, _)) => format!("{parent}/{ANONYMOUS}").into(),
        None => path,
    }
}

impl FromStr for Field {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let name = text.trim().to_lowercase().replace('-', "_");
        Self::ALL.into_iter().find(|field| field.as_str() == name).ok_or_else(|| {
            format!("unknown field {text:.40?}; use {}", Self::ALL.map(Self::as_str).join(", "))
        })
    }
}

/// How much of a call's subjects is kept. An hour that has too many records keeps less and less.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Detail {
    Whole,
    /// The path's parent, with no key or caller.
    Parent,
    /// The path's first segment alone.
    FirstSegment,
    Nothing,
}

/// A name for each [`Field`], which is empty where there is none.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Names(Box<str>);

impl Names {
    /// From names in normal form, in the order of [`Field::ALL`].
    pub fn join(names: [&str; 7]) -> Self {
        Self(names.join("\n").into())
    }

    /// Reads what [`as_str`](Self::as_str) gave.
    pub fn from_text(text: &str) -> Self {
        Self(text.into())
    }

    /// All the names as one text.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// One name.
    pub fn get(&self, field: Field) -> &str {
        self.0.split(SEPARATOR).nth(field as usize).unwrap_or_default()
    }

    /// The names in the order of [`Field::ALL`].
    pub fn to_array(&self) -> [&str; 7] {
        let mut names = self.0.split(SEPARATOR);
        Field::ALL.map(|_| names.next().unwrap_or_default())
    }

    /// Stands for the names in an index, where they could be too long. This is a stored format.
    pub fn digest(&self) -> i64 {
        let digest = Sha256::digest(self.as_str());
        digest.iter().take(8).fold(0, |hash, byte| hash << 8 | i64::from(*byte))
    }

    pub(crate) fn as_subjects(&self) -> Subjects<'_> {
        let [user_path, key, provider, model, plan, category, caller] = self.to_array();
        Subjects { user_path, key, provider, model, plan, category, caller, billing_day: None }
    }

    /// Puts the text of a call's names in place of `text`.
    pub(crate) fn write(subjects: &Subjects<'_>, detail: Detail, text: &mut String) {
        let &Subjects { user_path, key, provider, model, category, caller, .. } = subjects;
        let plan = subjects.plan_name();
        let ModelName { provider, model } = ModelName::new(provider.trim(), model.trim());
        let path = Field::UserPath.normalize(user_path).unwrap_or("/".into());
        let (path, others) = match detail {
            Detail::Whole => (&*path, [key, provider, model, plan, category, caller]),
            Detail::Parent => (parent_of(&path), ["", provider, model, plan, category, ""]),
            Detail::FirstSegment => (cut(&path, 1), [""; 6]),
            Detail::Nothing => ("/", [""; 6]),
        };
        text.clear();
        text.push_str(path);
        for (field, name) in Field::ALL[1..].iter().zip(others) {
            text.push(SEPARATOR);
            if !name.is_empty() {
                text.push_str(&field.normalize(name).unwrap_or_default());
            }
        }
    }
}

impl Borrow<str> for Names {
    fn borrow(&self) -> &str {
        &self.0
    }
}

fn parent_of(path: &str) -> &str {
    &path[..path.rfind('/').unwrap_or(0).max(1)]
}

/// The first `depth` segments of a path, which is one or more.
pub(super) fn cut(path: &str, depth: usize) -> &str {
    let mut slashes = path.bytes().enumerate().filter(|(_, byte)| *byte == b'/');
    slashes.nth(depth).map_or(path, |(end, _)| &path[..end])
}
