//! HDFS as a volume. After [`mount`], paths such as `hdfs:///data` and `hdfs://nameservice/data` work
//! wherever Ardea takes a file.

mod reader;

use std::collections::BTreeMap;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use ardea_volume::{Content, Info, Kind, Volume, found};
use ardea_yarn::{Config, runtime};
use hdfs_native::file::FileWriter;
use hdfs_native::{Client, HdfsError, WriteOptions};

/// The schemes that it serves.
pub const SCHEMES: [&str; 2] = ["hdfs", "viewfs"];
const CHUNK: u64 = 1 << 20;
/// How long a write waits for the file of a writer that has died.
const RECOVERY: Duration = Duration::from_secs(60);
/// How long a read waits for an append to end.
const APPENDING: Duration = Duration::from_secs(5);

/// Mounts the cluster that `HADOOP_CONF_DIR` describes, which is read when it is first needed.
pub fn mount() {
    Hdfs::default().mount();
}

/// The file systems of one cluster.
#[derive(Default)]
pub struct Hdfs {
    config: OnceLock<Config>,
    /// By URL.
    clients: Mutex<BTreeMap<String, Client>>,
    /// Has an owner for each created file that is yet to be closed.
    closing: Arc<()>,
}

/// Waits for a call, and gives its error the kind that a local file's would have.
fn wait<T>(call: impl Future<Output = hdfs_native::Result<T>>) -> io::Result<T> {
    runtime().block_on(call).map_err(|error| {
        let (kind, message) = match error {
            // That of a connection says nothing about the file.
            HdfsError::IOError(error) => (ErrorKind::Other, format!("HDFS is away: {error}")),
            HdfsError::FileNotFound(_) => (ErrorKind::NotFound, "there is no such file".to_owned()),
            HdfsError::AlreadyExists(_) => (ErrorKind::AlreadyExists, error.to_string()),
            HdfsError::RPCError(class, message) | HdfsError::FatalRPCError(class, message) => {
                let kind = match class.rsplit('.').next().unwrap_or_default() {
                    "FileNotFoundException" => ErrorKind::NotFound,
                    "FileAlreadyExistsException" => ErrorKind::AlreadyExists,
                    "AlreadyBeingCreatedException" | "RecoveryInProgressException" => {
                        ErrorKind::ResourceBusy
                    }
                    _ => ErrorKind::Other,
                };
                (kind, message)
            }
            HdfsError::GSSAPIError(.., cause) => (ErrorKind::Other, ardea_yarn::no_login(&cause)),
            error => (ErrorKind::Other, error.to_string()),
        };
        io::Error::new(kind, message.lines().next().unwrap_or_default())
    })
}

/// Writes durably, leaves the file open, and returns the number of bytes.
fn fill(writer: &mut FileWriter, content: &mut dyn Read) -> io::Result<usize> {
    let mut len = 0;
    while let mut chunk = Vec::new()
        && content.take(CHUNK).read_to_end(&mut chunk)? > 0
    {
        len += wait(writer.write_bytes(chunk.into()))?;
    }
    wait(writer.hsync()).map(|()| len)
}

impl Hdfs {
    /// Of the cluster with these settings.
    pub fn new(config: Config) -> Self {
        Self { config: config.into(), ..Self::default() }
    }

    /// Has it serve this process's URLs.
    pub fn mount(self) -> Arc<Self> {
        let this = Arc::new(self);
        SCHEMES.into_iter().for_each(|scheme| ardea_volume::mount(scheme, this.clone()));
        this
    }

    /// Waits until the files that it has created are closed, which changes their times once more.
    pub fn settle(&self) {
        while Arc::strong_count(&self.closing) > 1 {
            std::thread::sleep(Duration::from_millis(2));
        }
    }

    /// The URLs of the file systems that it has used.
    pub fn used(&self) -> Vec<String> {
        self.clients.lock().expect("no panic under the lock").keys().cloned().collect()
    }

    /// A URL's file system, as a URL and as a client, and its path there.
    pub fn locate(&self, url: &Path) -> io::Result<(String, Client, String)> {
        let failure = |it: anyhow::Error| io::Error::other(format!("{it:#}"));
        let config = match self.config.get() {
            Some(config) => config,
            None => Config::from_environment()
                .map(|it| self.config.get_or_init(|| it))
                .map_err(failure)?,
        };
        let url = url.to_string_lossy();
        let (scheme, rest) = url.split_once(':').unwrap_or(("hdfs", &url));
        let (authority, path) =
            rest.strip_prefix("//").map_or(("", rest), |it| it.split_once('/').unwrap_or((it, "")));
        let system = match authority {
            "" => config.get("fs.defaultFS").unwrap_or_default().trim_end_matches('/').to_owned(),
            _ => format!("{scheme}://{authority}"),
        };
        let mut clients = self.clients.lock().expect("no panic under the lock");
        if !clients.contains_key(&system) {
            let client = config.hdfs(&system).map_err(|it| match rest.strip_prefix("//") {
                Some(whole) if !authority.is_empty() && it.to_string().contains("No NameNode") => {
                    io::Error::other(format!(
                        "there is no name service `{authority}`; add the NameNode's port, or for a path \
                         write `{scheme}:///{whole}`"
                    ))
                }
                _ => failure(it),
            })?;
            clients.insert(system.clone(), client);
        }
        let mut parts = Vec::new();
        for part in path.split('/').filter(|it| !it.is_empty() && *it != ".") {
            if part == ".." {
                _ = parts.pop();
            } else {
                parts.push(part)
            }
        }
        Ok((system.clone(), clients[&system].clone(), format!("/{}", parts.join("/"))))
    }

