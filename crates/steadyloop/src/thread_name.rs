//! The names of the threads that the crate starts.

/// A thread's name may come from a user's text, but must not hold a NUL.
pub(crate) fn thread_name(owner: &str, role: &str) -> String {
    let separator = if role.is_empty() { "" } else { "-" };
    format!("{owner}{separator}{role}").replace('\0', "")
}
