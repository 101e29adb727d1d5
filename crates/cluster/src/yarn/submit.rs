//! The commands' side of YARN: staging, submitting, and asking after an application.

use std::fs;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use ardea_master::Outcome;
use ardea_plan::suggest;
use ardea_runtime::Description;
use ardea_volume::{Volume, found};
use ardea_yarn::{
    Application, Client, Life as Stage, Outcome as End, Refusal, Report, Resource, Size,
};
use xxhash_rust::xxh3::xxh3_128;

use super::{ARDEA, Hadoop, KEYTAB, PRINCIPAL_KEY, SITE, explain, size_of, tokens};
use crate::mistake;
use crate::package::Package;
use crate::platform::{Life, Platform};

const MASTER: Size = Size { megabytes: 256, cores: 1 };
/// A site's own limit is lower.
const ATTEMPTS: (u32, Duration) = (100, Duration::from_secs(300));
/// How long a master has to unregister, after it has recorded the end.
const FAREWELL: Duration = Duration::from_secs(5);
const POLL: Duration = Duration::from_millis(50);

pub struct Yarn {
    hadoop: Hadoop,
    client: Client,
}

impl Yarn {
    pub fn new(hadoop: Hadoop) -> Result<Self> {
        Ok(Self { client: Client::new(&hadoop.config)?, hadoop })
    }

    fn resource(&self, path: &Path, is_cached: bool) -> Result<Resource> {
        let (info, (system, _, path)) =
            (self.hadoop.hdfs.info(path)?, self.hadoop.hdfs.locate(path)?);
        let modified = info.modified.0 as u64 * 1000 + info.modified.1 as u64 / 1_000_000;
        Ok(Resource { url: system + &path, bytes: info.len, modified, is_cached })
    }

    /// Uploads a file under its content's hash, unless that is there. Nodes keep it too.
    fn cache(&self, store: &Path, content: &[u8]) -> Result<Resource> {
        let (hdfs, path) =
            (&self.hadoop.hdfs, store.join(format!("cache/{:032x}", xxh3_128(content))));
        if found(hdfs.info(&path))?.is_none() {
            hdfs.make_folder(&path.with_file_name(""), true)?;
            hdfs.create(&path, &mut &*content)?;
            hdfs.settle();
        }
        self.resource(&path, true)
    }

    fn why_waiting(
        &mut self,
        run: &str,
        Report { queue, diagnostics, .. }: Report,
    ) -> Result<String> {
        // The scheduler puts the time before its words, and its arithmetic after them.
        let words = diagnostics
            .strip_prefix('[')
            .and_then(|it| it.split_once("] "))
            .map_or(&*diagnostics, |it| it.1);
        let words = words.split(" Details :").next().unwrap_or_default().trim();
        let words = if words.is_empty() { "YARN has yet to start its master." } else { words };
        let cure = match words {
            _ if !self.client.nodes()?.iter().any(|it| it.is_running) => {
                " No node is healthy; see `yarn node -list -all`."
            }
            it if it.contains("AM resource limit") => {
                " End another application, choose another `--queue`, or raise the queue's `maximum-am-resource-percent`."
            }
            it if it.contains("waiting for resources") => {
                " Make room in the queue, or choose another `--queue`."
            }
            _ => "",
        };
        Ok(format!("{run} waits in the queue `{queue}`: {words}{cure}"))
    }
}

impl Platform for Yarn {
    fn name_run(&mut self, Description { plan, packing }: &Description) -> Result<String> {
        let (id, most) = self.client.new_application()?;
        let mut sizes = packing.0.iter().map(|it| size_of(it.size)).enumerate();
        let Some((container, Size { megabytes, cores })) =
            sizes.find(|(_, it)| it.megabytes > most.megabytes || it.cores > most.cores)
        else {
            return Ok(id.to_string());
        };
        let message = format!(
            "container {container} needs {megabytes} MiB and {cores} cores, and the cluster grants at most {} MiB \
             and {} cores; use more `--containers`, or lower the components' `resources`",
            most.megabytes, most.cores
        );
        Err(mistake(&plan.name, message))
    }

