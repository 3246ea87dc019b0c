//! What a URL and libpq's environment variables come to.

use std::collections::HashMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, fmt};

use super::conninfo;

/// The keywords that are honoured, and their variables.
const KEYWORDS: [(&str, &str); 17] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", "PGPASSWORD"),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("connect_timeout", "PGCONNECT_TIMEOUT"),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
];
/// Ignoring these would reach another server than was meant, or trust more than was meant.
const REFUSED: [(&str, &str); 7] = [
    ("service", "PGSERVICE"),
    ("require_auth", "PGREQUIREAUTH"),
    ("requirepeer", "PGREQUIREPEER"),
    ("sslcrl", "PGSSLCRL"),
    ("sslcrldir", "PGSSLCRLDIR"),
    ("sslpassword", ""),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
];
/// These only tune a connection.
const IGNORED: [&str; 11] = [
    "client_encoding",
    "fallback_application_name",
    "keepalives",
    "keepalives_count",
    "keepalives_idle",
    "keepalives_interval",
    "load_balance_hosts",
    "sslcompression",
    "sslnegotiation",
    "sslsni",
    "tcp_user_timeout",
];
/// Where libpq looks for the socket, in Debian's and Red Hat's builds.
const SOCKET_FOLDER: &str = "/var/run/postgresql";
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// It has no `Debug`, since it holds the password.
pub(super) struct Settings {
    pub(super) hosts: Vec<Host>,
    pub(super) user: String,
    pub(super) dbname: String,
    pub(super) password: Option<String>,
    pub(super) password_file: PathBuf,
    pub(super) options: Option<String>,
    pub(super) application_name: String,
    pub(super) connect_timeout: Duration,
    pub(super) channel_binding: Need,
    pub(super) ssl_mode: SslMode,
    /// A PEM file, or `system`.
    pub(super) root_certificates: PathBuf,
    pub(super) certificate: PathBuf,
    pub(super) private_key: PathBuf,
}

#[derive(Clone)]
pub(super) struct Host {
    /// What the certificate and the password file call it.
    pub(super) name: String,
    /// What to connect to: a name, an IP address, or the folder of a Unix socket.
    pub(super) address: String,
    pub(super) port: u16,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum SslMode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Need {
    Disable,
    Prefer,
    Require,
}

/// The values that were given, without the empty ones.
struct Given(HashMap<String, String>);

impl Settings {
    pub(super) fn new(
        location: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, String> {
        let given = Given::new(location, variable)?;
        let user = given.text("user").or_else(|| whoami::username().ok());
        let user = user.ok_or("it names no user, and this process's has no name")?;
        let home = env::home_dir().unwrap_or_else(|| "/".into());
        let file = |keyword: &str, default: &str| {
            given.text(keyword).map_or_else(|| home.join(default), PathBuf::from)
        };
        let ssl_mode = given.ssl_mode()?;
        if ssl_mode >= SslMode::VerifyCa && home.join(".postgresql/root.crl").exists() {
            return Err("the revocation list ~/.postgresql/root.crl is not supported".into());
        }
        let seconds = given.text("connect_timeout").map(|text| text.parse::<i32>()).transpose();
        let seconds = seconds.map_err(|_| "`connect_timeout` must be a number of seconds")?;
        let needs =
            [("prefer", Need::Prefer), ("disable", Need::Disable), ("require", Need::Require)];
        given.choice("gssencmode", &needs[..2])?;
        // Every connection writes, so a standby is always passed over.
        let attributes = [("any", ()), ("read-write", ()), ("primary", ())];
        given.choice("target_session_attrs", &attributes)?;
        Ok(Self {
            hosts: given.hosts()?,
            dbname: given.text("dbname").unwrap_or_else(|| user.clone()),
            user,
            password: given.text("password"),
            password_file: file("passfile", ".pgpass"),
            options: given.text("options"),
            application_name: given.text("application_name").unwrap_or("steadyloop".into()),
            connect_timeout: match seconds {
                Some(seconds @ 1..) => Duration::from_secs(seconds as u64),
                _ => CONNECT_TIMEOUT,
            },
            channel_binding: given.choice("channel_binding", &needs)?,
            ssl_mode,
            root_certificates: file("sslrootcert", ".postgresql/root.crt"),
            certificate: file("sslcert", ".postgresql/postgresql.crt"),
            private_key: file("sslkey", ".postgresql/postgresql.key"),
        })
    }
}

impl Given {
    fn new(location: &str, variable: impl Fn(&str) -> Option<String>) -> Result<Self, String> {
        let known = || KEYWORDS.iter().chain(&REFUSED);
        let from_variable =
            |(keyword, name): &(&str, &str)| Some((keyword.to_string(), variable(name)?));
        let mut values: HashMap<String, String> = known().filter_map(from_variable).collect();
        for (keyword, value) in conninfo::parse(location)? {
            if !known().any(|(name, _)| *name == keyword) && !IGNORED.contains(&&*keyword) {
                let names = KEYWORDS.map(|(name, _)| name).join(", ");
                return Err(format!("it has an unknown parameter; the known ones are {names}"));
            }
            // libpq reads `host= password=x` so too, and errors would then print that host.
            if keyword != "password" && value.starts_with("password=") {
                return Err(format!("`{keyword}` has no value; leave it out, or write ''"));
            }
            values.insert(keyword, value);
        }
        values.retain(|_, value| !value.is_empty());
        if values.values().any(|value| value.contains('\0')) {
            return Err("it holds a NUL character".into());
        }
        match REFUSED.iter().find(|(keyword, _)| values.contains_key(*keyword)) {
            Some((keyword, _)) => Err(format!("`{keyword}` is not supported")),
            None => Ok(Self(values)),
        }
    }

