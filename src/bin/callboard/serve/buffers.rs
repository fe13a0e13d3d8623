//! Bodies on their way in and out. The large ones share `server.max-buffered-bytes`, and a client
//! that stalls loses its part of that.

use std::error::Error;
use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Poll, ready};
use std::time::Duration;

use actix_web::HttpResponse;
use actix_web::body::{BodySize, BodyStream, BoxBody, MessageBody, SizedStream};
use actix_web::http::StatusCode;
use actix_web::web::{Bytes, Payload};
use futures_util::{Stream, StreamExt, TryStreamExt, stream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};
use tokio::time::{Instant, timeout, timeout_at};

use super::refusal::Refusal;

/// A body up to this size is not counted, and so is never refused. A larger reply is sent in slices
/// of this size.
pub const SMALL_BYTES: usize = 64 << 10;
/// How long a client may send or read nothing.
pub const STALL_TIME: Duration = Duration::from_secs(30);
/// How long it may read nothing while others take more than half of the room, or wait for it.
const STALL_TIME_WHEN_SHORT: Duration = Duration::from_secs(2);
/// The least that an upload must average, once it has had [`STALL_TIME`].
const LEAST_BYTES_PER_SECOND: u64 = 4096;
/// Events up to this size have room of their own, so that they never wait behind a much larger one.
const LARGEST_MEDIUM_EVENT: usize = 1 << 20;
/// The bytes of medium events that may be on their way out, for all streams together.
const ROOM_FOR_MEDIUM_EVENTS: u32 = 4 << 20;
/// The same for larger ones.
const ROOM_FOR_LARGE_EVENTS: u32 = 16 << 20;

pub struct Buffers {
    limit: usize,
    held: AtomicUsize,
    medium_events: Arc<Semaphore>,
    large_events: Arc<Semaphore>,
}

/// An event's part of the room for events of its size, with a permit for each byte. An event that waits
/// takes all the free permits, so none being free shows that one waits.
pub type EventRoom = OwnedSemaphorePermit;

/// One body's part of the room. Dropping it frees that.
pub struct Room {
    buffers: Arc<Buffers>,
    bytes: usize,
}

impl Buffers {
    pub fn new(limit: usize) -> Arc<Self> {
        // The extra permit keeps a room that is just full from looking as if an event waited.
        let [medium_events, large_events] = [ROOM_FOR_MEDIUM_EVENTS, ROOM_FOR_LARGE_EVENTS]
            .map(|bytes| Arc::new(Semaphore::new(bytes as usize + 1)));
        Arc::new(Self { limit, held: 0.into(), medium_events, large_events })
    }

    /// Returns the event if it may be sent now, with its room in `room` if it is large. Otherwise it
    /// drops the event, so that waiting takes no memory, waits for room, puts that in `room` and returns
    /// `None`. The caller then reads the event again, and calls this with the same `room`.
    pub async fn admit_event(&self, json: Bytes, room: &mut Option<EventRoom>) -> Option<Bytes> {
        if json.len() <= SMALL_BYTES {
            return Some(json);
        }
        let events = if json.len() <= LARGEST_MEDIUM_EVENT {
            &self.medium_events
        } else {
            &self.large_events
        };
        let needed = json.len().min(ROOM_FOR_LARGE_EVENTS as usize) as u32;
        let free_now = || events.clone().try_acquire_many_owned(needed).ok();
        *room = room.take().filter(|room| room.num_permits() >= needed as usize).or_else(free_now);
        if room.is_some() {
            return Some(json);
        }
        drop(json);
        *room = events.clone().acquire_many_owned(needed).await.ok();
        None
    }

    pub fn room(self: &Arc<Self>) -> Room {
        Room { buffers: self.clone(), bytes: 0 }
    }

    /// Has a large reply counted until it is sent. One that `may_refuse` gets a 429 if it does not fit.
    pub fn send(self: &Arc<Self>, response: HttpResponse, may_refuse: bool) -> HttpResponse {
        match response.body().size() {
            BodySize::Sized(bytes) if bytes > SMALL_BYTES as u64 => {
                let fits = self.room().grow_to(bytes as usize);
                match fits.err().filter(|_| may_refuse) {
                    Some(refusal) => refusal.response(),
                    None => response.map_body(|_, body| {
                        BoxBody::new(SizedStream::new(bytes, self.paced(body)))
                    }),
                }
            }
            BodySize::Stream => {
                response.map_body(|_, body| BoxBody::new(BodyStream::new(self.paced(body))))
            }
            _ => response,
        }
    }

    /// Passes on a body's chunks. actix would copy a large one whole into its buffer, and keep that for
    /// as long as the client stays connected.
    fn paced(self: &Arc<Self>, mut body: BoxBody) -> impl Stream<Item = Chunk> + use<> {
        let buffers = self.clone();
        let chunks = stream::poll_fn(move |cx| Pin::new(&mut body).poll_next(cx));
        let pace = move |chunk: Bytes| match chunk.len() {
            ..=SMALL_BYTES => stream::iter([Ok(chunk)]).left_stream(),
            _ => buffers.slices(chunk, None).right_stream(),
        };
        chunks.map_ok(pace).try_flatten()
    }

