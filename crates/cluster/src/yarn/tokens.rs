//! Delegation tokens for HDFS, on a cluster with Kerberos.
//!
//! YARN renews those of a submit until they die, by default after a week. With a keytab, the master
//! gets new ones long before that and leaves them in the package, where each container finds them.

use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{env, thread};

use anyhow::{Context, Result};
use ardea_runtime::clock;
use ardea_volume::Volume;
use ardea_yarn::{Credentials, SerializedFormat, TOKEN_FILE, runtime};

use super::{Hadoop, Shipment};
use crate::log;
use crate::package::{Package, read_json};

const TOKENS: &str = "tokens.json";
const RETRY: Duration = Duration::from_secs(2);

/// The tokens, encoded, and the time until the next.
type Issue = (Vec<u8>, Duration);

fn fetch(hadoop: &Hadoop, shipment: &Shipment, renewer: &str) -> Result<Credentials> {
    let mut credentials = Credentials::new();
    for system in &shipment.systems {
        let (_, client, _) = hadoop.hdfs.locate(system.as_ref())?;
        let tokens = runtime().block_on(client.get_delegation_tokens(renewer));
        for token in
            tokens.with_context(|| format!("can't get a delegation token for `{system}`"))?
        {
            credentials.add_token(token.service().to_owned(), token);
        }
    }
    Ok(credentials)
}

pub fn for_submit(hadoop: &Hadoop, shipment: &Shipment) -> Result<Credentials> {
    if !hadoop.config.is_secure() {
        return Ok(Credentials::new());
    }
    let get = |key: &str| hadoop.config.get(&format!("yarn.resourcemanager.{key}"));
    let principal = get("principal").context("`yarn.resourcemanager.principal` isn't set")?;
    // The NameNode cuts a renewer down to its short name, so any ResourceManager's host will do.
    fetch(hadoop, shipment, &principal.replace("_HOST", &hadoop.config.resource_manager_host()?))
}

/// Gets new tokens for the containers, and returns them with the time until the next.
fn issue(hadoop: &Hadoop, package: &Package, principal: &str) -> Result<(Credentials, Duration)> {
    let (credentials, mut period) =
        (fetch(hadoop, &package.shipment, principal)?, Duration::from_secs(3600));
    for token in credentials.tokens() {
        // Only a renewal tells when a token expires, and only its own file system makes one.
        let clients =
            package.shipment.systems.iter().filter_map(|it| hadoop.hdfs.locate(it.as_ref()).ok());
        let expiry = clients
            .into_iter()
            .find_map(|it| runtime().block_on(it.1.renew_delegation_token(token)).ok());
        let life = Duration::from_millis(expiry.context("can't renew a delegation token")?)
            .saturating_sub(clock());
        period = period.min(life / 4).max(RETRY);
    }
    hadoop.hdfs.remove(&package.shared(TOKENS))?;
    let issue: Issue = (credentials.to_bytes(SerializedFormat::Writable), period);
    package.write(TOKENS, &serde_json::to_vec(&issue)?).map(|()| (credentials, period))
}

/// The tokens that the master launches containers with, which stay fresh if it has a keytab.
pub fn supply(hadoop: &Hadoop, package: &Package) -> Result<Arc<Mutex<Credentials>>> {
    let Some(keytab) = hadoop.config.keytab.clone().filter(|_| hadoop.config.is_secure()) else {
        return Ok(Arc::new(ardea_yarn::own_credentials()?.into()));
    };
    let (first, mut wait) = issue(hadoop, package, &keytab.principal)?;
    let (shared, hadoop, package) = (Arc::new(Mutex::new(first)), hadoop.clone(), package.clone());
    let newest = shared.clone();
    thread::spawn(move || {
        loop {
            thread::sleep(std::mem::replace(&mut wait, RETRY));
            match issue(&hadoop, &package, &keytab.principal) {
                Ok(next) => (*newest.lock().expect("no panic under the lock"), wait) = next,
                Err(error) => log(format!("can't replace the tokens: {error:#}")),
            }
        }
    });
    Ok(shared)
}

/// Keeps the master's newest tokens in this container's file, which is read at each connection.
pub fn follow(package: &Package) {
    let source = package.shared(TOKENS);
    let adopt = move || {
        let ((bytes, period), file): (Issue, _) = (read_json(&source)?, env::var(TOKEN_FILE)?);
        let mut draft = tempfile::NamedTempFile::new_in(Path::new(&file).with_file_name(""))?;
        std::io::Write::write_all(&mut draft, &bytes)?;
        draft.persist(file)?;
        anyhow::Ok(period)
    };
    thread::spawn(move || {
        loop {
            thread::sleep(adopt().unwrap_or(RETRY));
        }
    });
}
