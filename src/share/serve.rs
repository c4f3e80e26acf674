//! This copy as the host. Only guests call it, through the table, with handles that it gave them.
#![allow(unsafe_code)]

use std::path::PathBuf;

use crate::backend::Backend;
use crate::backend::names::Name;
use crate::current::frame::Frame;
use crate::current::frameworks::{self, Framework, Holding};
use crate::current::scopes::{self, Label, Left};
use crate::runtime::host::Host;
use crate::runtime::{DeviceState, registry};
use crate::stream::Owner;
use crate::{Device, Error, Result, Stream};

pub(super) struct ThisCopy;

fn frame<'a>(handle: usize) -> &'a mut Frame {
    // SAFETY: the handle is the box of `new_frame`, which its guest uses from one thread at a time.
    unsafe { &mut *(handle as *mut Frame) }
}

impl Host for ThisCopy {
    fn open(&self, name: Name) -> Result<(Name, bool, &'static dyn Backend)> {
        registry::find(name).map(|runtime| (runtime.name, runtime.is_plugin, runtime.backend))
    }

    fn offer(&self, name: Name, backend: &'static dyn Backend) -> Result<()> {
        registry::add(name, false, || Ok(backend)).map(drop)
    }

    fn load_plugin(&self, path: PathBuf) -> Result<Name> {
        Ok(registry::load_plugin(&path)?.name)
    }

    fn plugin_error(&self, index: usize) -> Result<Option<Error>> {
        Ok(registry::plugin_errors()?.into_iter().nth(index))
    }

    fn added_backend(&self, index: usize) -> Result<Option<Name>> {
        Ok(registry::added_backends()?.get(index).map(|runtime| runtime.name))
    }

    fn new_stream(&self, device: Device, priority: i32, blocking: bool) -> Result<Stream> {
        device.resolve()?.new_stream(priority.into(), blocking)
    }

    fn adopt(&self, device: Device, handle: usize, owner: Option<Owner>) -> Result<Stream> {
        // SAFETY: the guest's caller made the same promise to it.
        unsafe { device.resolve()?.adopt(handle, owner) }
    }

    fn default_stream(&self, device: Device) -> Result<Stream> {
        crate::default_stream(device)
    }

    fn lend(&self, stream: Stream) -> Result<()> {
        stream.lend()
    }

    fn release_unused(&self, device: Device) -> Result<()> {
        device.resolve()?.release_unused()
    }

    fn device_handle(&self, device: Device) -> Result<usize> {
        Ok(std::ptr::from_ref(device.resolve()?) as usize)
    }

    #[inline]
    fn current_id(&self, device_handle: usize) -> Result<u64> {
        // SAFETY: the handle is from `device_handle`, and devices live as long as the process.
        unsafe { &*(device_handle as *const DeviceState) }.current_id()
    }

    fn current_stream(&self, device: Device) -> Result<Stream> {
        Ok(crate::get_current_stream(device)?.to_stream())
    }

    fn set_for_thread(&self, device: Device, stream: Option<Stream>) -> Result<()> {
        device.resolve()?.set_for_thread(stream.as_ref())
    }

    fn set_for_process(&self, stream: Stream) -> Result<Stream> {
        crate::set_process_stream(&stream)
    }

    fn enter(&self, device: Device, stream: Option<Stream>, label: Label) -> Result<u64> {
        scopes::enter(device.resolve()?, stream.as_ref(), label)
    }

    fn leave(&self, token: u64) -> Result<()> {
        scopes::leave(token)
    }

    fn leave_labelled(&self, object: usize) -> Result<Left> {
        scopes::leave_labelled(object)
    }

    fn innermost(&self) -> Result<(Option<Stream>, Label)> {
        scopes::innermost()
    }

    fn new_frame(&self, stream: Option<Stream>) -> Result<usize> {
        Ok(Box::into_raw(Box::new(Frame::new(stream.as_ref())?)) as usize)
    }

    fn resume(&self, handle: usize) -> Result<()> {
        frame(handle).resume()
    }

    fn suspend(&self, handle: usize) -> Result<()> {
        frame(handle).suspend()
    }

    fn drop_frame(&self, handle: usize) -> Result<()> {
        // SAFETY: the handle is the box of `new_frame`, and its guest drops it once.
        drop(unsafe { Box::from_raw(handle as *mut Frame) });
        Ok(())
    }

    fn attach(&self, name: String, backend: Name, framework: Box<dyn Framework>) -> Result<()> {
        frameworks::attach(&name, backend.as_str(), framework)
    }

    fn attach_pytorch(&self) -> Result<()> {
        crate::frameworks::attach_pytorch()
    }

    fn detach(&self, name: String) -> Result<bool> {
        frameworks::detach(&name)
    }

    fn holding(&self, device: Device, index: usize) -> Result<Option<Holding>> {
        Ok(frameworks::status(device)?.into_iter().nth(index))
    }
}
