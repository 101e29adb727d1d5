//! What a container starts with.

use std::collections::BTreeMap;

use anyhow::{Context, Result};

use crate::{Credentials, SerializedFormat, proto};

/// The kind of token with which an ApplicationMaster calls the ResourceManager.
pub(crate) const MASTER_TOKEN: &str = "YARN_AM_RM_TOKEN";
const FILE: i32 = 2;
const PRIVATE: i32 = 2;
const APPLICATION: i32 = 3;

/// A file that a node copies for a container. The copy can be read and executed.
#[derive(Clone, Debug, serde::Serialize, serde::Deserialize)]
pub struct Resource {
    /// Where it is, as in `hdfs://nameservice/path`. It mustn't change while the application runs.
    pub url: String,
    /// Its size.
    pub bytes: u64,
    /// When it was written, in milliseconds since 1970.
    pub modified: u64,
    /// Nodes keep their copies for the user's other applications.
    pub is_cached: bool,
}

/// A process to start.
#[derive(Clone, Debug, Default)]
pub struct Launch {
    /// The program and its arguments, which reach it as they are, but for YARN's own `{{VARIABLE}}`
    /// and `<LOG_DIR>`. Its output goes to `stdout` and `stderr` in its log folder.
    pub command: Vec<String>,
    /// Its variables, of which the same holds.
    pub environment: BTreeMap<String, String>,
    /// The files in its working folder, by name.
    pub files: BTreeMap<String, Resource>,
    /// Its tokens and secrets. That of an ApplicationMaster is left out.
    pub credentials: Credentials,
}

/// A NodeManager puts commands and values between double quotes, and escapes nothing.
pub(crate) fn escape(text: &str) -> String {
    let escaped =
        text.chars().flat_map(|it| "\\\"$`".contains(it).then_some('\\').into_iter().chain([it]));
    // YARN makes a variable's name into `$NAME`, which its own pair of quotes keeps apart from what follows.
    String::from_iter(escaped).replace("}}", "}}\"\"")
}

impl Resource {
    fn encode(&self) -> Option<proto::LocalResource> {
        let (scheme, rest) = self.url.split_once("://")?;
        let (authority, file) = rest.split_at(rest.find('/')?);
        let (host, port) = authority.rsplit_once(':').unwrap_or((authority, "-1"));
        let host = Some(host.to_owned()).filter(|it| !it.is_empty());
        Some(proto::LocalResource {
            url: proto::Url {
                scheme: scheme.to_owned(),
                host,
                port: port.parse().ok()?,
                file: file.to_owned(),
            },
            size: self.bytes,
            timestamp: self.modified,
            kind: FILE,
            visibility: if self.is_cached { PRIVATE } else { APPLICATION },
        })
    }
}

impl Launch {
    pub(crate) fn script(&self) -> String {
        let words = self.command.iter().map(|it| format!("'{}' ", it.replace('\'', r"'\''")));
        escape(&format!(
            "exec {}1>>'<LOG_DIR>/stdout' 2>>'<LOG_DIR>/stderr'",
            String::from_iter(words)
        ))
    }

    pub(crate) fn encode(&self) -> Result<proto::LaunchContext> {
        let mut credentials = self.credentials.clone();
        for token in self.credentials.tokens().iter().filter(|it| it.kind() == MASTER_TOKEN) {
            credentials.remove_token(token.alias());
        }
        let resources = self.files.iter().map(|(name, it)| {
            let resource = it.encode().with_context(|| format!("`{}` isn't a URL", it.url))?;
            Ok(proto::NamedResource { name: name.clone(), resource })
        });
        let environment = self.environment.iter();
        Ok(proto::LaunchContext {
            resources: resources.collect::<Result<_>>()?,
            tokens: (!credentials.is_empty())
                .then(|| credentials.to_bytes(SerializedFormat::Writable)),
            environment: environment
                .map(|(name, it)| proto::Variable { name: name.clone(), value: escape(it) })
                .collect(),
            command: vec![self.script()],
        })
    }
}
