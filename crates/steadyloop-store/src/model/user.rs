//! Who makes a request.

use std::sync::LazyLock;

use crate::model::{Value, json};

const ACCOUNT_PREFIX: &str = "system:serviceaccount:";
const MASTERS: &str = "system:masters";
const AUTHENTICATED: &str = "system:authenticated";

/// Who makes a request, if it is among the request's extensions. Otherwise the administrator does.
#[derive(Clone, Debug, Default)]
#[doc(hidden)]
pub struct User {
    pub(crate) name: String,
    pub(crate) groups: Vec<String>,
    pub(crate) uid: Option<String>,
    /// Lists of strings by key, such as the pod that a token is bound to.
    pub(crate) extra: Value,
}

impl User {
    /// A service account, with the groups that every account is in.
    pub fn service_account(namespace: &str, name: &str) -> Self {
        Self::signed_in(&format!("{ACCOUNT_PREFIX}{namespace}:{name}"), Vec::new())
    }

    pub(crate) fn administrator() -> &'static Self {
        static ADMINISTRATOR: LazyLock<User> =
            LazyLock::new(|| User::signed_in("admin", vec![MASTERS.into()]));
        &ADMINISTRATOR
    }

    /// Adds the groups that authentication implies.
    pub(crate) fn signed_in(name: &str, groups: Vec<String>) -> Self {
        let mut user = Self { name: name.into(), groups, ..Self::default() };
        if let Some((namespace, _)) = user.account().filter(|_| user.groups.is_empty()) {
            let all = "system:serviceaccounts";
            user.groups = vec![all.into(), format!("{all}:{namespace}")];
        }
        let implied =
            if name == "system:anonymous" { "system:unauthenticated" } else { AUTHENTICATED };
        if !user.is_in(implied) {
            user.groups.push(implied.into());
        }
        user
    }

    /// The namespace and name, if this is a service account.
    pub(crate) fn account(&self) -> Option<(&str, &str)> {
        self.name.strip_prefix(ACCOUNT_PREFIX)?.split_once(':')
    }

    pub(crate) fn is_in(&self, group: &str) -> bool {
        self.groups.iter().any(|each| each == group)
    }

    /// Whether it may do anything, whatever the roles say.
    pub(crate) fn is_privileged(&self) -> bool {
        self.is_in(MASTERS)
    }

    /// As a `UserInfo` of the API.
    pub(crate) fn to_value(&self) -> Value {
        let mut info = json!({ "username": self.name, "groups": self.groups });
        info.set("uid", self.uid.as_deref());
        info.set("extra", self.extra.clone());
        info
    }
}