    fn ship(&mut self, package: &mut Package) -> Result<()> {
        let (cluster, mut config) = (&package.namespace.cluster, self.hadoop.config.clone());
        let executable = |path: &Path| {
            self.cache(
                &cluster.store,
                &fs::read(path).with_context(|| format!("can't read `{}`", path.display()))?,
            )
        };
        let mut files = vec![(
            ARDEA.to_owned(),
            executable(cluster.executable.as_deref().unwrap_or(package.ardea.as_ref()))?,
        )];
        package.program.export(&package.ardea, &format!("./{ARDEA}"), |path, name| {
            files.push((name.to_owned(), executable(path)?));
            Ok(format!("./{name}").into())
        })?;
        if let Some(keytab) = config.keytab.clone() {
            config.set(PRINCIPAL_KEY, &keytab.principal);
            package.write(KEYTAB, &fs::read(keytab.path)?)?;
            self.hadoop.hdfs.settle();
        }
        files.push((SITE.to_owned(), self.cache(&cluster.store, config.to_xml().as_bytes())?));
        // A node uploads logs to the default file system, with the application's tokens.
        let _ = self.hadoop.hdfs.locate("hdfs:///".as_ref());
        package.shipment = super::Shipment {
            files: files.into_iter().collect(),
            racks: self.client.nodes()?.into_iter().map(|it| (it.host, it.rack)).collect(),
            systems: self.hadoop.hdfs.used(),
            folder: package.folder().display().to_string(),
            revision: package.revision.clone(),
        };
        Ok(())
    }

    fn start(&mut self, package: &Package) -> Result<()> {
        let (cluster, config) = (&package.namespace.cluster, &self.hadoop.config);
        let mut master = package
            .shipment
            .launch(&["yarn-master"], tokens::for_submit(&self.hadoop, &package.shipment)?);
        if config.keytab.is_some() {
            master.files.insert(KEYTAB.to_owned(), self.resource(&package.file(KEYTAB), false)?);
        }
        let application = Application {
            name: package.name.clone(),
            kind: "Ardea".to_owned(),
            queue: cluster.queue.clone(),
            label: cluster.node_label.clone(),
            tags: cluster.tags.clone(),
            master,
            size: MASTER,
            attempts: ATTEMPTS,
        };
        let refusal = match self.client.submit(package.run.parse()?, &application) {
            Ok(Report { life: Stage::Ended(End::Failed), diagnostics, .. }) => diagnostics,
            Err(error) if !Refusal::class_of(&error).is_empty() => error.to_string(),
            submitted => return submitted.map(drop),
        };
        let queues = self.client.queues().unwrap_or_default();
        let is_known =
            |queue: &str| queues.iter().any(|it| it.rsplit('.').next() == queue.rsplit('.').next());
        let cure = match cluster.queue.as_deref().unwrap_or("default") {
            queue if !queues.is_empty() && !is_known(queue) => {
                format!(
                    "\nthere is no queue `{queue}` for `--queue` to name; {}",
                    suggest(queue, &queues)
                )
            }
            _ if refusal.contains("label") => {
                "\ncheck `node_label` against `yarn cluster --list-node-labels`".to_owned()
            }
            _ => String::new(),
        };
        Err(mistake(&package.namespace, format!("YARN refused it: {refusal}{cure}")))
    }

    fn probe(&mut self, run: &str, _: &Path) -> Result<Life> {
        let Some(report) = self.client.report(run.parse()?)? else {
            return Ok(Life::Gone(Outcome::Failed(format!(
                "the ResourceManager doesn't know {run}"
            ))));
        };
        Ok(match report.life {
            Stage::Submitted | Stage::Running => Life::Alive,
            Stage::Accepted => Life::Waiting(self.why_waiting(run, report)?),
            Stage::Ended(End::Killed) => Life::Gone(Outcome::Stopped),
            Stage::Ended(End::Succeeded) => Life::Gone(Outcome::Finished),
            Stage::Ended(End::Failed) => Life::Gone(Outcome::Failed(explain(&report.diagnostics))),
        })
    }

    fn end(&mut self, run: &str) -> Result<()> {
        let (id, started) = (run.parse()?, Instant::now());
        loop {
            match self.client.report(id)?.map(|it| it.life) {
                None | Some(Stage::Ended(_)) => return Ok(()),
                Some(Stage::Running) if started.elapsed() < FAREWELL => std::thread::sleep(POLL),
                Some(_) => return self.client.kill(id),
            }
        }
    }
}
