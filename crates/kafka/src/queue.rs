//! One partition's messages, taken from librdkafka a batch at a time. `rdkafka` takes them one by one, with an
//! allocation, two reads of the clock and several locks for each.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_void};
use std::marker::PhantomData;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ardea_instance::Waker;
use rdkafka::bindings as native;
use rdkafka::consumer::Consumer as _;
use rdkafka::error::RDKafkaErrorCode as Code;

use crate::Consumer;

const BATCH: usize = 256;

/// What a consumer has fetched from a partition.
pub struct Queue {
    queue: NonNull<native::rd_kafka_queue_t>,
    /// The rest of the last batch, with the next at its end.
    taken: Vec<*mut native::rd_kafka_message_t>,
    waker: Box<Waker>,
    consumer: Arc<Consumer>,
}

// SAFETY: librdkafka's queues and messages may be used from any thread.
unsafe impl Send for Queue {}
// SAFETY: no method that takes a shared reference touches the messages.
unsafe impl Sync for Queue {}

/// A message, or news of the partition at an offset.
pub struct Message<'a>(NonNull<native::rd_kafka_message_t>, PhantomData<&'a Queue>);

unsafe extern "C" fn wake(_: *mut native::rd_kafka_t, waker: *mut c_void) {
    // SAFETY: a queue has this called with its own waker, and stops that before it drops it.
    unsafe { &*waker.cast::<Waker>() }.wake();
}

/// # Safety
/// Unless it is null, the pointer is to this many bytes, which outlive `'a`.
unsafe fn bytes<'a>(start: *const c_void, len: usize) -> Option<&'a [u8]> {
    // SAFETY: as above.
    (!start.is_null()).then(|| unsafe { std::slice::from_raw_parts(start.cast(), len) })
}

impl Queue {
    /// Splits it off, which must come before the partition is assigned. The waker hears when it has messages again.
    pub fn new(
        consumer: &Arc<Consumer>,
        topic: &str,
        partition: i32,
        waker: Waker,
    ) -> Option<Self> {
        let (client, topic) = (consumer.client().native_ptr(), CString::new(topic).ok()?);
        // SAFETY: the client and the name outlive the call.
        let queue =
            unsafe { native::rd_kafka_queue_get_partition(client, topic.as_ptr(), partition) };
        let (taken, waker) = (Vec::with_capacity(BATCH), Box::new(waker));
        let this = Self { queue: NonNull::new(queue)?, taken, waker, consumer: consumer.clone() };
        // SAFETY: the queue is valid, and the waker stays where it is until `drop` has ended the calls.
        unsafe {
            native::rd_kafka_queue_forward(queue, ptr::null_mut());
            native::rd_kafka_queue_cb_event_enable(
                queue,
                Some(wake),
                (&raw const *this.waker).cast_mut().cast(),
            );
        }
        Some(this)
    }

    /// The offset after a partition's last message, as the broker last gave it.
    pub fn end(&self, topic: &str, partition: i32) -> Option<i64> {
        let (client, topic, mut range) =
            (self.consumer.client().native_ptr(), CString::new(topic).ok()?, (-1, -1));
        // SAFETY: all of these outlive the call.
        unsafe {
            native::rd_kafka_get_watermark_offsets(
                client,
                topic.as_ptr(),
                partition,
                &mut range.0,
                &mut range.1,
            )
        };
        (range.1 >= 0).then_some(range.1)
    }

    /// The next message, if it is here.
    #[inline]
    pub fn poll(&mut self) -> Option<Message<'_>> {
        if self.taken.is_empty() {
            // SAFETY: there is room for a batch, and the call says how much of it has been filled.
            unsafe {
                let count = native::rd_kafka_consume_batch_queue(
                    self.queue.as_ptr(),
                    0,
                    self.taken.as_mut_ptr(),
                    BATCH,
                );
                self.taken.set_len(count.max(0) as usize);
            }
            self.taken.reverse();
        }
        Some(Message(NonNull::new(self.taken.pop()?)?, PhantomData))
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the messages and the queue are this value's own, and their consumer is still there.
        unsafe {
            self.taken.iter().for_each(|&it| native::rd_kafka_message_destroy(it));
            native::rd_kafka_queue_cb_event_enable(self.queue.as_ptr(), None, ptr::null_mut());
            native::rd_kafka_queue_destroy(self.queue.as_ptr());
        }
    }
}

impl Message<'_> {
    #[inline]
    fn fields(&self) -> &native::rd_kafka_message_t {
        // SAFETY: it is valid until `drop`.
        unsafe { self.0.as_ref() }
    }

    /// The news, if it isn't a message.
    #[inline]
    pub fn error(&self) -> Option<Code> {
        (self.fields().err != native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR)
            .then(|| self.fields().err.into())
    }

    /// Its offset, or that of the partition's end.
    #[inline]
    pub fn offset(&self) -> i64 {
        self.fields().offset
    }

    /// Its value.
    #[inline]
    pub fn value(&self) -> Option<&[u8]> {
        // SAFETY: the message owns these bytes.
        unsafe { bytes(self.fields().payload, self.fields().len) }
    }

    /// Its key.
    pub fn key(&self) -> Option<&[u8]> {
        // SAFETY: the message owns these bytes.
        unsafe { bytes(self.fields().key, self.fields().key_len) }
    }

    /// Its time, in milliseconds.
    pub fn timestamp(&self) -> Option<i64> {
        // SAFETY: the message is valid, and the kind of time may be left out.
        Some(unsafe { native::rd_kafka_message_timestamp(self.0.as_ptr(), ptr::null_mut()) })
            .filter(|&it| it != -1)
    }

    /// Each header's name and value.
    pub fn headers(&self) -> Vec<(&CStr, Option<&[u8]>)> {
        let (mut headers, mut all) = (ptr::null_mut(), Vec::new());
        let (mut name, mut value, mut len) = (ptr::null(), ptr::null(), 0);
        let fine = native::rd_kafka_resp_err_t::RD_KAFKA_RESP_ERR_NO_ERROR;
        // SAFETY: the message owns its headers, and each pointer is used only after a call has set it.
        unsafe {
            let has_any =
                native::rd_kafka_message_headers(self.0.as_ptr(), &raw mut headers) == fine;
            while has_any
                && native::rd_kafka_header_get_all(
                    headers,
                    all.len(),
                    &raw mut name,
                    &raw mut value,
                    &raw mut len,
                ) == fine
            {
                all.push((CStr::from_ptr(name), bytes(value, len)));
            }
        }
        all
    }
}

impl Drop for Message<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: it is this value's own, and isn't used again.
        unsafe { native::rd_kafka_message_destroy(self.0.as_ptr()) }
    }
}
