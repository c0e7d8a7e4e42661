//! The shares in which waiting requests are served.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize};

use super::{Pattern, Rule, RuleSpec, Scope, scalar};
use crate::{InputError, normalize_user_path};

/// How many segments of a path the fair order goes by. What lies deeper waits as one.
pub(crate) const FAIR_DEPTH: usize = 8;
const MAX_WEIGHTS: usize = 1_000;
const EXPECTED: &str = "a whole number from 1 to 1000000";

/// A share of a rule's room beside that of each sibling, while requests wait for it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
pub struct Weight(#[cfg_attr(feature = "schema", schemars(range(min = 1, max = 1_000_000)))] u32);

impl Weight {
    /// A weight from 1 to a million.
    pub fn new(weight: u32) -> Option<Self> {
        (1..=1_000_000).contains(&weight).then_some(Self(weight))
    }

    /// The weight as a number.
    pub fn get(self) -> u32 {
        self.0
    }
}

impl fmt::Display for Weight {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl FromStr for Weight {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let number = text.trim().replace('_', "").parse().ok();
        number.and_then(Self::new).ok_or_else(|| format!("a weight is {EXPECTED}"))
    }
}

impl<'de> Deserialize<'de> for Weight {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        scalar::parse(input, EXPECTED)
    }
}

impl Rule {
    pub(crate) fn weight_of_path(&self, path: &str) -> Option<u32> {
        self.spec.weights.get(path).map(|weight| weight.0)
    }

    pub(crate) fn weight_of_plan(&self, plan: &str) -> Option<u32> {
        let plan = self.own_managers_plan(plan).unwrap_or(plan);
        let mut plans = self.spec.plans.iter();
        let (_, caps) = plans.find(|(name, _)| name.eq_ignore_ascii_case(plan))?;
        caps.weight.map(Weight::get)
    }
}

/// Reads a rule's weights. A wrong path is refused where it stands, so that the error has its line.
pub(super) fn deserialize<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, Weight>, D::Error> {
    #[derive(PartialEq, Eq, PartialOrd, Ord, Deserialize)]
    #[serde(try_from = "String")]
    struct Path(String);

    impl TryFrom<String> for Path {
        type Error = String;

        fn try_from(written: String) -> Result<Self, String> {
            match check_path(&written, None) {
                Ok(_) => Ok(Self(written)),
                Err(problem) => Err(format!("the path of a weight {problem}")),
            }
        }
    }

    let weights = Option::<BTreeMap<Path, Weight>>::deserialize(input)?.unwrap_or_default();
    Ok(weights.into_iter().map(|(Path(path), weight)| (path, weight)).collect())
}

/// Normalises the paths of a rule's weights, and refuses those that could have no effect.
pub(super) fn resolve(spec: &mut RuleSpec, scope: Scope, subject: &str) -> Result<(), InputError> {
    let refuse = |problem: String| Err(InputError::new("weights", problem));
    if spec.deny && !spec.weights.is_empty() {
        return refuse("nothing waits for a deny rule, so it has no weights".into());
    }
    if spec.weights.len() > MAX_WEIGHTS {
        return refuse(format!("a rule has at most {MAX_WEIGHTS} weights"));
    }
    let is_by_path = scope == Scope::UserPath;
    let counted = is_by_path.then(|| Pattern::new(subject).per_child(spec.per_child));
    let mut weights = BTreeMap::new();
    for (written, weight) in &spec.weights {
        let path = match check_path(written, counted) {
            Ok(path) => path,
            Err(problem) => return refuse(format!("{written:.80?} {problem}")),
        };
        if weights.insert(path, *weight).is_some() {
            return refuse(format!("{written:.80?} is there twice"));
        }
    }
    spec.weights = weights;
    Ok(())
}

/// `counted` is the pattern of the paths that have a counter each, if the rule is for a path.
fn check_path(written: &str, counted: Option<Pattern<'_>>) -> Result<String, String> {
    let path = normalize_user_path(written).map_err(|error| error.problem)?;
    let segments = Vec::from_iter(Pattern::new(&path).segments());
    let counted = Vec::from_iter(counted.into_iter().flat_map(Pattern::segments));
    let is_within = counted.iter().zip(&segments).all(|(own, it)| *own == "*" || own == it);
    if segments.is_empty() {
        Err("is the root, which has no siblings to share with".into())
    } else if path.contains('*') {
        Err("holds *, but a weight is for one path".into())
    } else if segments.len() > FAIR_DEPTH {
        Err(format!("has over {FAIR_DEPTH} segments, and the order goes no deeper"))
    } else if !is_within {
        Err("is not below the rule's path; give the whole path".into())
    } else if segments.len() <= counted.len() {
        Err("shares no counter of this rule with a sibling; weigh it in a rule that they share"
            .into())
    } else {
        Ok(path.into_owned())
    }
}
