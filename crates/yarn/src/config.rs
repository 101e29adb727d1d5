//! Hadoop's configuration, by Hadoop's rules: a later value wins unless an earlier one is final, and
//! `${…}` is expanded when a value is looked up.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use hadoop_native::security::user::User;
use roxmltree::{Document, Node, ParsingOptions};

const FILES: [&str; 3] = ["core-site.xml", "hdfs-site.xml", "yarn-site.xml"];
/// Those of Hadoop's defaults that sites' files build on, or that this crate needs.
const DEFAULTS: [(&str, &str); 7] = [
    ("fs.defaultFS", "file:///"),
    ("hadoop.tmp.dir", "/tmp/hadoop-${user.name}"),
    ("dfs.user.home.dir.prefix", "/user"),
    ("yarn.resourcemanager.hostname", "0.0.0.0"),
    ("yarn.resourcemanager.address", "${yarn.resourcemanager.hostname}:8032"),
    ("yarn.resourcemanager.scheduler.address", "${yarn.resourcemanager.hostname}:8030"),
    ("yarn.resourcemanager.am.max-attempts", "2"),
];
const MAX_SUBSTITUTIONS: usize = 20;
const MAX_INCLUDES: usize = 16;
/// The characters that Hadoop doesn't take for part of a variable's name.
const NOT_IN_NAMES: [char; 2] = ['$', ' '];

/// A login that needs no `kinit`.
#[derive(Clone, Debug)]
pub struct Keytab {
    /// Who logs in.
    pub principal: String,
    /// The file with the keys.
    pub path: String,
}

/// A cluster's settings.
#[derive(Clone, Debug, Default)]
pub struct Config {
    values: BTreeMap<String, String>,
    finals: BTreeSet<String>,
    /// Where they came from.
    pub folder: PathBuf,
    /// Used in place of the Kerberos ticket cache and of delegation tokens.
    pub keytab: Option<Keytab>,
}

impl Config {
    /// Reads the folder that `HADOOP_CONF_DIR`, `YARN_CONF_DIR` or `HADOOP_HOME` names.
    pub fn from_environment() -> Result<Self> {
        let variable = |name| env::var_os(name).filter(|it| !it.is_empty()).map(PathBuf::from);
        let folder = variable("HADOOP_CONF_DIR")
            .or_else(|| variable("YARN_CONF_DIR"))
            .or_else(|| Some(variable("HADOOP_HOME")?.join("etc/hadoop")));
        Self::read(&folder.context(
            "`HADOOP_CONF_DIR` isn't set; set it to the folder with the cluster's `core-site.xml` and `yarn-site.xml`",
        )?)
    }

    /// Reads the site files in a folder.
    pub fn read(folder: &Path) -> Result<Self> {
        let files = Vec::from_iter(FILES.iter().map(|it| folder.join(it)).filter(|it| it.exists()));
        ensure!(
            !files.is_empty(),
            "`{}` has no `core-site.xml`; set `HADOOP_CONF_DIR` to the folder with the cluster's settings",
            folder.display()
        );
        let mut config = Self { folder: folder.to_owned(), ..Self::default() };
        DEFAULTS.iter().for_each(|(name, value)| config.set(name, value));
        files.iter().try_for_each(|it| config.add_file(it, 0))?;
        config.values.keys().try_for_each(|name| config.expand(name).map(drop))?;
        Ok(config)
    }

    fn add_file(&mut self, path: &Path, depth: usize) -> Result<()> {
        ensure!(depth <= MAX_INCLUDES, "includes are nested over {MAX_INCLUDES} deep");
        let mut add = || {
            let text = String::from_utf8_lossy(&fs::read(path)?).into_owned();
            let options = ParsingOptions { allow_dtd: true, ..ParsingOptions::default() };
            self.add(Document::parse_with_options(&text, options)?.root_element(), path, depth)
        };
        add().with_context(|| format!("can't read `{}`", path.display()))
    }

    fn add(&mut self, node: Node<'_, '_>, file: &Path, depth: usize) -> Result<()> {
        let child = |name: &str| node.children().find(|it| it.tag_name().name() == name);
        let text = |it: Node<'_, '_>| {
            String::from_iter(it.children().filter(Node::is_text).filter_map(|it| it.text()))
        };
        let part = |name| child(name).map(text).or_else(|| node.attribute(name).map(str::to_owned));
        match (node.tag_name().name(), node.attribute("href")) {
            ("property", _) => {
                let Some(name) = part("name") else { return Ok(()) };
                let name = match name.trim() {
                    "fs.default.name" => "fs.defaultFS",
                    name => name,
                };
                // An empty value leaves the one before it.
                if let Some(value) =
                    part("value").filter(|it| !it.is_empty() && !self.finals.contains(name))
                {
                    self.set(name, value.trim());
                }
                self.finals.extend(
                    part("final").filter(|it| it.trim() == "true").map(|_| name.to_owned()),
                );
                Ok(())
            }
            ("include", Some(href)) => {
                let path = file.with_file_name("").join(href.strip_prefix("file:").unwrap_or(href));
                match child("fallback").filter(|_| !path.exists()) {
                    Some(fallback) => self.add(fallback, file, depth),
                    None => self.add_file(&path, depth + 1),
                }
            }
            _ => node.children().try_for_each(|it| self.add(it, file, depth)),
        }
    }

    /// Sets a value, even one that is final.
    pub fn set(&mut self, name: &str, value: &str) {
        self.values.insert(name.to_owned(), value.to_owned());
    }

