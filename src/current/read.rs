//! The one answer to "which stream is current".
#![allow(unsafe_code)]

use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::rc::Rc;

use super::frameworks::{self, Attached};
use super::thread::{self, Choice};
use super::{handover, recent};
use crate::runtime::host::{self, Host};
use crate::runtime::{DeviceState, Provider};
use crate::{Result, Stream, process};

/// The stream that was current when it was read. It keeps that stream alive and stays on its thread, which
/// is what makes it cheap; [`to_stream`](Self::to_stream) gives a handle that can be sent.
pub struct Current<S = Stream> {
    pub(crate) stream: Rc<Stream>,
    typed: PhantomData<S>,
}

impl<S> Current<S> {
    #[inline]
    pub(crate) fn retype<T>(self) -> Current<T> {
        Current { stream: self.stream, typed: PhantomData }
    }

    /// An ordinary handle to the stream.
    pub fn to_stream(&self) -> S
    where
        Self: Deref<Target = S>,
        S: Clone,
    {
        S::clone(self)
    }
}

impl Deref for Current {
    type Target = Stream;

    #[inline]
    fn deref(&self) -> &Stream {
        &self.stream
    }
}

impl<S> fmt::Debug for Current<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stream.fmt(f)
    }
}

impl<S> AsRef<Stream> for Current<S> {
    fn as_ref(&self) -> &Stream {
        &self.stream
    }
}

impl<S, Other: AsRef<Stream>> PartialEq<Other> for Current<S> {
    fn eq(&self, other: &Other) -> bool {
        *self.stream == *other.as_ref()
    }
}

impl Provider {
    /// The current stream of its device `index`.
    #[inline]
    pub(crate) fn current_stream(&self, index: usize) -> Result<Current> {
        let stream = recent::get(self, index).map_or_else(|| self.look_up(index), Ok)?;
        Ok(Current { stream, typed: PhantomData })
    }

    #[inline(never)]
    fn look_up(&self, index: usize) -> Result<Rc<Stream>> {
        let device = self.runtime()?.device(Some(index))?;
        // SAFETY: a settled answer is in the thread's slot, and `thread::with` forgets it before any change.
        device.answer(|epoch, settled| unsafe { recent::keep(self, device, epoch, settled) })
    }
}

impl DeviceState {
    /// Its current stream on this thread. A warm read takes no lock and writes only this thread's memory.
    #[inline(always)]
    pub fn current_stream(&'static self) -> Result<Current> {
        Ok(Current { stream: self.answer(|_, _| {})?, typed: PhantomData })
    }

    /// The id alone, for a guest to check its cached answer by.
    #[inline]
    pub(crate) fn current_id(&'static self) -> Result<u64> {
        let settled =
            thread::settled_id(self.slot, self.process_stream.epoch()).filter(|_| !process::forked());
        settled.map_or_else(|| self.read_id(), Ok)
    }

    #[inline(never)]
    fn read_id(&'static self) -> Result<u64> {
        Ok(self.current_stream()?.id().get())
    }

    #[inline(always)]
    fn answer(&'static self, if_settled: impl FnOnce(u64, &Rc<Stream>)) -> Result<Rc<Stream>> {
        let epoch = self.process_stream.epoch();
        match thread::cached(self.slot) {
            Some((stream, settled)) if settled == epoch && !process::forked() => {
                if_settled(epoch, &stream);
                Ok(stream)
            }
            Some((stream, _)) if self.host_agrees(&stream) => Ok(stream),
            _ => self.look_again(epoch),
        }
    }

    /// Whether this copy is a guest, and its host gives the same answer. A failure shows on the second look.
    #[inline(always)]
    fn host_agrees(&self, answer: &Stream) -> bool {
        let (Some(&device), Some(host)) = (self.hosted.get(), host::get()) else { return false };
        host.current_id(device).is_ok_and(|id| id == answer.0.facts.id)
    }

