//! The parameters that hosted services print after an address: `?name=value&…` in a URL, or `,name=value,…`.

use super::address::AddressError;

/// Settings of other client libraries that say nothing about which server to reach, or how safely.
#[rustfmt::skip]
const HARMLESS: [&str; 16] = [
    "abortconnect", "allowadmin", "client_name", "clientname", "connectretry", "connecttimeout", "decode_responses",
    "family", "health_check_interval", "keepalive", "protocol", "retry_on_timeout", "socket_connect_timeout",
    "socket_timeout", "synctimeout", "timeout",
];

/// One `name=value`, as it is written.
pub(super) struct Parameter<'text> {
    pub text: &'text str,
}

/// What a parameter says. Values are still percent-encoded in a URL.
pub(super) enum Meaning<'text> {
    Database(&'text str),
    Username(&'text str),
    Password(&'text str),
    Tls(bool),
    Nothing,
}

/// The address without its parameters, and the parameters.
pub(super) fn split(text: &str) -> (&str, Vec<Parameter<'_>>) {
    let (opening, separators) = if text.contains("://") { (['?', '#'], ['&', '#']) } else { ([',', ','], [',', ',']) };
    // A password in a URL may hold a question mark, and one among the parameters may hold an @.
    let login_end = text.rfind('@').filter(|&at| !text[..at].to_ascii_lowercase().contains("password=")).unwrap_or(0);
    let Some(start) = text[login_end..].find(opening).map(|start| login_end + start) else { return (text, Vec::new()) };
    let parameters = text[start + 1..].split(separators).map(str::trim).filter(|text| !text.is_empty());
    (&text[..start], parameters.map(|text| Parameter { text }).collect())
}

impl<'text> Parameter<'text> {
    pub fn meaning(&self) -> Result<Meaning<'text>, AddressError> {
        let (name, value) = self.text.split_once('=').unwrap_or((self.text, "true"));
        let is = |words: &[&str]| words.iter().any(|word| value.eq_ignore_ascii_case(word));
        let (is_on, is_off) = (is(&["true", "1", "yes"]), is(&["false", "0", "no"]));
        let require = |holds: bool| if holds { Ok(Meaning::Nothing) } else { Err(AddressError::Weakens(name.into())) };
        match name.to_ascii_lowercase().as_str() {
            "db" | "database" | "defaultdatabase" => Ok(Meaning::Database(value)),
            "user" | "username" => Ok(Meaning::Username(value)),
            "password" => Ok(Meaning::Password(value)),
            "ssl" | "tls" if is_on || is_off => Ok(Meaning::Tls(is_on)),
            "ssl_cert_reqs" => require(is(&["required", "cert_required", "2"])),
            "ssl_check_hostname" | "rejectunauthorized" => require(is_on),
            "verifypeer" => require(is(&["full"])),
            "insecure" | "skip_verify" => require(is_off),
            known if HARMLESS.contains(&known) => Ok(Meaning::Nothing),
            // Anything else could be the rest of a password.
            _ if !self.text.contains('=') || !name.bytes().all(|byte| byte.is_ascii_alphabetic() || byte == b'_') => {
                Err(AddressError::MalformedParameter)
            }
            _ => Err(AddressError::UnknownParameter(name.into())),
        }
    }
}

/// The same address with no user or password.
pub(super) fn without_login(text: &str) -> String {
    let (server, parameters) = split(text);
    let mut plain = server.to_owned();
    let login_start = server.find("://").map_or(0, |scheme_end| scheme_end + 3);
    let is_path = server[login_start..].trim_start().starts_with('/');
    if let Some(login_end) = server.rfind('@').filter(|_| !is_path) {
        let login_start = if login_start > login_end { 0 } else { login_start };
        plain.replace_range(login_start..=login_end, "");
    }
    let (mut separator, next) = if server.contains("://") { ('?', '&') } else { (',', ',') };
    for parameter in parameters {
        if matches!(parameter.meaning(), Ok(Meaning::Database(_) | Meaning::Tls(_) | Meaning::Nothing)) {
            plain.push(std::mem::replace(&mut separator, next));
            plain.push_str(parameter.text);
        }
    }
    plain
}
