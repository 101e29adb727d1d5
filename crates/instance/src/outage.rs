//! A system outside that is down. Calls to it are tried again, ever more slowly, and `status` says why.

use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fmt, io};

use anyhow::{Error, Result};

use crate::Instance;
use crate::wiring::{Link, Word};

/// The first wait, which doubles up to the second.
const WAIT: (Duration, Duration) = (Duration::from_millis(100), Duration::from_secs(5));

/// An error that says that a server is down. The call to the source or the sink is made again later,
/// for as long as it takes, and doesn't count as a failure.
#[derive(Debug)]
pub struct Unavailable(String);

impl Unavailable {
    /// The error to return.
    pub fn error(cause: impl Into<String>) -> Error {
        Self(cause.into()).into()
    }
}

impl fmt::Display for Unavailable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Unavailable {}

pub struct Outage {
    link: Arc<dyn Link>,
    /// The last wait, and when it is over.
    wait: Option<(Duration, Instant)>,
}

impl Outage {
    pub fn new(link: Arc<dyn Link>) -> Self {
        Self { link, wait: None }
    }

    /// When to try again after an error, unless it is of another kind.
    pub fn after(&mut self, error: Error) -> Result<Instant> {
        let is_down = |it: &io::Error| it.kind() == io::ErrorKind::NetworkDown;
        if !error.is::<Unavailable>() && !error.downcast_ref().is_some_and(is_down) {
            return Err(error);
        }
        let wait = self.wait.map_or(WAIT.0, |it| WAIT.1.min(it.0 * 2));
        self.link.tell(Word::Down(format!("{error:#}; it keeps trying")))?;
        Ok(self.wait.insert((wait, Instant::now() + wait)).1)
    }

    /// The end of a wait that isn't over.
    #[inline]
    pub fn until(&self) -> Option<Instant> {
        Some(self.wait?.1).filter(|&it| it > Instant::now())
    }

    #[inline]
    pub fn end(&mut self) -> Result<()> {
        self.wait.take().map_or(Ok(()), |_| Ok(self.link.tell(Word::Blocked(None))?))
    }
}

impl Instance {
    /// Makes a call until its server is there, or the instance is stopped.
    pub(crate) fn patiently<T>(
        &mut self,
        mut call: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<T> {
        loop {
            match call(self) {
                Ok(result) => return self.outage.end().map(|()| result),
                Err(error) => self.outage.after(error)?,
            };
            while self.outage.until().is_some() {
                self.check_stop()?;
                std::thread::sleep(WAIT.0 / 4);
            }
        }
    }
}