    fn text(&self, keyword: &str) -> Option<String> {
        self.0.get(keyword).cloned()
    }

    /// The first of `choices` is the default.
    fn choice<T: Copy>(&self, keyword: &str, choices: &[(&str, T)]) -> Result<T, String> {
        let word = self.0.get(keyword).map_or(choices[0].0, String::as_str);
        choices.iter().find(|(name, _)| *name == word).map(|(_, value)| *value).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            format!("`{keyword}` must be one of {}", names.join(", "))
        })
    }

    fn ssl_mode(&self) -> Result<SslMode, String> {
        let modes = [
            ("prefer", SslMode::Prefer),
            ("disable", SslMode::Disable),
            ("allow", SslMode::Allow),
            ("require", SslMode::Require),
            ("verify-ca", SslMode::VerifyCa),
            ("verify-full", SslMode::VerifyFull),
        ];
        // Anyone can get a certificate from a public authority, so only the name proves anything.
        let uses_system_roots = self.0.get("sslrootcert").is_some_and(|path| path == "system");
        self.choice("sslmode", if uses_system_roots { &modes[5..] } else { &modes })
    }

    fn hosts(&self) -> Result<Vec<Host>, String> {
        let lists = ["host", "hostaddr", "port"].map(|keyword| -> Vec<&str> {
            self.0.get(keyword).map(|list| list.split(',').collect()).unwrap_or_default()
        });
        let [names, addresses, ports] = &lists;
        let count = names.len().max(addresses.len()).max(1);
        let fits = |list: &Vec<&str>| list.is_empty() || list.len() == count;
        if !fits(names) || !fits(addresses) || !fits(ports) && ports.len() != 1 {
            return Err("`host`, `hostaddr` and `port` must list equally many values".into());
        }
        let host = |index: usize| {
            let entry = |list: &[&str], index: usize| {
                list.get(index).filter(|text| !text.is_empty()).map(|text| text.to_string())
            };
            let (name, address) = (entry(names, index), entry(addresses, index));
            let port =
                entry(ports, index % ports.len().max(1)).map_or(Ok(5432), |port| port.parse());
            let port: u16 = port.map_err(|_| "`port` must be a number up to 65535")?;
            let name = name.or_else(|| address.clone()).unwrap_or(SOCKET_FOLDER.into());
            Ok(Host { address: address.unwrap_or_else(|| name.clone()), name, port })
        };
        (0..count).map(host).collect()
    }
}

impl Host {
    pub(super) fn is_unix_socket(&self) -> bool {
        self.address.starts_with('/')
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.name, self.port)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn hosts(settings: &Settings) -> Vec<String> {
        settings.hosts.iter().map(ToString::to_string).collect()
    }

    #[test]
    fn variables_fill_in_what_the_url_leaves_out() {
        let variables = HashMap::from([("PGHOST", "other"), ("PGPORT", "7"), ("PGUSER", "ada")]);
        let variable = |name: &str| variables.get(name).map(|value| value.to_string());
        let settings = Settings::new("postgres://db?sslrootcert=system", variable).unwrap();
        assert_eq!(hosts(&settings), ["db:7"]);
        assert_eq!((&*settings.user, &*settings.dbname), ("ada", "ada"));
        assert_eq!(settings.ssl_mode, SslMode::VerifyFull);
    }

    #[test]
    fn each_host_gets_its_own_port_or_the_only_one() {
        let hosts_of = |location| hosts(&Settings::new(location, |_| None).unwrap());
        assert_eq!(hosts_of("postgres://ada@a:1,b"), ["a:1", "b:5432"]);
        assert_eq!(hosts_of("user=ada host=a,b port=9"), ["a:9", "b:9"]);
    }
}
