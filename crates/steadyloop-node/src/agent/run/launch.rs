//! A container's environment and folder, which its probes and hooks share.

use std::collections::BTreeMap;
use std::env;
use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};
use std::process::Command;

use k8s_openapi::api::core::v1::{
    ConfigMap, Container, ContainerPort, Endpoints, EnvFromSource, EnvVarSource, Secret, Service,
};
use steadyloop_kube::{Object, ObjectKey, Typed};
use steadyloop_process::Program;

use super::Turn;
use crate::agent::downward;
use crate::agent::folders::{create_private, inside};
use crate::agent::roster::Origin;
use crate::agent::volumes::{config_data, link_mounts, secret_data};

/// Linux's limit on one argument or variable. References that double a value each time stop here.
const MAX_VALUE_BYTES: usize = 128 * 1024;

/// More than Linux allows for all the arguments or all the variables of a program.
const MAX_TOTAL_BYTES: usize = 8 << 20;

type Variables = BTreeMap<String, String>;
type Data = BTreeMap<String, Vec<u8>>;

pub(super) struct Launch {
    pub(super) address: Ipv4Addr,
    pub(super) ports: Vec<ContainerPort>,
    name: String,
    variables: Variables,
    working_folder: PathBuf,
}

impl Launch {
    /// The error is for the container's status, and so never holds a value.
    pub(super) fn prepare(turn: &Turn<'_>, container: &Container) -> Result<Self, String> {
        let node = &turn.runtime.roster.folder;
        let root = node.in_pod(&turn.tenant.id.uid, "containers", &container.name);
        let root = root.and_then(|root| create_private(&root).map(|()| root));
        let root = root.map_err(|error| format!("cannot make its folder: {error}"))?;
        let variables = variables(turn, container, &root)?;
        link_mounts(node, turn.pod, container, &root, |text| expand(text, &variables))?;
        Ok(Self {
            address: turn.tenant.address,
            ports: container.ports.clone().unwrap_or_default(),
            name: container.name.clone(),
            variables,
            working_folder: working_folder(root, container.working_dir.as_deref()),
        })
    }

    pub(super) fn main_program(&self, container: &Container) -> Program {
        self.program(container.command.iter().chain(&container.args).flatten())
    }

    pub(super) fn program<'a>(&self, words: impl IntoIterator<Item = &'a String>) -> Program {
        // What is cut off here is too long to be run anyway.
        let mut words = words.into_iter().scan(0, |total: &mut usize, word| {
            let word = (*total <= MAX_TOTAL_BYTES).then(|| expand(word, &self.variables))?;
            *total += word.len();
            Some(word)
        });
        let mut command = Command::new(words.next().unwrap_or_default());
        command.args(words).env_clear().envs(&self.variables).current_dir(&self.working_folder);
        Program::new(&self.name, command)
    }
}

/// `workingDir` is looked for among the container's mounts first, and then on the machine.
fn working_folder(root: PathBuf, asked: Option<&str>) -> PathBuf {
    let Some(asked) = asked.filter(|asked| !asked.is_empty()) else { return root };
    let mounted = inside(&root, asked.trim_start_matches('/')).ok().filter(|it| it.is_dir());
    mounted.unwrap_or_else(|| asked.into())
}

/// Of the agent's own environment, which may hold credentials, only `PATH` is passed on.
fn variables(turn: &Turn<'_>, container: &Container, root: &Path) -> Result<Variables, String> {
    let path = env::var("PATH").unwrap_or_else(|_| "/usr/local/bin:/usr/bin:/bin".to_owned());
    let mut variables = service_links(turn)?;
    variables.extend([
        ("PATH".to_owned(), path),
        ("HOSTNAME".to_owned(), turn.tenant.id.key.name().to_owned()),
        ("HOME".to_owned(), root.display().to_string()),
        ("STEADYLOOP_ROOT".to_owned(), root.display().to_string()),
    ]);
    for source in container.env_from.iter().flatten() {
        let prefix = source.prefix.as_deref().unwrap_or_default();
        for (name, value) in all_of(turn, source)? {
            variables.insert(format!("{prefix}{name}"), String::from_utf8_lossy(&value).into());
        }
    }
    let mut total: usize = 0;
    for variable in container.env.iter().flatten() {
        let value = match &variable.value_from {
            Some(source) => one_of(turn, container, source)?,
            None => Some(expand(variable.value.as_deref().unwrap_or_default(), &variables)),
        };
        total += value.as_ref().map_or(0, String::len);
        if total > MAX_TOTAL_BYTES {
            return Err(format!("its variables come to more than {} MiB", MAX_TOTAL_BYTES >> 20));
        }
        variables.extend(value.map(|value| (variable.name.clone(), value)));
    }
    Ok(variables)
}

/// `NAME_SERVICE_HOST` and `NAME_SERVICE_PORT`, which stand in for the cluster DNS that there is not.
fn service_links(turn: &Turn<'_>) -> Result<Variables, String> {
    let is_wanted = turn.pod.spec.as_ref().is_none_or(|it| it.enable_service_links != Some(false));
    if !is_wanted || turn.tenant.origin != Origin::Api {
        return Ok(Variables::new());
    }
    let api = turn.runtime.client.api::<Service>().within(turn.tenant.id.key.namespace());
    let services = api.list(turn.cx).map_err(|error| error.to_string())?;
    let endpoints = turn.runtime.client.api::<Endpoints>();
    Ok(links_to(services, |key| matches!(endpoints.get(turn.cx, key), Ok(None))))
}

