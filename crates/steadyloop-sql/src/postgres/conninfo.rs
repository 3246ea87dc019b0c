//! The two ways to write libpq's settings: a URL, and `keyword=value` pairs.
//!
//! No error quotes its input, any part of which may be a password with a character unescaped.

use percent_encoding::percent_decode_str;

type Pairs = Vec<(String, String)>;

/// The keywords and values, in order. A later one overrides an earlier.
pub(super) fn parse(location: &str) -> Result<Pairs, String> {
    let location = location.trim();
    if let Some(rest) =
        ["postgres://", "postgresql://"].iter().find_map(|scheme| location.strip_prefix(scheme))
    {
        return parse_url(rest);
    }
    match location.split_once('=') {
        Some((keyword, _)) if !keyword.contains("://") => parse_pairs(location),
        _ => Err("it must start with postgres:// or postgresql://".into()),
    }
}

/// `[user[:password]@][host][:port][,…][/dbname][?keyword=value[&…]]`
fn parse_url(url: &str) -> Result<Pairs, String> {
    let (user_info, rest) = match url.find(['@', '/']) {
        Some(at) if url[at..].starts_with('@') => (&url[..at], &url[at + 1..]),
        _ => ("", url),
    };
    let (user, password) = user_info.split_once(':').unwrap_or((user_info, ""));
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    let (servers, dbname) = rest.split_once('/').unwrap_or((rest, ""));
    if servers.contains('@') {
        return Err("an @ in the user or the password must be written %40".into());
    }
    let (hosts, ports): (Vec<&str>, Vec<&str>) =
        servers.split(',').map(host_and_port).collect::<Result<_, _>>()?;
    let (host, port) = (hosts.join(","), ports.join(","));

    let parts = [
        ("user", user),
        ("password", password),
        ("host", &host),
        ("port", &port),
        ("dbname", dbname),
    ];
    let mut pairs: Vec<(&str, &str)> = parts.into();
    pairs.retain(|(_, value)| !value.is_empty());
    for parameter in query.split_terminator('&') {
        pairs.push(match parameter.split_once('=').ok_or("a parameter after the ? has no =")? {
            ("ssl", "true") => ("sslmode", "require"),
            pair => pair,
        });
    }
    pairs.into_iter().map(|(keyword, value)| Ok((decoded(keyword)?, decoded(value)?))).collect()
}

fn host_and_port(server: &str) -> Result<(&str, &str), String> {
    let Some(bracketed) = server.strip_prefix('[') else {
        return Ok(server.split_once(':').unwrap_or((server, "")));
    };
    let parts = bracketed.split_once("]:").or_else(|| Some((bracketed.strip_suffix(']')?, "")));
    Ok(parts.ok_or("an IPv6 address must be written as [ADDRESS] or [ADDRESS]:PORT")?)
}

fn decoded(text: &str) -> Result<String, String> {
    let starts_with_hex =
        |rest: &str| rest.bytes().take(2).filter(u8::is_ascii_hexdigit).count() == 2;
    if !text.split('%').skip(1).all(starts_with_hex) {
        return Err("a % must be followed by two hexadecimal digits, or be written %25".into());
    }
    let decoded = percent_decode_str(text).decode_utf8();
    Ok(decoded.map_err(|_| "a part of it is not UTF-8 once decoded")?.into_owned())
}

/// `keyword = value` or `keyword = 'value'`, where a backslash makes the next character plain.
fn parse_pairs(mut rest: &str) -> Result<Pairs, String> {
    let mut pairs = Pairs::new();
    while !rest.is_empty() {
        let (keyword, after) = rest.split_once('=').ok_or("a keyword has no = after it")?;
        let is_quoted = after.trim_start().starts_with('\'');
        let mut chars = after.trim_start()[usize::from(is_quoted)..].chars();
        let mut value = String::new();
        loop {
            match chars.next() {
                Some('\\') => value.extend(chars.next()),
                Some('\'') if is_quoted => break,
                Some(space) if space.is_whitespace() && !is_quoted => break,
                Some(plain) => value.push(plain),
                None if is_quoted => return Err("a quoted value has no closing quote".into()),
                None => break,
            }
        }
        pairs.push((keyword.trim().to_owned(), value));
        rest = chars.as_str().trim_start();
    }
    Ok(pairs)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parsed(location: &str) -> String {
        let pairs = parse(location).unwrap().into_iter();
        pairs.map(|(keyword, value)| format!("{keyword}={value}")).collect::<Vec<_>>().join("|")
    }

    #[test]
    fn urls_and_pairs_are_read_as_libpq_reads_them() {
        let cases = [
            ("postgresql://", ""),
            ("postgres://db:5433/app", "host=db|port=5433|dbname=app"),
            ("postgres://ada:p%40ss:?@db", "user=ada|password=p@ss:?|host=db"),
            ("postgres://a:1,[::1],[::2]:3/", "host=a,::1,::2|port=1,,3"),
            ("postgres://%2Frun%2Fpg/app", "host=/run/pg|dbname=app"),
            ("postgres:///app?host=/run/pg&ssl=true", "dbname=app|host=/run/pg|sslmode=require"),
            ("postgres://db/?user=a@b&options=-c%20x%3Da+b", "host=db|user=a@b|options=-c x=a+b"),
            (r"host = db password='it\'s a\\b' user=''", r"host=db|password=it's a\b|user="),
            ("password=a://b", "password=a://b"),
        ];
        for (location, wanted) in cases {
            assert_eq!(parsed(location), wanted, "{location}");
        }
    }
}
