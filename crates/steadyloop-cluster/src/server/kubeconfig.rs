//! The file that lets kubectl in.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::net::SocketAddr;
use std::path::{self, Path};

use base64::prelude::{BASE64_STANDARD, Engine};
use steadyloop_kube::documents::{self, Document};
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

/// The user's own kubeconfig, even with a slip in it, may hold the only key to another cluster.
fn check_replaceable(path: &Path) -> io::Result<()> {
    if !path.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let refuse = |why: String| Err(io::Error::other(format!("{why}; choose another file")));
    let documents = match documents::parse(&documents::read_bounded(File::open(path)?)?) {
        Ok(documents) => documents,
        Err(fault) => return refuse(format!("it holds something that cannot be read ({fault})")),
    };
    for Document { value, warnings, .. } in documents {
        for section in ["cluster", "user"] {
            let mut entries = value[format!("{section}s")].as_array().into_iter().flatten();

            if let Some(other) = entries.find(|it| it["name"] != NAME) {
                return refuse(format!("that would lose its {section} {}", other["name"]));
            }
        }
        if value["kind"] != "Config" || !warnings.is_empty() {
            return refuse("it holds something other than one kubeconfig".to_owned());
        }
    }
    Ok(())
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
    namespace: default
    user: {NAME}
users:
- name: {NAME}
  user:
    token: {token}
"
    )
}
