//! Kubeconfig files, found and merged by kubectl's rules.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{self, Path, PathBuf};
use std::{env, fmt};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::{Value, json};

use super::credentials::{AuthConfig, DataOrFile};
use super::exec::ExecPlugin;
use super::{ClientConfig, misconfigured};
use crate::documents;
use crate::error::{Error, Result};

/// The clusters, users and contexts of one or more kubeconfig files.
///
/// The first file that defines a name, or the current context, wins. A relative path starts at the
/// file that holds it. A kubeconfig can name a program to run, so read only those that you trust.
#[derive(Default)]
pub struct Kubeconfig {
    files: Vec<(PathBuf, Contents)>,
    /// For a context that names no namespace.
    pod_namespace: Option<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a kubeconfig")]
struct Contents {
    kind: String,
    current_context: String,
    clusters: Vec<Named<Cluster>>,
    users: Vec<Named<User>>,
    contexts: Vec<Named<KubeContext>>,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an entry with a name")]
struct Named<T: Default> {
    name: String,
    #[serde(alias = "cluster", alias = "user", alias = "context", alias = "extension")]
    value: T,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "a context")]
struct KubeContext {
    cluster: String,
    user: String,
    namespace: String,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a cluster")]
struct Cluster {
    server: String,
    certificate_authority: String,
    certificate_authority_data: String,
    insecure_skip_tls_verify: bool,
    tls_server_name: String,
    proxy_url: String,
    extensions: Vec<Named<Value>>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "kebab-case", expecting = "a user")]
struct User {
    token: String,
    #[serde(rename = "tokenFile")]
    token_file: String,
    username: String,
    password: String,
    client_certificate: String,
    client_certificate_data: String,
    client_key: String,
    client_key_data: String,
    exec: Option<ExecPlugin>,
    auth_provider: Option<Value>,
    r#as: String,
    as_uid: String,
    as_groups: Vec<String>,
    as_user_extra: BTreeMap<String, Vec<String>>,
}

/// A cluster, a user or a context, with where it was found.
struct Entry<'a, T> {
    file: &'a Path,
    label: String,
    value: &'a T,
}

impl Kubeconfig {
    /// The files that `$KUBECONFIG` lists or, without that, `~/.kube/config`. Those that do not
    /// exist are passed over. In a pod, a context that names no namespace gets the pod's.
    pub fn find() -> Result<Self> {
        let paths: Vec<_> = match env::var_os("KUBECONFIG").filter(|list| !list.is_empty()) {
            Some(list) => env::split_paths(&list).collect(),
            None => env::home_dir().map(|home| home.join(".kube/config")).into_iter().collect(),
        };
        let found = Self::read(paths.iter().filter(|path| path.try_exists().unwrap_or(true)))?;
        Ok(Self { pod_namespace: ClientConfig::pod_namespace(), ..found })
    }

    /// These files, which must all exist.
    pub fn read(paths: impl IntoIterator<Item: AsRef<Path>>) -> Result<Self> {
        let files = paths.into_iter().map(|path| read_file(path.as_ref()));
        Ok(Self { files: files.collect::<Result<_>>()?, pod_namespace: None })
    }

    /// The settings of the current context.
    pub fn current(&self) -> Result<ClientConfig> {
        let mut names = self.files.iter().map(|(_, contents)| &contents.current_context);
        let name = names.find(|name| !name.is_empty());
        self.context(name.ok_or_else(|| self.config_error("no current-context is set"))?)
    }

    /// The settings of the context called `name`.
    pub fn context(&self, name: &str) -> Result<ClientConfig> {
        let context = self.entry("context", name, |contents| &contents.contexts)?.value;
        let cluster = self.entry("cluster", &context.cluster, |contents| &contents.clusters)?;
        let mut config = cluster.config()?;
        if let Some(namespace) = unless_empty(&context.namespace).or(self.pod_namespace.clone()) {
            config.namespace = namespace;
        }
        if !context.user.is_empty() {
            let user = self.entry("user", &context.user, |contents| &contents.users)?;
            config.auth = user.auth()?;
            config.impersonation = user.value.impersonation();
        }
        if let Some(plugin) =
            config.auth.plugin.as_mut().filter(|plugin| plugin.provide_cluster_info)
        {
            plugin.cluster = Some(cluster.value.for_plugin(config.roots.as_ref())?);
        }
        Ok(config)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.files
            .iter()
            .all(|(_, file)| file.clusters.is_empty() && file.current_context.is_empty())
    }

