//! Ids, and their text as Hadoop's tools print it.

use std::fmt;
use std::str::FromStr;

use anyhow::{Context, Error, Result};

use crate::proto;

/// The low bits of a container's number. The rest count the ResourceManager's restarts.
const SEQUENCE_BITS: u32 = 40;

/// Names an application, as in `application_1700000000000_0001`.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, prost::Message)]
pub struct ApplicationId {
    #[prost(uint32, required, tag = 1)]
    number: u32,
    #[prost(uint64, required, tag = 2)]
    cluster: u64,
}

/// Names a container, as in `container_e02_1700000000000_0001_01_000003`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ContainerId {
    /// Its application.
    pub application: ApplicationId,
    /// The attempt of that which was granted it.
    pub attempt: u32,
    number: u64,
}

impl fmt::Display for ApplicationId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "application_{}_{:04}", self.cluster, self.number)
    }
}

impl FromStr for ApplicationId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let (cluster, number) = text.strip_prefix("application_")?.split_once('_')?;
            Some(Self { number: number.parse().ok()?, cluster: cluster.parse().ok()? })
        };
        parse().with_context(|| format!("`{text}` isn't the id of an application"))
    }
}

impl fmt::Display for ContainerId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { application: ApplicationId { number, cluster }, attempt, .. } = self;
        match self.number >> SEQUENCE_BITS {
            0 => write!(f, "container_"),
            epoch => write!(f, "container_e{epoch:02}_"),
        }?;
        write!(f, "{cluster}_{number:04}_{attempt:02}_{:06}", self.number % (1 << SEQUENCE_BITS))
    }
}

impl FromStr for ContainerId {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let parse = || {
            let rest = text.strip_prefix("container_")?;
            let (epoch, rest) =
                rest.strip_prefix('e').map_or(Some(("0", rest)), |it| it.split_once('_'))?;
            let [cluster, number, attempt, sequence] = Vec::from_iter(rest.split('_'))[..] else {
                return None;
            };
            Some(Self {
                application: ApplicationId {
                    number: number.parse().ok()?,
                    cluster: cluster.parse().ok()?,
                },
                attempt: attempt.parse().ok()?,
                number: epoch.parse::<u64>().ok()? << SEQUENCE_BITS
                    | sequence.parse::<u64>().ok()?,
            })
        };
        parse().with_context(|| format!("`{text}` isn't the id of a container"))
    }
}

impl From<&proto::ContainerId> for ContainerId {
    fn from(proto::ContainerId { attempt, number }: &proto::ContainerId) -> Self {
        Self { application: attempt.application, attempt: attempt.number, number: *number }
    }
}

impl From<ContainerId> for proto::ContainerId {
    fn from(ContainerId { application, attempt, number }: ContainerId) -> Self {
        Self { attempt: proto::AttemptId { application, number: attempt }, number }
    }
}
