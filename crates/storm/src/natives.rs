//! The native methods of `Port.java`. Java knows a port by a number, so a thread that outlives it finds nothing.
#![allow(unsafe_code)]

use std::collections::BTreeMap;
use std::sync::atomic::AtomicI64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, RwLock};
use std::time::Duration;

use ardea_instance::hosting::{Port, Tally};
use jni::errors::{Error, Result};
use jni::objects::{JByteArray, JClass, JLongArray};
use jni::sys::{jboolean, jint, jlong};
use jni::{Env, NativeMethod, jni_str, native_method};

static PORTS: RwLock<BTreeMap<jlong, Arc<Port>>> = RwLock::new(BTreeMap::new());

/// The number of a port, which Java can use until this is dropped.
pub struct Open(pub jlong);

impl Open {
    pub fn new(port: Arc<Port>) -> Self {
        static NEXT: AtomicI64 = AtomicI64::new(0);
        let number = NEXT.fetch_add(1, Relaxed);
        PORTS.write().expect("no panic under this lock").insert(number, port);
        Self(number)
    }
}

impl Drop for Open {
    fn drop(&mut self) {
        PORTS.write().expect("no panic under this lock").remove(&self.0);
    }
}

/// An error becomes an exception.
fn with<T: Default>(
    env: &mut Env<'_>,
    port: jlong,
    call: impl FnOnce(&Port) -> anyhow::Result<T>,
) -> Result<T> {
    let port = PORTS.read().expect("no panic under this lock").get(&port).cloned();
    let outcome = port.map_or_else(|| Ok(T::default()), |it| call(&it));
    outcome.map_err(|error| env.throw(format!("{error:#}")).err().unwrap_or(Error::JavaException))
}

pub fn register(env: &mut Env<'_>) -> Result<()> {
    const METHODS: &[NativeMethod] = &[
        native_method! { static fn send(port: jlong, outlet: jint, parcel: [jbyte], length: jint) -> jint },
        native_method! { static fn flush(port: jlong, entries: [jlong], length: jint) -> jboolean },
        native_method! { static fn reserve(port: jlong, number: jint) -> jlong },
        native_method! { static fn settled(port: jlong) -> [jlong] },
        native_method! { static fn receive(port: jlong) -> [jbyte] },
        native_method! { static fn poll(port: jlong, nanos: jlong, is_held: jboolean) -> jint },
    ];
    // SAFETY: the macro checks each function against its signature, and the JVM each signature against the class.
    unsafe { env.register_native_methods(jni_str!("ardea/storm/Port"), METHODS) }
}

fn send(
    env: &mut Env<'_>,
    _: JClass<'_>,
    port: jlong,
    outlet: jint,
    parcel: JByteArray<'_>,
    length: jint,
) -> Result<jint> {
    let mut bytes = vec![0; length as usize];
    parcel.get_region(env, 0, &mut bytes)?;
    let bytes = Vec::from_iter(bytes.into_iter().map(i8::cast_unsigned));
    with(env, port, |it| it.send(outlet as usize, &bytes))
}

fn flush(
    env: &mut Env<'_>,
    _: JClass<'_>,
    port: jlong,
    entries: JLongArray<'_>,
    length: jint,
) -> Result<jboolean> {
    let mut numbers = vec![0; length as usize];
    entries.get_region(env, 0, &mut numbers)?;
    let (tally, entries) = numbers.split_first_chunk().expect("a tally before the entries");
    let [received, emitted, failed, errors, complete_ms] = tally.map(i64::cast_unsigned);
    let entries = entries.as_chunks().0.iter().map(|&[root, edges]| (root as u64, edges as u64));
    with(env, port, |it| {
        it.flush(&Tally { received, emitted, failed, errors, complete_ms }, entries)
    })
}

fn reserve(env: &mut Env<'_>, _: JClass<'_>, port: jlong, number: jint) -> Result<jlong> {
    with(env, port, |it| Ok(it.reserve(number as u32) as jlong))
}

fn settled<'a>(env: &mut Env<'a>, _: JClass<'a>, port: jlong) -> Result<JLongArray<'a>> {
    let numbers = with(env, port, |it| Ok(it.settled()))?;
    let array = env.new_long_array(numbers.len())?;
    array.set_region(env, 0, &numbers).map(|()| array)
}

fn receive<'a>(env: &mut Env<'a>, _: JClass<'a>, port: jlong) -> Result<JByteArray<'a>> {
    with(env, port, Port::receive)?
        .map_or(Ok(JByteArray::null()), |it| env.byte_array_from_slice(&it))
}

fn poll(
    env: &mut Env<'_>,
    _: JClass<'_>,
    port: jlong,
    nanos: jlong,
    is_held: jboolean,
) -> Result<jint> {
    with(env, port, |it| it.poll(Duration::from_nanos(nanos.max(0) as u64), is_held))
}
