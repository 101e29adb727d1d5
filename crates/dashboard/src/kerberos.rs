//! Accepts SPNEGO through MIT's GSSAPI library, which is loaded only where Kerberos is configured.
#![allow(unsafe_code)]

use std::ffi::{CString, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::ptr::null_mut;

use anyhow::{Context, Result, ensure};
use libloading::Library;

/// The flag of a client that has no name.
const ANONYMOUS: u32 = 64;

type Handle = *mut c_void;
type Out<T> = *mut T;

#[repr(C)]
struct Buffer(usize, *mut u8);

/// The minor status, the context, a credential, the token and channel bindings; then the client, the
/// mechanism, the reply, flags, a lifetime and a delegated credential.
type Accept = unsafe extern "C" fn(
    Out<u32>,
    Out<Handle>,
    Handle,
    *const Buffer,
    Handle,
    Out<Handle>,
    Out<Handle>,
    Out<Buffer>,
    Out<u32>,
    Out<u32>,
    Out<Handle>,
) -> u32;

pub struct Acceptor(Library);

impl Acceptor {
    pub fn new(keytab: &Path) -> Result<Self> {
        std::fs::File::open(keytab)
            .with_context(|| format!("can't read the keytab `{}`", keytab.display()))?;
        let path = CString::new(keytab.as_os_str().as_bytes())?;
        // SAFETY: the library is MIT's, and the function has this type and copies the path.
        unsafe {
            let library =
                Library::new("libgssapi_krb5.so.2").context("Kerberos needs `libgssapi_krb5`")?;
            library.get::<unsafe extern "C" fn(*const c_char) -> u32>(
                "krb5_gss_register_acceptor_identity",
            )?(path.as_ptr());
            Ok(Self(library))
        }
    }

    /// The principal that has sent a token, and the reply that proves this server to it.
    pub fn accept(&self, token: &[u8]) -> Result<(String, Vec<u8>)> {
        let (minor, mut context, mut client) = (&mut 0, null_mut(), null_mut());
        let (token, mut reply, mut name) = (
            Buffer(token.len(), token.as_ptr().cast_mut()),
            Buffer(0, null_mut()),
            Buffer(0, null_mut()),
        );
        // SAFETY: each function has its type in RFC 2744, where null is allowed as it is used here. The
        // token is only read, and what the library returns is copied and then given back to it.
        unsafe {
            let accept = self.0.get::<Accept>("gss_accept_sec_context")?;
            let show =
                self.0
                    .get::<unsafe extern "C" fn(Out<u32>, Handle, Out<Buffer>, Out<Handle>) -> u32>(
                        "gss_display_name",
                    )?;
            let free = self
                .0
                .get::<unsafe extern "C" fn(Out<u32>, Out<Buffer>) -> u32>("gss_release_buffer")?;
            let free_name = self
                .0
                .get::<unsafe extern "C" fn(Out<u32>, Out<Handle>) -> u32>("gss_release_name")?;
            let end =
                self.0.get::<unsafe extern "C" fn(Out<u32>, Out<Handle>, Out<Buffer>) -> u32>(
                    "gss_delete_sec_context",
                )?;
            let mut flags = 0;
            let status = accept(
                minor,
                &mut context,
                null_mut(),
                &token,
                null_mut(),
                &mut client,
                null_mut(),
                &mut reply,
                &mut flags,
                null_mut(),
                null_mut(),
            );
            let is_known = status == 0
                && flags & ANONYMOUS == 0
                && show(minor, client, &mut name, null_mut()) == 0;
            let [name, reply] = [name, reply].map(|mut it| {
                let bytes = if it.0 == 0 {
                    Vec::new()
                } else {
                    std::slice::from_raw_parts(it.1, it.0).to_vec()
                };
                free(minor, &mut it);
                bytes
            });
            free_name(minor, &mut client);
            end(minor, &mut context, null_mut());
            ensure!(
                is_known,
                "Kerberos has refused the ticket; run `kinit`, and use the host's name in the URL"
            );
            Ok((String::from_utf8(name)?, reply))
        }
    }
}
