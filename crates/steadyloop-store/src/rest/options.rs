//! The options of a request, from its query or its body.

use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;

use super::parse::{APPLY, Parser};
use crate::model::{
    Cause, DeleteOptions, Filter, ListOptions, ManagerSource, RequestInfo, Result, StatusError,
    Value,
};

const LONGEST_MANAGER: usize = 128;

impl Parser<'_> {
    pub(super) fn field_manager(&self) -> Result<(&str, ManagerSource)> {
        let program = self.header("user-agent").split('/').next().unwrap_or_default();
        Ok(match (self.text("fieldManager"), program) {
            ("", "") => ("unknown", ManagerSource::None),
            ("", _) => (&program[..program.len().min(LONGEST_MANAGER)], ManagerSource::UserAgent),
            (name, _) if name.len() > LONGEST_MANAGER => {
                let why = format!("Too long: may not be more than {LONGEST_MANAGER} bytes");
                return Err(self.invalid("fieldManager", "FieldValueTooLong", why));
            }
            (name, _) => (name, ManagerSource::Parameter),
        })
    }

    /// Refuses the options of a read or a patch that contradict each other.
    pub(super) fn check_combinations(&self) -> Result<()> {
        let has = |name: &str| !self.text(name).is_empty();
        let (matching, version) = (self.text("resourceVersionMatch"), self.text("resourceVersion"));
        let (method, is_watch) = (self.request.method(), self.flag("watch") == Some(true));
        let (option, why) = match () {
            _ if method == "PATCH" && has("force") && self.content_type() != APPLY => {
                ("force", "may not be specified for non-apply patch")
            }
            _ if method != "GET" => return Ok(()),
            _ if !is_watch && has("sendInitialEvents") => {
                ("sendInitialEvents", "sendInitialEvents is forbidden for list")
            }
            _ if has("sendInitialEvents") && matching != "NotOlderThan" => (
                "resourceVersionMatch",
                "sendInitialEvents requires setting resourceVersionMatch to NotOlderThan",
            ),
            _ if matching.is_empty() || has("sendInitialEvents") => return Ok(()),
            _ if is_watch => (
                "resourceVersionMatch",
                "resourceVersionMatch is forbidden for watch unless sendInitialEvents is provided",
            ),
            _ if version.is_empty() => (
                "resourceVersionMatch",
                "resourceVersionMatch is forbidden unless resourceVersion is provided",
            ),
            _ if has("continue") => (
                "resourceVersionMatch",
                "resourceVersionMatch is forbidden when continue is provided",
            ),
            _ if matching == "Exact" && version == "0" => (
                "resourceVersionMatch",
                "resourceVersionMatch \"exact\" is forbidden for resourceVersion \"0\"",
            ),
            _ => return Ok(()),
        };
        Err(self.invalid(option, "FieldValueForbidden", format!("Forbidden: {why}")))
    }

    pub(super) fn list_options(&self, filter: Filter, version: u64) -> Result<ListOptions> {
        let limit = self.number::<isize>("limit")?.filter(|it| *it > 0).map(isize::unsigned_abs);
        let exact = match self.choice("resourceVersionMatch", &["Exact", "NotOlderThan"])? {
            "" => limit.is_some(),
            matching => matching == "Exact",
        };
        let limit: usize = limit.unwrap_or(usize::MAX);
        let token: &str = self.text("continue");
        if token.is_empty() {
            return Ok(ListOptions {
                filter,
                limit,
                version,
                exact: exact && version > 0,
                after: String::new(),
                remaining: None,
            });
        }
        if version > 0 {
            return Err(StatusError::bad_request("resourceVersion may not be given with continue"));
        }
        let start = read_continue_token(token);
        let (version, remaining, after) = start.ok_or_else(|| {
            StatusError::bad_request("invalid continue token: continue key is not valid")
        })?;
        Ok(ListOptions { filter, limit, version, exact: true, after, remaining })
    }

    /// From the body or the query. Either may ask for a dry run.
    pub(super) fn delete_options(
        &self,
        body: &Value,
        info: &mut RequestInfo,
    ) -> Result<DeleteOptions> {
        if !body["orphanDependents"].is_null() && !body["propagationPolicy"].is_null() {
            let why = "Invalid value: orphanDependents and deletionPropagation cannot be both set";
            return Err(self.invalid("propagationPolicy", "FieldValueInvalid", why.into()));
        }
        let policy = match body["orphanDependents"] {
            Value::Bool(true) => "Orphan",
            Value::Bool(false) => "Background",
            _ => body["propagationPolicy"].as_str().unwrap_or(self.text("propagationPolicy")),
        };
        let policy =
            self.one_of("propagationPolicy", policy, &["Background", "Foreground", "Orphan"])?;
        info.dry_run |= self.one_of("dryRun", body["dryRun"][0].text(), &["All"])? == "All";
        Ok(DeleteOptions {
            grace: body["gracePeriodSeconds"].as_i64().or(self.number("gracePeriodSeconds")?),
            propagation: policy.to_owned(),
            preconditions: body["preconditions"].clone(),
        })
    }

    /// A parameter of the query.
    pub(super) fn text(&self, name: &str) -> &str {
        self.query.iter().find(|(key, _)| key == name).map_or("", |(_, value)| value)
    }

    pub(super) fn flag(&self, name: &str) -> Option<bool> {
        let value = Some(self.text(name)).filter(|value| !value.is_empty())?;
        Some(value != "0" && !value.eq_ignore_ascii_case("false"))
    }

    pub(super) fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        let text: &str = self.text(name);
        let wrong =
            |_| StatusError::bad_request(format!("{name} must be a whole number, not {text:?}"));
        if text.is_empty() { Ok(None) } else { text.parse().map(Some).map_err(wrong) }
    }

    pub(super) fn choice(&self, name: &str, choices: &[&str]) -> Result<&str> {
        self.one_of(name, self.text(name), choices)
    }

    /// Checks that an option is empty or one of `choices`.
    fn one_of<'a>(&self, name: &str, value: &'a str, choices: &[&str]) -> Result<&'a str> {
        if value.is_empty() || choices.contains(&value) {
            return Ok(value);
        }
        let why = format!(
            "Unsupported value: {value:?}: supported values: \"{}\"",
            choices.join("\", \"")
        );
        Err(self.invalid(name, "FieldValueNotSupported", why))
    }

    pub(super) fn invalid(
        &self,
        option: &str,
        reason: &'static str,
        message: String,
    ) -> StatusError {
        let options = match self.request.method().as_str() {
            "POST" => "CreateOptions",
            "PUT" => "UpdateOptions",
            "PATCH" => "PatchOptions",
            "DELETE" => "DeleteOptions",
            _ => "ListOptions",
        };
        StatusError::invalid_option(options, Cause { reason, field: option.into(), message })
    }
}

/// The version of a list, how many objects it has left, and the key that its last page ended with.
fn read_continue_token(token: &str) -> Option<(u64, Option<usize>, String)> {
    let token = String::from_utf8(URL_SAFE_NO_PAD.decode(token).ok()?).ok()?;
    let (numbers, after) = token.split_once(' ')?;
    let (version, remaining) = numbers.split_once('+').unwrap_or((numbers, ""));
    Some((version.parse().ok()?, remaining.parse().ok(), after.into()))
}
