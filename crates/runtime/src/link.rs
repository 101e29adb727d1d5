//! Control messages between Ardea's own processes: a line with the version, then a line of JSON each.

use std::io::{self, BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;

use serde::Serialize;
use serde::de::DeserializeOwned;

/// Covers these messages and the layout of shared memory.
const VERSION: &str = concat!("ardea ", env!("CARGO_PKG_VERSION"), " protocol 1");

/// Says which version this end speaks. It comes before any message.
pub fn greet(mut socket: &UnixStream) -> io::Result<()> {
    socket.write_all(format!("{VERSION}\n").as_bytes())
}

pub fn send(mut socket: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut line = serde_json::to_vec(message)?;
    line.push(b'\n');
    socket.write_all(&line)
}

/// The messages from the other end. They stop when it is gone, even in the middle of one.
pub fn receive<T: DeserializeOwned>(socket: &UnixStream) -> impl Iterator<Item = io::Result<T>> {
    let (mut reader, mut greeted) = (BufReader::new(socket), false);
    let mut next_line = move || {
        let mut line = String::new();
        reader.read_line(&mut line).ok()?;
        (line.pop() == Some('\n')).then_some(line)
    };
    std::iter::from_fn(move || {
        if !std::mem::replace(&mut greeted, true)
            && let Some(theirs) = next_line().filter(|theirs| theirs != VERSION)
        {
            return Some(Err(io::Error::other(format!(
                "one side was built with {theirs} and the other with {VERSION}; build the \
                 topology with the version of the `ardea` command"
            ))));
        }
        Some(serde_json::from_str(&next_line()?).map_err(io::Error::from))
    })
}