    fn entry<T: Default>(
        &self,
        what: &str,
        name: &str,
        section: fn(&Contents) -> &Vec<Named<T>>,
    ) -> Result<Entry<'_, T>> {
        let label = format!("{what} {name:?}");
        for (file, contents) in &self.files {
            let mut named = section(contents).iter().filter(|entry| entry.name == name);
            let Some(Named { value, .. }) = named.next() else { continue };
            let entry = Entry { file, label, value };
            return named
                .next()
                .map_or(Ok(()), |_| Err(entry.config_error("defined twice")))
                .and(Ok(entry));
        }
        Err(self.config_error(&format!("there is no {label}")))
    }

    fn config_error(&self, message: &str) -> Error {
        let files: Vec<_> = self.files.iter().map(|(path, _)| path.to_string_lossy()).collect();
        misconfigured(format!("kubeconfig {}: {message}", files.join(", ")))
    }
}

fn read_file(path: &Path) -> Result<(PathBuf, Contents)> {
    let config_error =
        |cause: &dyn fmt::Display| misconfigured(format!("kubeconfig {}: {cause}", path.display()));
    let bytes =
        File::open(path).and_then(documents::read_bounded).map_err(|error| config_error(&error))?;
    let mut documents = documents::parse(&bytes).map_err(|error| config_error(&error))?.into_iter();
    let (mut value, warnings) =
        documents.next().map_or((json!({}), Vec::new()), |first| (first.value, first.warnings));
    warnings.iter().for_each(|warning| log::warn!("{}", config_error(warning)));
    if let Some(second) = documents.next() {
        let advice = "a second document; list several files in $KUBECONFIG instead";
        return Err(config_error(&format_args!("line {}: {advice}", second.line)));
    }
    if !value.is_object() {
        return Err(config_error(&"expected a mapping with clusters, users and contexts"));
    }
    drop_nulls(&mut value);
    let contents: Contents = serde_path_to_error::deserialize(value).map_err(|error| {
        // The first half of serde's message quotes the value, which may be a secret.
        let message = error.inner().to_string();
        let cause = message.rfind("expected ").map_or(&*message, |start| &message[start..]);
        let advice = if cause == "expected a string" { "; put it in quotes" } else { "" };
        config_error(&format_args!("{}: {cause}{advice}", error.path()))
    })?;
    if !matches!(&*contents.kind, "" | "Config") {
        return Err(config_error(&format_args!("its kind is {:?}, not \"Config\"", contents.kind)));
    }
    // Files that it names are read again later, perhaps from another working directory.
    Ok((path::absolute(path).map_err(|error| config_error(&error))?, contents))
}

/// kubectl writes `null` for an empty list, and passes over an item that is only a dash.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| !field.is_null());
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => {
            items.retain(|item| !item.is_null());
            items.iter_mut().for_each(drop_nulls);
        }
        _ => {}
    }
}

fn unless_empty(text: &str) -> Option<String> {
    (!text.is_empty()).then(|| text.to_owned())
}

impl<T> Entry<'_, T> {
    fn config_error(&self, message: &str) -> Error {
        misconfigured(format!("kubeconfig {}: {}: {message}", self.file.display(), self.label))
    }

    fn resolve(&self, path: impl AsRef<Path>) -> PathBuf {
        self.file.parent().unwrap_or(self.file).join(path)
    }

    /// From the pair of fields `FIELD`, a path, and `FIELD-data`, which wins.
    fn data_or_file(&self, field: &str, path: &str, data: &str) -> Result<Option<DataOrFile>> {
        if data.is_empty() {
            return Ok(unless_empty(path).map(|path| DataOrFile::File(self.resolve(path))));
        }
        let decoded = BASE64_STANDARD.decode(data.split_whitespace().collect::<String>());
        let bytes =
            decoded.map_err(|_| self.config_error(&format!("{field}-data is not base64")))?;
        Ok(Some(DataOrFile::Data(bytes)))
    }
}

impl Entry<'_, Cluster> {
    fn config(&self) -> Result<ClientConfig> {
        let cluster = self.value;
        if cluster.server.is_empty() {
            return Err(self.config_error("server is missing"));
        }
        let mut config = ClientConfig::new(cluster.server.trim());
        let (path, data) = (&cluster.certificate_authority, &cluster.certificate_authority_data);
        config.roots = self.data_or_file("certificate-authority", path, data)?;
        config.is_insecure = cluster.insecure_skip_tls_verify;
        config.tls_server_name = unless_empty(&cluster.tls_server_name);
        config.proxy_url = unless_empty(&cluster.proxy_url);
        if config.is_insecure && config.roots.is_some() {
            return Err(
                self.config_error("insecure-skip-tls-verify contradicts certificate-authority")
            );
        }
        config.clone().into_transport().map_err(|error| self.config_error(error.message()))?;
        Ok(config)
    }
}