    #[cold]
    fn fetch(&'static self, host: &dyn Host) -> Result<Rc<Stream>> {
        self.hosted.get_or_try_init(|| host.device_handle(self.device()))?;
        Ok(self.remember(host.current_stream(self.device())?, 0, 0, false))
    }

    #[inline(never)]
    fn look_again(&'static self, epoch: u64) -> Result<Rc<Stream>> {
        process::check_not_forked()?;
        if let Some(host) = host::get() {
            return self.fetch(host);
        }
        let answer = match frameworks::any() {
            true => self.follow_frameworks(epoch),
            false => self.own_answer().map(|stream| self.remember(stream, epoch, 0, false)),
        };
        answer.map_err(|error| self.blame(error, "get_current_stream"))
    }

    fn remember(&self, stream: Stream, settled: u64, followed: u64, led: bool) -> Rc<Stream> {
        let answer = Rc::new(stream);
        let _dropped_unborrowed = thread::with(|thread| {
            let slot = thread.slot(self);
            (slot.settled, slot.followed, slot.led) = (settled, followed, led);
            slot.answer.replace(answer.clone())
        });
        answer
    }

    fn follow_frameworks(&'static self, epoch: u64) -> Result<Rc<Stream>> {
        let serving = frameworks::serving(self);
        if serving.is_empty() {
            return Ok(self.remember(self.own_answer()?, epoch, 0, false));
        }
        let mut leader = self.leader(&serving)?;
        let cached = thread::with(|thread| {
            let slot = thread.slot(self);
            let agrees =
                |answer: &&Rc<Stream>| leader.map_or(!slot.led, |(_, raw)| raw == answer.0.facts.raw.handle);
            slot.answer.as_ref().filter(|_| slot.followed == epoch).filter(agrees).cloned()
        });
        if let Some(answer) = cached {
            return Ok(answer);
        }
        if handover::catch_up(self, &serving)? {
            leader = self.leader(&serving)?;
        }
        let own = self.own_answer()?;
        Ok(match leader {
            Some((attached, raw)) if raw != own.0.facts.raw.handle => {
                self.remember(self.adopt_held(attached, raw)?, 0, epoch, true)
            }
            _ => self.remember(own, 0, epoch, false),
        })
    }

    /// The first framework that this thread can reach, and its stream.
    #[inline]
    fn leader<'a>(&self, serving: &'a frameworks::Serving) -> Result<Option<(&'a Attached, usize)>> {
        for attached in serving.iter() {
            if let Some(raw) = attached.framework.current(self.device())? {
                return Ok(Some((attached, raw)));
            }
        }
        Ok(None)
    }

    pub(super) fn adopt_held(&'static self, attached: &Attached, raw: usize) -> Result<Stream> {
        let owner = attached.framework.owner(self.device())?;
        // SAFETY: a framework's current stream is live, and stays so, by the contract of `Framework`.
        let stream = unsafe { self.adopt(raw, owner) }?;
        stream.check_on(self, "get_current_stream").map(|()| stream)
    }

    /// The answer if no framework were attached.
    pub(super) fn own_answer(&'static self) -> Result<Stream> {
        let chosen = thread::with(|thread| match thread.scopes.iter().rfind(|entry| entry.decides(self)) {
            Some(entry) => entry.choice.clone(),
            None => thread.slot(self).setting.clone().map_or(Choice::Process, Choice::Stream),
        });
        self.stream_of(chosen)
    }

    pub(super) fn stream_of(&'static self, choice: Choice) -> Result<Stream> {
        match choice {
            Choice::Stream(stream) => Ok(stream),
            _ => self.process_stream.get().map_or_else(|| self.default_stream().cloned(), Ok),
        }
    }

    /// Lets go of this thread's cached answer, so that it keeps no stream alive.
    pub(crate) fn forget_answer(&self) {
        drop(thread::with(|thread| thread.forget_answer(self)));
    }
}
