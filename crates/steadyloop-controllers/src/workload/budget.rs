//! The bounds of a rolling update.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use serde::Deserialize;

use crate::view::Word;

/// How a workload replaces its pods when its template changes.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct Strategy {
    #[serde(rename = "type")]
    type_: Word,
    pub(crate) rolling_update: RollingUpdate,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(crate) struct RollingUpdate {
    pub(crate) max_surge: Portion,
    pub(crate) max_unavailable: Portion,
    pub(crate) partition: i32,
}

/// A number of pods, or a percentage of those that are wanted. Zero if absent or malformed.
#[derive(Clone, Debug, Default, Deserialize)]
pub(crate) struct Portion(Option<IntOrString>);

impl Strategy {
    pub(crate) fn is_rolling(&self) -> bool {
        !matches!(&*self.type_, "Recreate" | "OnDelete")
    }
}

impl Portion {
    pub(crate) fn is_percentage(&self) -> bool {
        matches!(self.0, Some(IntOrString::String(_)))
    }

    pub(crate) fn rounded_up(&self, whole: i32) -> i32 {
        self.of(whole, 99)
    }

    pub(crate) fn rounded_down(&self, whole: i32) -> i32 {
        self.of(whole, 0)
    }

    fn of(&self, whole: i32, rounding: i64) -> i32 {
        let number = match &self.0 {
            None => 0,
            Some(IntOrString::Int(number)) => i64::from(*number),
            Some(IntOrString::String(text)) => {
                let percent: i32 = text.trim_end_matches('%').parse().unwrap_or(0);
                (i64::from(percent) * i64::from(whole) + rounding) / 100
            }
        };
        saturated(number)
    }
}

/// A sum or a product of counts, back in the range of a count.
pub(crate) fn saturated(number: i64) -> i32 {
    i32::try_from(number.max(0)).unwrap_or(i32::MAX)
}
