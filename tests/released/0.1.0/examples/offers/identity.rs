//! The name under which the master knows this framework, kept where a standby can read it.
//!
//! The master forgets a framework that has been gone too long, so an identity expires unless it is
//! refreshed. The file's time says when it last was.

use std::fs;
use std::io::{self, ErrorKind, Write};
use std::path::PathBuf;
use std::time::Duration;

use steadyloop::{BoxError, Context};
use tempfile::NamedTempFile;

#[derive(Clone)]
pub(crate) struct Identity {
    pub(crate) file: PathBuf,
    pub(crate) lifetime: Duration,
}

/// Going on would leave the stored framework's tasks with nobody to look after them.
#[derive(Debug, thiserror::Error)]
#[error("the master calls this framework {given}, but {stored} is stored")]
pub(crate) struct Mismatch {
    stored: String,
    given: String,
}

impl Identity {
    pub(crate) fn load(&self, cx: &Context) -> io::Result<Option<String>> {
        match fs::metadata(&self.file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Ok(file) if file.modified()? + self.lifetime <= cx.wall() => Ok(None),
            _ => fs::read_to_string(&self.file).map(Some),
        }
    }

    /// Stores or refreshes `given`, or fails with a [`Mismatch`] and changes nothing.
    pub(crate) fn store(&self, cx: &Context, given: &str) -> Result<(), BoxError> {
        if let Some(stored) = self.load(cx)?.filter(|stored| stored != given) {
            return Err(Mismatch { stored, given: given.to_owned() }.into());
        }
        let mut draft = NamedTempFile::new_in(self.file.parent().unwrap_or(&self.file))?;
        draft.write_all(given.as_bytes())?;
        draft.as_file().set_modified(cx.wall())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&self.file).map(drop)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::testing::{SECOND, on_manual_clock};

    #[test]
    fn an_identity_lasts_while_it_is_refreshed_and_is_never_overwritten() {
        let ((cx, time), folder) = (on_manual_clock(), tempfile::tempdir().unwrap());
        let identity = Identity { file: folder.path().join("identity"), lifetime: 10 * SECOND };
        assert_eq!(identity.load(&cx).unwrap(), None);
        for _ in 0..3 {
            identity.store(&cx, "ours").unwrap();
            time.advance(9 * SECOND);
            assert!(identity.store(&cx, "another").unwrap_err().is::<Mismatch>());
            assert_eq!(identity.load(&cx).unwrap().as_deref(), Some("ours"));
        }
        time.advance(SECOND);
        assert_eq!(identity.load(&cx).unwrap(), None);
    }
}
