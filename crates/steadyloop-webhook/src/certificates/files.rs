//! A certificate that something else keeps in files.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use steadyloop::{Action, Config, Context, Controller, Sources, source};
use steadyloop_http::Identity;

use super::{Serving, controller_config};

const RELOAD_PERIOD: Duration = Duration::from_secs(10);
const MAX_FILE: u64 = 1 << 20;

/// Reloads the files. While they cannot be used, as between the writes of the two, the last good
/// certificate is served, and the key shows as failing.
pub(crate) struct Files {
    paths: [PathBuf; 2],
    serving: Arc<Serving>,
}

impl Files {
    pub(crate) fn open(paths: [PathBuf; 2], serving: &Arc<Serving>) -> io::Result<Self> {
        let files = Self { paths, serving: Arc::clone(serving) };
        files.load()?;
        serving.set_ready();
        Ok(files)
    }

    fn load(&self) -> io::Result<()> {
        let [chain, key] = &self.paths;
        let identity = Identity::from_pem(&read(chain)?, &read(key)?).map_err(|error| {
            io::Error::other(format!(
                "cannot use {} with {}: {error}",
                chain.display(),
                key.display()
            ))
        })?;
        self.serving.set_identity(identity);
        Ok(())
    }
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes: Vec<u8> = Vec::new();
    let outcome = File::open(path).and_then(|file| file.take(MAX_FILE + 1).read_to_end(&mut bytes));
    let error = match outcome {
        Ok(length) if length as u64 <= MAX_FILE => return Ok(bytes),
        Ok(_) => io::Error::other(format!("it has over {MAX_FILE} bytes")),
        Err(error) => error,
    };
    Err(io::Error::new(error.kind(), format!("cannot read {}: {error}", path.display())))
}

impl Controller for Files {
    type Key = ();
    type Error = io::Error;

    fn config(&self) -> Config {
        controller_config()
    }

    fn sources(&self) -> Sources<'_, ()> {
        Sources::new().with(source::every(RELOAD_PERIOD, ()))
    }

    fn reconcile(&self, _: &(), _: &Context) -> io::Result<Action> {
        self.load().map(|()| Action::Done)
    }
}
