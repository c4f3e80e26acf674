//! An extension that is built apart from the wheel, with another PyO3 and with no backend of its own but cpu.

use std::hint::black_box;
use std::task::{Context, Waker};

use onestream::{Device, FutureExt, Stream};
use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

fn failed(error: onestream::Error) -> PyErr {
    PyRuntimeError::new_err(error.to_string())
}

fn read(device: &str) -> PyResult<usize> {
    Ok(onestream::get_current_stream(device).map_err(failed)?.raw() as usize)
}

#[pyfunction]
fn current(py: Python<'_>, device: &str, hold_gil: bool) -> PyResult<usize> {
    if hold_gil { read(device) } else { py.allow_threads(|| read(device)) }
}

/// Calls `body` with the handle of a new stream, inside a scope of it or a task on it.
#[pyfunction]
fn on_new_stream(device: &str, as_task: bool, body: &Bound<'_, PyAny>) -> PyResult<()> {
    let stream = Stream::new(device).map_err(failed)?;
    let call = || body.call1((stream.raw() as usize,)).map(drop);
    if !as_task {
        return stream.scope(call).map_err(failed)?;
    }
    match std::pin::pin!(async { call() }.on_stream(&stream)).poll(&mut Context::from_waker(Waker::noop())) {
        std::task::Poll::Ready(outcome) => outcome.map_err(failed)?,
        std::task::Poll::Pending => Err(PyRuntimeError::new_err("the task did not finish")),
    }
}

#[pyfunction]
fn set_new_stream(device: &str) -> PyResult<usize> {
    let stream = Stream::new(device).map_err(failed)?;
    onestream::set_current_stream(&stream).map(|_| stream.raw() as usize).map_err(failed)
}

#[pyfunction]
fn enqueue_panic(device: &str) -> PyResult<()> {
    let panic = || std::panic::resume_unwind(Box::new("from the extension"));
    onestream::get_current_stream(device).and_then(|stream| stream.enqueue(panic)).map_err(failed)
}

/// Fills a buffer on the current stream and reads one byte back.
#[pyfunction]
fn round_trip(device: &str, value: u8) -> PyResult<u8> {
    let run = || {
        let context = onestream::DeviceContext::get(device)?;
        let (mut buffer, mut host) =
            (context.allocator().device_buffer(4)?, context.allocator().host_buffer(4)?);
        context.stream()?.fill(&mut buffer, value)?;
        context.stream()?.copy(&buffer, &mut host)?;
        host.read().map(|bytes| bytes[0])
    };
    run().map_err(failed)
}

/// For the benchmark.
#[pyfunction]
fn read_many(device: &str, count: usize) -> PyResult<()> {
    let device: Device = device.parse().map_err(failed)?;
    (0..count)
        .try_for_each(|_| {
            onestream::get_current_stream(black_box(device)).map(|stream| _ = black_box(stream.raw()))
        })
        .map_err(failed)
}

#[pymodule]
fn second_extension(module: &Bound<'_, PyModule>) -> PyResult<()> {
    if std::env::var_os("JOIN_TOO_LATE").is_some() {
        read("cpu")?;
    }
    if std::env::var_os("NEVER_JOIN").is_none() {
        onestream::share::join_python().map_err(failed)?;
    }
    module.add_function(wrap_pyfunction!(current, module)?)?;
    module.add_function(wrap_pyfunction!(on_new_stream, module)?)?;
    module.add_function(wrap_pyfunction!(set_new_stream, module)?)?;
    module.add_function(wrap_pyfunction!(enqueue_panic, module)?)?;
    module.add_function(wrap_pyfunction!(round_trip, module)?)?;
    module.add_function(wrap_pyfunction!(read_many, module)?)
}
