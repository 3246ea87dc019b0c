//! The `ensure!` macro.

use std::fmt::Debug;

/// Returns an error from a check, unless the condition holds.
///
/// With no message, the error has the condition and, if that is one comparison, the values of its
/// sides. A right side with arguments, such as `Some(1)`, is shown as it is written. `assert!` works too, but prints its panic again for each run that shrinking makes.
///
/// ```
/// use steadyloop_sim::{Verdict, ensure};
///
/// fn at_most_one(charges: &[u32]) -> Verdict {
///     ensure!(charges.len() <= 1);
///     Ok(())
/// }
/// let error = at_most_one(&[5, 5]).unwrap_err();
/// assert_eq!(error.to_string(), "`charges.len() <= 1` is false: 2 <= 1");
/// ```
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {{
        let holds: bool = $condition;
        if !holds {
            return ::std::result::Result::Err(::std::format!($($message)+).into());
        }
    }};
    ($($condition:tt)+) => {
        $crate::__ensure!(
            [$($condition)+]
            [. . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . . .]
            [] [] [] $($condition)+
        )
    };
}

/// Looks for a condition's only comparison, a token at a time. The arguments are the whole
/// condition, a dot for each token that may still be read within the compiler's recursion limit, a
/// dot for each open `<` of a turbofish, the left side, the operator and which sides to show if found, the tokens read since,
/// and those not yet read.
#[doc(hidden)]
#[macro_export]
macro_rules! __ensure {
    (plain [$all:expr $(,)?]) => {
        $crate::ensure!($all, "`{}` is false", ::std::stringify!($all))
    };
    (check [$all:expr] ($holds:expr) $left:ident $operator:tt $right:expr) => {{
        #[allow(unused_imports)]
        use $crate::__operands::{Opaque as _, Printable as _};
        $crate::ensure!(
            $holds,
            "`{}` is false{}",
            ::std::stringify!($all),
            (&($left, $right)).shown_around(::std::stringify!($operator))
        )
    }};
    (split $operator:tt $all:tt $fuel:tt [] [] [$($left:tt)+] $($rest:tt)*) => {
        $crate::__ensure!($all $fuel [] [[$($left)+] $operator both] [] $($rest)*)
    };
    (split $operator:tt $all:tt $($anything:tt)*) => {
        $crate::__ensure!(plain $all)
    };
    ([$all:expr $(,)?] $fuel:tt [] [[$($left:tt)+] $operator:tt both] [$($right:tt)+] $(,)?) => {
        match (&($($left)+), &($($right)+)) {
            (left, right) => {
                $crate::__ensure!(check [$all] (*left $operator *right) left $operator right)
            }
        }
    };
    ([$all:expr $(,)?] $fuel:tt [] [[$($left:tt)+] $operator:tt left] [$($right:tt)+] $(,)?) => {
        match &($($left)+) {
            left => $crate::__ensure!(
                check [$all] (*left $operator $($right)+) left $operator
                ::std::format_args!("{}", ::std::stringify!($($right)+))
            ),
        }
    };
    // An argument may be coerced to fit the left side, so such a right side must stay in its place.
    ($all:tt $fuel:tt $depth:tt [$left:tt $operator:tt both] $read:tt ($($inner:tt)+) $($rest:tt)*) => {
        $crate::__ensure!($all $fuel $depth [$left $operator left] $read ($($inner)+) $($rest)*)
    };
    ($all:tt $fuel:tt $depth:tt [$left:tt $operator:tt both] $read:tt [$($inner:tt)+] $($rest:tt)*) => {
        $crate::__ensure!($all $fuel $depth [$left $operator left] $read [$($inner)+] $($rest)*)
    };
    ($all:tt [. $($fuel:tt)*] [$($depth:tt)*] $found:tt [$($read:tt)*] :: < $($rest:tt)*) => {
        $crate::__ensure!($all [$($fuel)*] [. $($depth)*] $found [$($read)* :: <] $($rest)*)
    };
    ($all:tt [. $($fuel:tt)*] [$($depth:tt)+] $found:tt [$($read:tt)*] < $($rest:tt)*) => {
        $crate::__ensure!($all [$($fuel)*] [. $($depth)+] $found [$($read)* <] $($rest)*)
    };
    ($all:tt [. $($fuel:tt)*] [. $($depth:tt)*] $found:tt [$($read:tt)*] > $($rest:tt)*) => {
        $crate::__ensure!($all [$($fuel)*] [$($depth)*] $found [$($read)* >] $($rest)*)
    };
    ($all:tt [. $($fuel:tt)*] [. . $($depth:tt)*] $found:tt [$($read:tt)*] >> $($rest:tt)*) => {
        $crate::__ensure!($all [$($fuel)*] [$($depth)*] $found [$($read)* >>] $($rest)*)
    };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt == $($rest:tt)*) => {
        $crate::__ensure!(split == $all $fuel $depth $found $read $($rest)*)
    };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt != $($rest:tt)*) => {
        $crate::__ensure!(split != $all $fuel $depth $found $read $($rest)*)
    };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt <= $($rest:tt)*) => {
        $crate::__ensure!(split <= $all $fuel $depth $found $read $($rest)*)
    };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt >= $($rest:tt)*) => {
        $crate::__ensure!(split >= $all $fuel $depth $found $read $($rest)*)
    };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt < $($rest:tt)*) => {
        $crate::__ensure!(split < $all $fuel $depth $found $read $($rest)*)
    };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt > $($rest:tt)*) => {
        $crate::__ensure!(split > $all $fuel $depth $found $read $($rest)*)
    };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt && $($rest:tt)*) => { $crate::__ensure!(plain $all) };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt || $($rest:tt)*) => { $crate::__ensure!(plain $all) };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt << $($rest:tt)*) => { $crate::__ensure!(plain $all) };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt >> $($rest:tt)*) => { $crate::__ensure!(plain $all) };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt if $($rest:tt)*) => { $crate::__ensure!(plain $all) };
    ($all:tt $fuel:tt $depth:tt $found:tt $read:tt match $($rest:tt)*) => { $crate::__ensure!(plain $all) };
    ($all:tt [. $($fuel:tt)*] $depth:tt $found:tt [$($read:tt)*] $token:tt $($rest:tt)*) => {
        $crate::__ensure!($all [$($fuel)*] $depth $found [$($read)* $token] $($rest)*)
    };
    ($all:tt $($anything:tt)*) => {
        $crate::__ensure!(plain $all)
    };
}

/// Two operands that can be printed. Method lookup prefers this to [`Opaque`].
pub trait Printable {
    /// Such as `: 2 <= 1`.
    fn shown_around(self, operator: &str) -> String;
}

/// Any two operands.
pub trait Opaque: Sized {
    /// Nothing.
    fn shown_around(self, _operator: &str) -> String {
        String::new()
    }
}

impl<L: Debug, R: Debug> Printable for &(L, R) {
    fn shown_around(self, operator: &str) -> String {
        format!(": {:?} {operator} {:?}", self.0, self.1)
    }
}

impl<L, R> Opaque for &&(L, R) {}