    /// Fills a new file, and returns once a reader would get all of it. That is often half a second
    /// before the writer hears that it is closed.
    fn complete(
        &self,
        mut writer: FileWriter,
        content: &mut dyn Read,
        client: &Client,
        path: &str,
    ) -> io::Result<()> {
        let (len, is_open) = (fill(&mut writer, content)?, self.closing.clone());
        let closing = runtime().spawn(async move { (writer.close().await, is_open).0 });
        while !closing.is_finished() {
            std::thread::sleep(Duration::from_millis(2));
            if wait(client.read(path))?.file_length() == len {
                return Ok(());
            }
        }
        wait(std::future::ready(runtime().block_on(closing)?))
    }

    /// Makes a whole file appear, and says if it did.
    fn put(&self, url: &Path, content: &mut dyn Read, replaces: bool) -> io::Result<bool> {
        let name = url.file_name().unwrap_or_default().display();
        let draft = url.with_file_name(format!(".{name}.{:08x}", fastrand::u32(..)));
        let (_, client, path) = self.locate(&draft)?;
        let options = WriteOptions::default().create_parent(false).permission(0o600);
        let writer = wait(client.create(&path, options))?;
        let made = self
            .complete(writer, content, &client, &path)
            .and_then(|()| self.shift(&draft, url, replaces));
        if !matches!(made, Ok(true)) {
            let _ = self.remove(&draft);
        }
        made
    }

    fn shift(&self, from: &Path, to: &Path, replaces: bool) -> io::Result<bool> {
        let ((_, client, from), (.., to)) = (self.locate(from)?, self.locate(to)?);
        match wait(client.rename(&from, &to, replaces)) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            renamed => renamed.map(|()| true),
        }
    }

    /// Takes the file's lease, from a writer that has died if need be. No length can be trusted before.
    fn append(&self, url: &Path, may_create: bool) -> io::Result<FileWriter> {
        let ((_, client, path), started) = (self.locate(url)?, Instant::now());
        loop {
            let opened = match wait(client.append(&path)) {
                Err(error) if error.kind() == ErrorKind::NotFound && may_create => {
                    wait(client.create(&path, WriteOptions::default()))
                }
                opened => opened,
            };
            match opened.as_ref().map_err(io::Error::kind) {
                Err(ErrorKind::ResourceBusy | ErrorKind::AlreadyExists)
                    if started.elapsed() < RECOVERY => {}
                _ => return opened,
            }
            // Each call starts the recovery again, so one must be given time to end.
            if !wait(client.recover_lease(&path))? {
                std::thread::sleep(Duration::from_secs(1) + started.elapsed());
            }
        }
    }
}

impl Volume for Hdfs {
    fn info(&self, url: &Path) -> io::Result<Info> {
        let (_, client, path) = self.locate(url)?;
        let it = wait(client.get_file_info(&path))?;
        let modified = Duration::from_millis(it.modification_time);
        Ok(Info {
            kind: if it.isdir { Kind::Folder } else { Kind::File },
            len: it.length as u64,
            inode: 0,
            modified: (modified.as_secs() as i64, modified.subsec_nanos().into()),
        })
    }

    fn list(&self, folder: &Path) -> io::Result<Vec<PathBuf>> {
        let (_, client, path) = self.locate(folder)?;
        let entries = found(wait(client.list_status(&path, false)))?.unwrap_or_default();
        Ok(entries.iter().filter_map(|it| Some(Path::new(&it.path).file_name()?.into())).collect())
    }

    /// During an append a reader is shown nothing of the last block, not even what was there before.
    fn open(&self, url: &Path) -> io::Result<Box<dyn Content>> {
        let ((_, client, path), started) = (self.locate(url)?, Instant::now());
        while started.elapsed() < APPENDING {
            let (info, file) = (self.info(url)?, wait(client.read(&path))?);
            if file.file_length() as u64 >= info.len {
                return Ok(Box::new(reader::Reader::new(file, info)));
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        let cure = format!("if its writer has died, run `hdfs debug recoverLease -path {path}`");
        Err(io::Error::new(ErrorKind::ResourceBusy, format!("it is open for writing; {cure}")))
    }

    fn make_folder(&self, folder: &Path, is_private: bool) -> io::Result<()> {
        let (_, client, path) = self.locate(folder)?;
        wait(client.mkdirs(&path, if is_private { 0o700 } else { 0o777 }, true))
    }

    fn create(&self, url: &Path, content: &mut dyn Read) -> io::Result<bool> {
        self.put(url, content, false)
    }

    fn replace(&self, url: &Path, mut bytes: &[u8]) -> io::Result<()> {
        self.put(url, &mut bytes, true).map(drop)
    }

    fn write_at(&self, url: &Path, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut writer = self.append(url, offset == 0)?;
        let written = self.info(url)?.len.checked_sub(offset);
        fill(
            &mut writer,
            &mut written.and_then(|it| bytes.get(it as usize..)).unwrap_or_default(),
        )?;
        wait(writer.close())?;
        written.map(drop).ok_or_else(|| ErrorKind::UnexpectedEof.into())
    }

    fn rename(&self, from: &Path, to: &Path) -> io::Result<bool> {
        self.shift(from, to, false)
    }

    fn remove(&self, url: &Path) -> io::Result<()> {
        let (_, client, path) = self.locate(url)?;
        wait(client.delete(&path, true)).map(drop)
    }
}
