//! The file that lets kubectl in.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{self, Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use steadyloop_kube::documents;
use tempfile::NamedTempFile;

use super::credentials::Credentials;

const NAME: &str = "steadyloop";

/// The file appears whole, and only its owner can ever have read it.
pub(super) fn write(path: &Path, address: SocketAddr, credentials: &Credentials) -> io::Result<()> {
    let path = match fs::canonicalize(path) {
        Ok(existing) => check_replaceable(&existing).map(|()| existing)?,
        Err(error) if error.kind() == ErrorKind::NotFound => path::absolute(path)?,
        Err(error) => return Err(error),
    };
    let folder = path.parent().unwrap_or(&path);
    fs::create_dir_all(folder)?;
    let mut file = NamedTempFile::new_in(folder)?;
    file.write_all(text(address, credentials).as_bytes())?;
    file.persist(&path)?;
    Ok(())
}

/// The user's own kubeconfig may hold the only key to another cluster.
fn check_replaceable(path: &Path) -> io::Result<()> {
    if !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let documents = documents::parse(&documents::read_bounded(File::open(path)?)?);
    let mut clusters = (documents.iter().flatten())
        .filter_map(|document| document.value["clusters"].as_array())
        .flatten();
    match clusters.find(|cluster| cluster["name"] != NAME) {
        Some(other) => Err(io::Error::other(format!(
            "that would lose its cluster {}; choose another file",
            other["name"]
        ))),
        None => Ok(()),
    }
}

fn text(address: SocketAddr, credentials: &Credentials) -> String {
    let (authority, token) = (BASE64_STANDARD.encode(&credentials.authority), &credentials.token);
    format!(
        "\
apiVersion: v1
kind: Config
current-context: {NAME}
clusters:
- name: {NAME}
  cluster:
    server: https://{address}
    certificate-authority-data: {authority}
contexts:
- name: {NAME}
  context:
    cluster: {NAME}
    user: {NAME}
users:
- name: {NAME}
  user:
    token: {token}
"
    )
}
