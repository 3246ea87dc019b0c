//! `~/.pgpass`, whose lines are `host:port:database:user:password`.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use super::settings::{Host, Settings};

/// Read for each connection, so that a rotated password is picked up.
pub(super) fn password(settings: &Settings, host: &Host) -> Option<String> {
    let path = &settings.password_file;
    if fs::metadata(path).ok()?.permissions().mode() & 0o077 != 0 {
        log::warn!("{} is ignored, since others may read it; give it mode 0600", path.display());
        return None;
    }
    let text = fs::read_to_string(path).ok()?;
    let find =
        |name: &str| find(&text, [name, &host.port.to_string(), &settings.dbname, &settings.user]);
    find(&host.name).or_else(|| host.is_unix_socket().then(|| find("localhost"))?)
}

fn find(text: &str, wanted: [&str; 4]) -> Option<String> {
    let lines = text.lines().filter(|line| !line.starts_with('#')).map(fields);
    let mut matching = lines.filter(|fields| {
        fields.iter().zip(wanted).all(|(field, wanted)| field == "*" || field == wanted)
    });
    matching.find_map(|fields| fields.into_iter().nth(4))
}

fn fields(line: &str) -> Vec<String> {
    let mut fields: Vec<String> = Vec::new();
    let mut field = String::new();
    let mut chars = line.chars();
    while let Some(next) = chars.next() {
        match next {
            '\\' => field.push(chars.next().unwrap_or('\\')),
            ':' => fields.push(std::mem::take(&mut field)),
            plain => field.push(plain),
        }
    }
    fields.push(field);
    fields
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_matching_line_gives_the_password() {
        let text = "#*:*:*:*:no\n\ndb:1\ndb:1:*:bob:no\r\n*:1:app:ada:a\\:b\\\\\r\n*:*:*:*:later";
        assert_eq!(find(text, ["db", "1", "app", "ada"]).unwrap(), "a:b\\");
    }
}
