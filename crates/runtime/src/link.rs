//! Control messages between Ardea's own processes: a line with the version, then a line of JSON each.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Covers all messages, and the layout of shared memory.
pub const VERSION: &str = concat!("ardea ", env!("CARGO_PKG_VERSION"), " protocol 3");

/// Checks the version that the other end says it speaks. One that can't start says `!` and why.
pub fn check(theirs: &str) -> io::Result<()> {
    if let Some(why) = theirs.strip_prefix('!') {
        return Err(io::Error::other(why));
    }
    let advice =
        "build the topology with the version of the `ardea` command that runs and manages it";
    match theirs == VERSION {
        true => Ok(()),
        false => Err(io::Error::other(format!(
            "one side is {theirs:.60} and the other {VERSION}; {advice}"
        ))),
    }
}

/// Says which version this end speaks. It comes before any message.
pub(crate) fn greet(mut socket: &UnixStream) -> io::Result<()> {
    socket.write_all(format!("{VERSION}\n").as_bytes())
}

pub(crate) fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// The messages from the other end. They stop when it is gone, even in the middle of one.
pub(crate) fn receive<T: DeserializeOwned>(
    socket: &UnixStream,
) -> impl Iterator<Item = io::Result<T>> {
    let (mut reader, mut greeted) = (BufReader::new(socket), false);
    let mut next_line = move || {
        let mut line = String::new();
        reader.read_line(&mut line).ok()?;
        (line.pop() == Some('\n')).then_some(line)
    };
    std::iter::from_fn(move || {
        if !std::mem::replace(&mut greeted, true)
            && let Err(error) = check(&next_line()?)
        {
            return Some(Err(error));
        }
        Some(serde_json::from_str(&next_line()?).map_err(io::Error::from))
    })
}
