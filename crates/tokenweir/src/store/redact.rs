//! Finds the secrets in a store URL, even in one that does not parse.

use std::ops::Range;

/// An option whose name holds one of these has a secret value.
const SECRET_NAMES: [&str; 5] = ["pass", "pwd", "secret", "token", "authmechanismproperties"];

/// Returns a store URL that is fit for logs.
///
/// The password is hidden, and so is everything from a secret option's value onwards.
///
/// ```
/// use tokenweir::store::redact_url;
///
/// assert_eq!(redact_url("postgres://app:hunter2@db/limits"), "postgres://app:***@db/limits");
/// assert_eq!(redact_url("postgres://db/limits?password=x"), "postgres://db/limits?password=***");
/// ```
pub fn redact_url(url: &str) -> String {
    let secret_option = secret_option(url);
    let end = secret_option.unwrap_or(url.len());
    let tail = if secret_option.is_some() { "***" } else { "" };
    match password(url) {
        Some(password) if password.end < end => {
            format!("{}***{}{tail}", &url[..password.start], &url[password.end..end])
        }
        Some(password) => format!("{}***", &url[..password.start.min(end)]),
        None => format!("{}{tail}", &url[..end]),
    }
}

/// Runs to the last `@`, since people leave all sorts of characters unescaped.
fn password(url: &str) -> Option<Range<usize>> {
    let end = url.rfind('@')?;
    let start = url[..end].find("://").map_or(0, |scheme| scheme + 3);
    let scheme = url[..start].trim_start().to_ascii_lowercase();
    match url[start..end].find(':') {
        _ if scheme.starts_with("sqlite") => None,
        Some(colon) => Some(start + colon + 1..end),
        // For redis-cli, a lone word before the `@` is the password.
        None => (scheme.starts_with("redis") || scheme.starts_with("valkey")).then_some(start..end),
    }
}

/// Returns where the first secret option's value starts.
fn secret_option(url: &str) -> Option<usize> {
    let mut start = 0;
    url.split_inclusive('=').find_map(|piece| {
        start += piece.len();
        let name = piece.strip_suffix('=')?.trim_end().rsplit(['?', '&', ';', ' ']).next()?;
        let name = name.to_ascii_lowercase();
        SECRET_NAMES.iter().any(|secret| name.contains(secret)).then_some(start)
    })
}
