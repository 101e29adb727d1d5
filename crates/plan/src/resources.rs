//! What an instance needs, and what a container has.

use std::fmt;

use serde::{Deserialize, Serialize};

const MIB: u64 = 1 << 20;

/// An amount of CPU, memory and disk. The default is what an instance gets.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Resources {
    /// Thousandths of a core.
    pub millicores: u64,
    /// Bytes of memory.
    pub memory: u64,
    /// Bytes of disk.
    pub disk: u64,
}

impl Default for Resources {
    fn default() -> Self {
        Self { millicores: 500, memory: 256 * MIB, disk: 1024 * MIB }
    }
}

impl Resources {
    /// What each container keeps for its stream manager.
    pub const STREAM_MANAGER: Self = Self { millicores: 250, memory: 64 * MIB, disk: 0 };
    /// No limit on anything.
    pub const UNLIMITED: Self = Self { millicores: u64::MAX, memory: u64::MAX, disk: u64::MAX };

    /// Combines each amount with the other's.
    #[must_use]
    pub fn zip(self, other: Self, combine: impl Fn(u64, u64) -> u64) -> Self {
        Self {
            millicores: combine(self.millicores, other.millicores),
            memory: combine(self.memory, other.memory),
            disk: combine(self.disk, other.disk),
        }
    }

    /// The sum of both.
    #[must_use]
    pub fn plus(self, other: Self) -> Self {
        self.zip(other, u64::saturating_add)
    }

    /// Whether it has at least as much of everything.
    pub fn holds(self, other: Self) -> bool {
        self.zip(other, u64::max) == self
    }
}

impl fmt::Display for Resources {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let parts = [
            (self.millicores, format!("cpu {}", self.millicores as f64 / 1000.0)),
            (self.memory, format!("memory {} MiB", self.memory.div_ceil(MIB))),
            (self.disk, format!("disk {} MiB", self.disk.div_ceil(MIB))),
        ];
        let limited = parts.into_iter().filter(|part| part.0 != u64::MAX).map(|part| part.1);
        f.write_str(&Vec::from_iter(limited).join(", "))
    }
}
