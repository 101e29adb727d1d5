//! The master's side of the manifests: claiming the next, and then committing one after another.

use std::sync::mpsc::{Receiver, Sender};
use std::time::Duration;

use anyhow::Result;
use ardea_master::{Event, Manifest};
use ardea_runtime::Input;

use crate::checkpoints::{Checkpoints, seal};
use crate::log;

const RETRY: Duration = Duration::from_millis(250);

/// Repeats the newest manifest under the next number and a new epoch, which fences every earlier
/// master. It returns nothing if `is_current` says that this master has been replaced itself, and
/// the inner error if the manifest is unreadable.
pub fn claim(
    store: &Checkpoints,
    mut is_current: impl FnMut() -> Result<bool>,
) -> Result<Option<Result<(u64, Manifest)>>> {
    loop {
        let (number, mut manifest) = match store.latest()? {
            (0, _) => {
                return Ok(Some(Err(anyhow::anyhow!("`{}` has lost its manifest", store.place))));
            }
            (number, Ok(manifest)) => (number + 1, manifest),
            (_, Err(error)) => return Ok(Some(Err(error))),
        };
        // Asked after the read, so that a successor either sees this claim or competes for its number.
        if !is_current()? {
            return Ok(None);
        }
        manifest.epoch += 1;
        if store.commit(number, &seal(&manifest)?)? {
            return Ok(Some(Ok((number, manifest))));
        }
    }
}

/// Commits each manifest that comes, however long the store is away, until it is fenced.
pub fn serve(
    store: &Checkpoints,
    claimed: u64,
    manifests: Receiver<Manifest>,
    master: &Sender<Input>,
) -> Result<()> {
    let tell = |input| drop(master.send(input));
    for (number, manifest) in (claimed + 1..).zip(manifests) {
        let sealed = seal(&manifest)?;
        loop {
            match store.commit(number, &sealed) {
                Ok(true) => break,
                Ok(false) => return Ok(()).inspect(|()| tell(Input::Fenced)),
                Err(error) => master
                    .send(Input::Event(Event::Blocked(format!("{error:#}"))))
                    .ok()
                    .ok_or(error)?,
            }
            std::thread::sleep(RETRY);
        }
        tell(Input::Event(Event::Committed));
        if let Err(error) = store.tidy(number, &manifest) {
            log(format!("{error:#}"));
        }
    }
    Ok(())
}
