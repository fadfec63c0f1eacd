//! A URL with several hosts, separated by commas, which no URL parser takes.

pub struct MultiHostUrl<'a> {
    /// The scheme, and the credentials with their `@`.
    start: &'a str,
    pub hosts: Vec<&'a str>,
    /// The path and the query.
    end: &'a str,
}

impl<'a> MultiHostUrl<'a> {
    pub fn split(url: &'a str) -> Option<Self> {
        let authority = url.find("://")? + 3;
        let end = url[authority..].find(['/', '?']).map_or(url.len(), |length| authority + length);
        let start = url[..end].rfind('@').map_or(authority, |at| at + 1);
        let hosts = url.get(start..end)?.split(',').map(str::trim).collect();
        Some(Self { start: &url[..start], hosts, end: &url[end..] })
    }

    pub fn with_host(&self, host: &str) -> String {
        format!("{}{host}{}", self.start, self.end)
    }
}
