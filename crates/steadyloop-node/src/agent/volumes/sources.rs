//! The files that a ConfigMap, Secret, downward API or projected volume should hold.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{
    ConfigMap, ConfigMapProjection, DownwardAPIProjection, DownwardAPIVolumeFile, KeyToPath, Pod,
    Secret, SecretProjection, Volume, VolumeProjection,
};
use steadyloop::BoxError;
use steadyloop_kube::Informer;

use super::files::File;
use crate::agent::downward;
use crate::agent::tenant::Tenant;

const USUAL_MODE: i32 = 0o644;

pub(super) struct Contents {
    pub(super) config_maps: Informer<ConfigMap>,
    pub(super) secrets: Informer<Secret>,
}

/// Which keys of a ConfigMap or a Secret go where.
struct Selection<'a> {
    what: String,
    items: &'a [KeyToPath],
    is_optional: bool,
}

impl Contents {
    pub(super) fn of(
        &self,
        tenant: &Tenant,
        pod: &Pod,
        volume: &Volume,
    ) -> Result<Vec<File>, BoxError> {
        let (projections, mode) = as_projections(volume).ok_or(
            "the process runtime has only emptyDir, configMap, secret, downwardAPI, projected and \
             claim volumes",
        )?;
        let (mode, key) = (mode.unwrap_or(USUAL_MODE), &tenant.id.key);
        let mut files = Vec::new();
        for VolumeProjection { config_map, secret, downward_api, .. } in &projections {
            if let Some(ConfigMapProjection { name, items, optional }) = config_map {
                let data = self.config_maps.get(&key.sibling(name))?.map(|it| config_data(&it));
                files.extend(Selection::new("ConfigMap", name, items, *optional).of(data, mode)?);
            }
            if let Some(SecretProjection { name, items, optional }) = secret {
                let data = self.secrets.get(&key.sibling(name))?.map(|it| secret_data(&it));
                files.extend(Selection::new("Secret", name, items, *optional).of(data, mode)?);
            }
            for item in downward_api.iter().flat_map(|it| it.items.iter().flatten()) {
                files.push(downward_file(tenant, pod, item, mode)?);
            }
        }
        Ok(files)
    }
}

/// Each of these kinds of volume is a projected one with a single source.
fn as_projections(volume: &Volume) -> Option<(Vec<VolumeProjection>, Option<i32>)> {
    let mut projection = VolumeProjection::default();
    let mode = if let Some(source) = volume.config_map.clone() {
        let (name, items, optional) = (source.name, source.items, source.optional);
        projection.config_map = Some(ConfigMapProjection { name, items, optional });
        source.default_mode
    } else if let Some(source) = volume.secret.clone() {
        let (name, items) = (source.secret_name.unwrap_or_default(), source.items);
        projection.secret = Some(SecretProjection { name, items, optional: source.optional });
        source.default_mode
    } else if let Some(source) = volume.downward_api.clone() {
        projection.downward_api = Some(DownwardAPIProjection { items: source.items });
        source.default_mode
    } else {
        let source = volume.projected.clone()?;
        return Some((source.sources.unwrap_or_default(), source.default_mode));
    };
    Some((vec![projection], mode))
}

pub(in crate::agent) fn config_data(map: &ConfigMap) -> BTreeMap<String, Vec<u8>> {
    let text =
        map.data.iter().flatten().map(|(key, text)| (key.clone(), text.clone().into_bytes()));
    let binary = map.binary_data.iter().flatten().map(|(key, it)| (key.clone(), it.0.clone()));
    text.chain(binary).collect()
}

pub(in crate::agent) fn secret_data(secret: &Secret) -> BTreeMap<String, Vec<u8>> {
    secret.data.iter().flatten().map(|(key, bytes)| (key.clone(), bytes.0.clone())).collect()
}

fn downward_file(
    tenant: &Tenant,
    pod: &Pod,
    item: &DownwardAPIVolumeFile,
    mode: i32,
) -> Result<File, String> {
    let text = match (&item.field_ref, &item.resource_field_ref) {
        (Some(field), _) => downward::field(pod, tenant.address, &field.field_path)?,
        (None, resource) => resource.iter().map(|it| downward::resource(pod, "", it)).collect(),
    };
    Ok(File {
        path: item.path.clone(),
        content: text.into_bytes(),
        mode: item.mode.unwrap_or(mode),
    })
}

impl<'a> Selection<'a> {
    fn new(
        kind: &str,
        name: &str,
        items: &'a Option<Vec<KeyToPath>>,
        optional: Option<bool>,
    ) -> Self {
        let items = items.as_deref().unwrap_or_default();
        Self { what: format!("{kind} {name}"), items, is_optional: optional == Some(true) }
    }

    fn of(&self, data: Option<BTreeMap<String, Vec<u8>>>, mode: i32) -> Result<Vec<File>, String> {
        let data = data.or(self.is_optional.then(BTreeMap::new));
        let data = data.ok_or_else(|| format!("there is no {}", self.what))?;
        if self.items.is_empty() {
            return Ok(data
                .into_iter()
                .map(|(path, content)| File { path, content, mode })
                .collect());
        }
        let items = self.items.iter().filter(|it| !self.is_optional || data.contains_key(&it.key));
        let file = |KeyToPath { key, path, mode: own_mode, .. }: &KeyToPath| {
            let content =
                data.get(key).ok_or_else(|| format!("{} has no key {key:?}", self.what))?;
            Ok(File {
                path: path.clone(),
                content: content.clone(),
                mode: own_mode.unwrap_or(mode),
            })
        };
        items.map(file).collect()
    }
}