/// Leaves out the embedded API server's Service, which leads nowhere: clients would take its
/// variables to mean that they run in a cluster.
fn links_to(services: Vec<Service>, lacks_endpoints: impl Fn(&ObjectKey) -> bool) -> Variables {
    let api_server = ObjectKey::new("default", "kubernetes");
    let is_linked =
        |service: &Service| service.key() != api_server || !lacks_endpoints(&api_server);
    let links = |service: Service| {
        let (name, spec) = (service.metadata.name?.to_uppercase().replace('-', "_"), service.spec?);
        let host = spec.cluster_ip.filter(|host| host != "None")?;
        let port = spec.ports?.first()?.port.to_string();
        Some([(format!("{name}_SERVICE_HOST"), host), (format!("{name}_SERVICE_PORT"), port)])
    };
    services.into_iter().filter(is_linked).filter_map(links).flatten().collect()
}

fn all_of(turn: &Turn<'_>, source: &EnvFromSource) -> Result<Data, String> {
    match (&source.config_map_ref, &source.secret_ref) {
        (Some(map), _) => fetch::<ConfigMap>(turn, &map.name, map.optional, config_data),
        (None, Some(secret)) => fetch::<Secret>(turn, &secret.name, secret.optional, secret_data),
        (None, None) => Ok(Data::new()),
    }
}

fn one_of(
    turn: &Turn<'_>,
    own: &Container,
    source: &EnvVarSource,
) -> Result<Option<String>, String> {
    let (data, name, key, optional) = if let Some(it) = &source.config_map_key_ref {
        (fetch(turn, &it.name, it.optional, config_data)?, &it.name, &it.key, it.optional)
    } else if let Some(it) = &source.secret_key_ref {
        (fetch(turn, &it.name, it.optional, secret_data)?, &it.name, &it.key, it.optional)
    } else if let Some(field) = &source.field_ref {
        return downward::field(turn.pod, turn.tenant.address, &field.field_path).map(Some);
    } else {
        let resource = source.resource_field_ref.as_ref();
        return Ok(resource.map(|resource| downward::resource(turn.pod, &own.name, resource)));
    };
    match data.get(key) {
        None if optional != Some(true) => Err(format!("{name} has no key {key:?}")),
        value => Ok(value.map(|bytes| String::from_utf8_lossy(bytes).into())),
    }
}

fn fetch<K: Typed>(
    turn: &Turn<'_>,
    name: &str,
    optional: Option<bool>,
    data_of: fn(&K) -> Data,
) -> Result<Data, String> {
    let found = turn.runtime.client.api::<K>().get(turn.cx, &turn.tenant.id.key.sibling(name));
    match found.map_err(|error| error.to_string())? {
        None if optional != Some(true) => {
            Err(format!("there is no {} {name}", K::served_as().name()))
        }
        found => Ok(found.as_ref().map(data_of).unwrap_or_default()),
    }
}

/// Replaces each `$(NAME)` that is known, and each `$$` with `$`.
fn expand(text: &str, variables: &Variables) -> String {
    let (mut expanded, mut rest) = (String::new(), text);
    // Found once, or each of many `$(` with no end would search the whole text for one.
    let tail: usize = text.rfind(')').map_or(text.len(), |last| text.len() - last - 1);
    while let Some((before, after)) =
        rest.split_once('$').filter(|_| expanded.len() <= MAX_VALUE_BYTES)
    {
        expanded += before;
        let opened = after.strip_prefix('(').filter(|inner| inner.len() > tail);
        let reference = opened.and_then(|inner| inner.split_once(')'));
        let (value, unread) = match reference {
            Some((name, unread)) => {
                let as_written = &rest[before.len()..rest.len() - unread.len()];
                (variables.get(name).map_or(as_written, String::as_str), unread)
            }
            None => ("$", after.strip_prefix('$').unwrap_or(after)),
        };
        expanded += value;
        rest = unread;
    }
    expanded + rest
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_api_servers_service_is_linked_only_if_it_leads_somewhere() {
        let service = |name: &str| {
            let spec = serde_json::json!({ "clusterIP": "127.0.0.9", "ports": [{ "port": 443 }] });
            let metadata = serde_json::json!({ "namespace": "default", "name": name });
            serde_json::from_value(serde_json::json!({ "metadata": metadata, "spec": spec }))
                .unwrap()
        };
        for lacks_endpoints in [true, false] {
            let links = links_to(vec![service("kubernetes"), service("web")], |_| lacks_endpoints);
            assert_eq!(links.contains_key("KUBERNETES_SERVICE_HOST"), !lacks_endpoints);
            assert_eq!(links["WEB_SERVICE_PORT"], "443");
        }
    }

    #[test]
    fn references_expand_once_and_unknown_ones_stay() {
        let variables = Variables::from([("A".into(), "$(B)".into()), ("B".into(), "b".into())]);
        for (text, expanded) in [
            ("x$(B)y$(B)", "xbyb"),
            ("$(A)", "$(B)"),
            ("$$(B) $$$(B)", "$(B) $b"),
            ("$(date) $B $(B $", "$(date) $B $(B $"),
        ] {
            assert_eq!(expand(text, &variables), expanded);
        }
    }

    #[test]
    fn any_text_is_kept_if_its_dollars_are_doubled() {
        let variables = Variables::from([("A".into(), "a".into())]);
        let random = steadyloop::Random::seeded(1);
        for _ in 0..2000 {
            let text: String =
                (0..8).map(|_| ["$", "(", ")", "A", "$(A)", "é"][random.below(6)]).collect();
            assert_eq!(expand(&(text.replace('$', "$$") + "$(A)"), &variables), text + "a");
        }
    }
}
