//! `${VAR}` in values.

/// Looks up an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// Fills in `${VAR}` and `${VAR:-default}`. `$${` stands for `${` itself.
pub(super) fn expand(template: &str, env: Env) -> Result<String, String> {
    let mut text = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            text.extend([before, "${"]);
            rest = after;
            continue;
        }
        let malformed =
            "a variable is written ${NAME} or ${NAME:-default}; write $${ for a plain ${";
        let (reference, after) = after.split_once('}').ok_or(malformed)?;
        let (name, default) = match reference.split_once(":-") {
            Some((name, default)) => (name, Some(default)),
            None => (reference, None),
        };
        if name.is_empty() || !name.bytes().all(|b| b.is_ascii_alphanumeric() || b == b'_') {
            return Err(malformed.to_owned());
        }
        let value = match default {
            Some(default) => env(name).filter(|value| !value.is_empty()).unwrap_or(default.into()),
            None => env(name).ok_or(format!("the environment variable {name} is not set"))?,
        };
        text.extend([before, &value]);
        rest = after;
    }
    Ok(text + rest)
}

/// Puts the variable's name where a message quotes its content.
pub(super) fn conceal(message: &str, text: &str, template: &str) -> String {
    // Anything shorter is no secret, and may well be part of one of the message's own words.
    const SHORTEST_SECRET: usize = 6;
    let text = text.trim();
    if text.len() < SHORTEST_SECRET {
        return message.to_owned();
    }
    message.replace(&text.escape_debug().to_string(), template).replace(text, template)
}