    /// A value, expanded.
    pub fn get(&self, name: &str) -> Option<String> {
        self.expand(name).ok().flatten()
    }

    /// The first variable that can't be expanded stays as it is written, and so does all after it.
    fn expand(&self, name: &str) -> Result<Option<String>> {
        let Some(mut value) = self.values.get(name).cloned() else { return Ok(None) };
        for _ in 0..=MAX_SUBSTITUTIONS {
            let innermost = value.match_indices("${").find_map(|(start, _)| {
                let (variable, _) = value[start + 2..].split_once('}')?;
                (!variable.is_empty() && !variable.contains(NOT_IN_NAMES))
                    .then_some((start, variable))
            });
            let found = innermost.and_then(|(start, variable)| {
                let meaning = self
                    .variable(variable)
                    .filter(|it| !it.contains(&format!("${{{variable}}}")))?;
                Some((start..start + variable.len() + 3, meaning))
            });
            let Some((range, meaning)) = found else { return Ok(Some(value)) };
            value.replace_range(range, &meaning);
        }
        bail!(
            "`{name}` in `{}` needs over {MAX_SUBSTITUTIONS} substitutions; look for a cycle",
            self.folder.display()
        )
    }

    fn variable(&self, name: &str) -> Option<String> {
        let Some(name) = name.strip_prefix("env.") else {
            return match name {
                "user.name" => env::var("USER").or_else(|_| env::var("LOGNAME")).ok(),
                "user.home" => env::var("HOME").ok(),
                _ => None,
            }
            .or_else(|| self.values.get(name).cloned());
        };
        let Some((name, default)) = name.split_once('-') else { return env::var(name).ok() };
        let value = match name.strip_suffix(':') {
            Some(name) => env::var(name).ok().filter(|it| !it.is_empty()),
            None => env::var(name).ok(),
        };
        Some(value.unwrap_or_else(|| default.to_owned()))
    }

    pub(crate) fn expanded(&self) -> impl Iterator<Item = (String, String)> {
        self.values.keys().filter_map(|name| Some((name.clone(), self.get(name)?)))
    }

    /// All of it as one `core-site.xml`, for a container.
    pub fn to_xml(&self) -> String {
        let escape =
            |it: String| it.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
        let properties = self.expanded().map(|(name, value)| {
            format!(
                "<property><name>{}</name><value>{}</value></property>\n",
                escape(name),
                escape(value)
            )
        });
        format!("<configuration>\n{}</configuration>\n", String::from_iter(properties))
    }

    /// Each ResourceManager's address for a service: `address` or `scheduler.address`.
    pub(crate) fn resource_managers(&self, service: &str, port: u16) -> Result<Vec<String>> {
        let get = |key: &str| self.get(&format!("yarn.resourcemanager.{key}"));
        let with_port = |it: String| if it.contains(':') { it } else { format!("{it}:{port}") };
        if !get("ha.enabled").is_some_and(|it| it.eq_ignore_ascii_case("true")) {
            return Ok(get(service).map(with_port).into_iter().collect());
        }
        let address = |id: &str| {
            let address =
                get(&format!("{service}.{id}")).or_else(|| get(&format!("hostname.{id}")));
            address
                .map(with_port)
                .with_context(|| format!("`yarn.resourcemanager.hostname.{id}` isn't set"))
        };
        let ids = get("ha.rm-ids").context("`yarn.resourcemanager.ha.rm-ids` isn't set")?;
        ids.split(',').map(str::trim).map(address).collect()
    }

    /// The addresses of the web proxy, which is part of each ResourceManager unless it has its own.
    pub fn proxies(&self) -> Vec<String> {
        let own = self
            .get("yarn.web-proxy.address")
            .map(|it| vec![if it.contains(':') { it } else { it + ":9099" }]);
        own.unwrap_or_else(|| self.resource_managers("address", 8032).unwrap_or_default())
    }

    /// The host of the first ResourceManager.
    pub fn resource_manager_host(&self) -> Result<String> {
        let addresses = self.resource_managers("address", 8032)?;
        Ok(addresses.iter().find_map(|it| it.rsplit_once(':')).unwrap_or_default().0.to_lowercase())
    }

    /// Whether the cluster wants Kerberos.
    pub fn is_secure(&self) -> bool {
        self.get("hadoop.security.authentication")
            .is_some_and(|it| !it.eq_ignore_ascii_case("simple"))
    }

    /// The name by which the cluster knows this process's user.
    pub fn user(&self) -> String {
        let info = match &self.keytab {
            Some(it) => User::get_user_info_from_principal(&it.principal, None),
            None => User::get_user_info(None, self.is_secure()),
        };
        info.effective_user.or(info.real_user).unwrap_or_default()
    }

    /// A client of the file system at a URL such as `hdfs://nameservice`.
    pub fn hdfs(&self, url: &str) -> Result<hdfs_native::Client> {
        let mut builder = hdfs_native::ClientBuilder::new()
            .with_url(url)
            .with_config_dir(NO_FOLDER)
            .with_config(self.expanded())
            .with_io_runtime(crate::runtime().handle().clone());
        if let Some(Keytab { principal, path }) = &self.keytab {
            builder = builder.with_kerberos_principal(principal).with_kerberos_keytab(path);
        }
        Ok(builder.build()?)
    }
}

/// Keeps the libraries from reading the site files again, by their simpler rules.
pub(crate) const NO_FOLDER: &str = "/dev/null";