    /// A task holds the chunk and any room that it has as an event, since nothing polls the body of a
    /// client that has stopped reading.
    pub fn slices(
        self: &Arc<Self>,
        chunk: Bytes,
        event_room: Option<EventRoom>,
    ) -> impl Stream<Item = Chunk> + use<> {
        let mut unsent = chunk.len();
        let mut room = self.room();
        room.take(unsent);
        let (sender, mut slices) = mpsc::channel(1);
        tokio::spawn(async move {
            for slice in chunk.chunks(SMALL_BYTES) {
                tokio::select! {
                    Ok(place) = sender.reserve() => place.send(Bytes::copy_from_slice(slice)),
                    () = sender.closed() => return,
                    () = room.until_stalled(event_room.as_ref()) => return,
                }
            }
        });
        stream::poll_fn(move |cx| {
            let Some(slice) = ready!(slices.poll_recv(cx)) else {
                let was_cut = std::mem::take(&mut unsent) > 0;
                return Poll::Ready(
                    was_cut.then(|| Err(io::Error::from(io::ErrorKind::TimedOut).into())),
                );
            };
            unsent -= slice.len();
            Poll::Ready(Some(Ok(slice)))
        })
    }
}

pub type Chunk = Result<Bytes, Box<dyn Error>>;

impl Room {
    /// Takes room for `bytes` in all. The only large body fits whatever its size.
    pub fn grow_to(&mut self, bytes: usize) -> Result<(), Refusal> {
        let Buffers { limit, held, .. } = &*self.buffers;
        let others = held.load(Ordering::Relaxed) - self.bytes;
        if bytes > SMALL_BYTES && others > 0 && others.saturating_add(bytes) > *limit {
            let error =
                format!("other bodies leave no room within server.max-buffered-bytes ({limit})");
            return Err(Refusal::new(StatusCode::TOO_MANY_REQUESTS, error));
        }
        self.take(bytes);
        Ok(())
    }

    /// Reads a request's body into this room.
    pub async fn receive(&mut self, mut upload: Payload, limit: usize) -> Result<Bytes, Refusal> {
        let began = Instant::now();
        let mut body = Ok(Vec::new());
        let mut received = 0;
        loop {
            let earned = Duration::from_secs(received as u64 / LEAST_BYTES_PER_SECOND);
            let deadline = Instant::now().min(began + earned) + STALL_TIME;
            let piece = timeout_at(deadline, upload.next()).await.map_err(|_| {
                Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body did not come in time")
            })?;
            let Some(piece) = piece.transpose().map_err(Refusal::bad_request)? else {
                return body.map(Bytes::from);
            };
            received += piece.len();
            if received > limit {
                return Err(too_large(limit));
            }
            // A refused body is still read to its end, or most clients would not see the refusal.
            body = body.and_then(|mut body: Vec<u8>| {
                self.grow_to(received).inspect_err(|_| self.take(0))?;
                body.extend_from_slice(&piece);
                Ok(body)
            });
        }
    }

    fn take(&mut self, bytes: usize) {
        let bytes = if bytes > SMALL_BYTES { bytes } else { 0 };
        self.buffers.held.fetch_add(bytes, Ordering::Relaxed);
        self.buffers.held.fetch_sub(std::mem::replace(&mut self.bytes, bytes), Ordering::Relaxed);
    }

    async fn until_stalled(&self, event_room: Option<&EventRoom>) {
        let Buffers { limit, held, .. } = &*self.buffers;
        let until_short = async {
            loop {
                tokio::time::sleep(STALL_TIME_WHEN_SHORT).await;
                let others = held.load(Ordering::Relaxed) - self.bytes;
                let has_a_queue = |room: &EventRoom| room.semaphore().available_permits() == 0;
                if others > limit / 2 || event_room.is_some_and(has_a_queue) {
                    break;
                }
            }
        };
        let _ = timeout(STALL_TIME, until_short).await;
    }
}

impl Drop for Room {
    fn drop(&mut self) {
        self.take(0);
    }
}

pub fn too_large(limit: usize) -> Refusal {
    let error = format!("the body is larger than server.max-body-bytes ({limit})");
    Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, error)
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn large_events_wait_for_room_and_smaller_ones_go_past_them() {
        let buffers = Buffers::new(1 << 30);
        let large = Bytes::from(vec![b' '; ROOM_FOR_LARGE_EVENTS as usize / 2]);
        let admit_now = |json: &Bytes| {
            let mut room = None;
            buffers.admit_event(json.clone(), &mut room).now_or_never().flatten().map(|_| room)
        };
        let first = admit_now(&large).unwrap().unwrap();
        let _second = admit_now(&large).unwrap().unwrap();

        let mut room = None;
        let mut third = Box::pin(buffers.admit_event(large.clone(), &mut room));
        assert!((&mut third).now_or_never().is_none());
        assert_eq!(buffers.large_events.available_permits(), 0);
        assert!(matches!(admit_now(&"{}".into()), Some(None)));
        assert!(admit_now(&vec![b' '; LARGEST_MEDIUM_EVENT].into()).is_some());

        drop(first);
        assert!(third.await.is_none());
        assert!(buffers.admit_event(large, &mut room).await.is_some());
    }

    #[tokio::test(start_paused = true)]
    async fn an_event_that_is_never_read_gives_its_room_back() {
        let buffers = Buffers::new(1 << 30);
        let large = Bytes::from(vec![b' '; ROOM_FOR_LARGE_EVENTS as usize]);
        let mut room = None;
        let json = buffers.admit_event(large.clone(), &mut room).await.unwrap();
        let _unread = buffers.slices(json, room.take());
        let waited = timeout(STALL_TIME / 2, buffers.admit_event(large, &mut room)).await;
        assert!(waited.is_ok() && room.is_some());
    }
}