impl Entry<'_, User> {
    fn auth(&self) -> Result<AuthConfig> {
        let user = self.value;
        if user.auth_provider.is_some() {
            return Err(self.config_error("auth-provider is not supported; use an exec plugin"));
        }
        let token_file = unless_empty(&user.token_file).map(|path| self.resolve(path));
        // As with kubectl, `token` is used if `tokenFile` does not exist.
        let token_file = token_file.filter(|path| user.token.is_empty() || path.exists());
        let token = unless_empty(&user.token).map(|token| DataOrFile::Data(token.into()));
        let auth = AuthConfig {
            token: token_file.map(DataOrFile::File).or(token),
            basic: unless_empty(&user.username).map(|name| format!("{name}:{}", user.password)),
            certificate: self.certificate()?,
            plugin: user.exec.clone().map(|plugin| self.resolve_plugin(plugin)).transpose()?,
        };
        auth.read().map_err(|error| self.config_error(error.message()))?;
        Ok(auth)
    }

    fn certificate(&self) -> Result<Option<[DataOrFile; 2]>> {
        let User { client_certificate: path, client_certificate_data: data, .. } = self.value;
        let chain = self.data_or_file("client-certificate", path, data)?;
        let key =
            self.data_or_file("client-key", &self.value.client_key, &self.value.client_key_data)?;
        match (chain, key) {
            (Some(_), None) => Err(self.config_error("client-certificate needs a client-key")),
            (chain, key) => Ok(chain.zip(key).map(Into::into)),
        }
    }

    /// A bare command is looked for on `$PATH`.
    fn resolve_plugin(&self, mut plugin: ExecPlugin) -> Result<ExecPlugin> {
        plugin.check().map_err(|message| self.config_error(message))?;
        if plugin.command.components().count() > 1 {
            plugin.command = self.resolve(&plugin.command);
        }
        Ok(plugin)
    }
}

impl Cluster {
    fn for_plugin(&self, roots: Option<&DataOrFile>) -> Result<Value> {
        let roots = roots.map(DataOrFile::bytes).transpose()?;
        let is_for_plugin =
            |extension: &&Named<Value>| extension.name == "client.authentication.k8s.io/exec";
        let mut cluster = json!({
            "server": self.server,
            "certificate-authority-data": roots.map(|pem| BASE64_STANDARD.encode(pem)),
            "insecure-skip-tls-verify": self.insecure_skip_tls_verify,
            "tls-server-name": unless_empty(&self.tls_server_name),
            "proxy-url": unless_empty(&self.proxy_url),
            "config": self.extensions.iter().find(is_for_plugin).map(|extension| &extension.value),
        });
        drop_nulls(&mut cluster);
        Ok(cluster)
    }
}

impl User {
    fn impersonation(&self) -> Vec<(String, String)> {
        let header = |part: &str, value: &String| (format!("impersonate-{part}"), value.clone());
        let mut headers = vec![header("user", &self.r#as), header("uid", &self.as_uid)];
        headers.extend(self.as_groups.iter().map(|group| header("group", group)));
        for (name, values) in &self.as_user_extra {
            let part = format!("extra-{}", utf8_percent_encode(name, NON_ALPHANUMERIC));
            headers.extend(values.iter().map(|value| header(&part, value)));
        }
        headers.retain(|(_, value)| !value.is_empty());
        headers
    }
}

impl fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.files.iter().map(|(path, _)| path)).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn in_a_pod_a_context_without_a_namespace_gets_the_pods() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let text = "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]
contexts:
- {name: unset, context: {cluster: c}}
- {name: explicit, context: {cluster: c, namespace: default}}";
        std::fs::write(&file, text).unwrap();
        let outside = Kubeconfig::read([&file]).unwrap();
        assert_eq!(outside.context("unset").unwrap().namespace, "default");
        let in_pod = Kubeconfig { pod_namespace: Some("shop".to_owned()), ..outside };
        assert_eq!(in_pod.context("unset").unwrap().namespace, "shop");
        assert_eq!(in_pod.context("explicit").unwrap().namespace, "default");
    }
}
