//! Asking a server which kinds it serves, and installing CustomResourceDefinitions.

mod aggregated;
mod definitions;
mod storage_schema;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResourceList};
use steadyloop::Context;

use crate::call::{Call, Target, Verb, group_version_path};
use crate::client::Client;
use crate::error::{Error, ErrorKind, Result};
use crate::kind::Kind;
use crate::wire;

/// The kinds of one group version, each with its verbs.
type Served = Vec<(Kind, Vec<String>)>;

/// What a server serves, from [`Client::discover`].
#[derive(Debug, Default)]
pub struct Discovery {
    served: Served,
    failures: Vec<(String, Error)>,
}

impl Discovery {
    /// Every kind once, in the most preferred version that has it.
    pub fn kinds(&self) -> impl Iterator<Item = &Kind> {
        self.supporting(&[])
    }

    /// The kinds that support all of `verbs`, such as `list`, `watch` and `delete`.
    pub fn supporting(&self, verbs: &[&str]) -> impl Iterator<Item = &Kind> {
        let has_all =
            |has: &[String]| verbs.iter().all(|verb| has.iter().any(|served| served == verb));
        self.served.iter().filter(move |(_, has)| has_all(has)).map(|(kind, _)| kind)
    }

    /// The API versions that did not answer, so that their kinds are missing here. One broken
    /// extension server does not hide the rest.
    pub fn failures(&self) -> impl Iterator<Item = (&str, &Error)> {
        self.failures.iter().map(|(api_version, error)| (api_version.as_str(), error))
    }

    /// A group's versions must be added in a row, the most preferred first.
    fn add(&mut self, api_version: String, served: Result<Served>) {
        match served {
            Ok(mut served) => {
                served.retain(|(new, _)| {
                    let known = self.served.iter().rev().map(|(kind, _)| kind);
                    let mut in_group = known.take_while(|kind| kind.group() == new.group());
                    in_group.all(|kind| kind.name() != new.name())
                });
                self.served.extend(served);
            }
            Err(error) => self.failures.push((api_version, error)),
        }
    }
}

impl Client {
    /// Asks which kinds are served. Nothing is cached. It takes two requests, and one more for each
    /// group version if the server lacks aggregated discovery.
    #[doc(alias = "ServerPreferredResources")]
    pub fn discover(&self, cx: &Context) -> Result<Discovery> {
        let call = Call::new(Verb::Get, Target::Path("/apis")).accept(aggregated::ACCEPT);
        let body = self.connection.read(cx, &call)?;
        let groups = wire::text(&body)?;
        let mut discovery = Discovery { served: self.served_in(cx, "v1")?, failures: Vec::new() };
        if let Some(versions) = aggregated::group_versions(groups)? {
            for (api_version, served) in versions {
                discovery.add(api_version, served);
            }
            return Ok(discovery);
        }
        for group in wire::decode::<APIGroupList>(groups)?.groups {
            let mut versions = group.versions;
            versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
            for version in versions {
                match self.served_in(cx, &version.group_version) {
                    Err(error) if error.kind() == ErrorKind::Stopped => return Err(error),
                    served => discovery.add(version.group_version, served),
                }
            }
        }
        Ok(discovery)
    }

    /// Asks for the kind that a manifest or an owner reference names, such as `apps/v1` and
    /// `Deployment`. One that is not served is [`ErrorKind::NotFound`].
    #[doc(alias = "RESTMapping")]
    pub fn discover_kind(&self, cx: &Context, api_version: &str, kind: &str) -> Result<Kind> {
        let served = self.served_in(cx, api_version)?.into_iter().map(|(served, _)| served);
        let missing = || format!("the server has no kind {kind} in {api_version}");
        ({ served }.find(|served| served.name() == kind))
            .ok_or_else(|| Error::new(ErrorKind::NotFound, missing()))
    }

    fn served_in(&self, cx: &Context, api_version: &str) -> Result<Served> {
        let path = group_version_path(api_version)?;
        let body = self.connection.read(cx, &Call::new(Verb::Get, Target::Path(&path)))?;
        let list: APIResourceList = wire::decode(wire::text(&body)?)?;
        let resources = list.resources.into_iter().filter(|resource| !resource.name.contains('/'));
        let served = resources.map(|resource| {
            let kind =
                Kind::named(api_version, &resource.kind, &resource.name, resource.namespaced);
            (kind, resource.verbs)
        });
        Ok(served.collect())
    }
}
