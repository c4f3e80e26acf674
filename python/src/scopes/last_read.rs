//! The objects that were last made for the current stream, since making one costs more than reading the stream.

use pyo3::prelude::*;

use crate::interpreter::calls::discard;
use crate::interpreter::held::GilCell;

type Key = (u64, usize);

/// An object, with the id of its stream and the identity of its handle. Two requests on one stream have handles of their own.
pub struct LastRead(GilCell<Option<(Key, Py<PyAny>)>>);

pub static OURS: LastRead = LastRead(GilCell::new(None));
pub static CUPYS: LastRead = LastRead(GilCell::new(None));

impl LastRead {
    #[inline]
    pub fn get_or_make<'py>(
        &self,
        py: Python<'py>,
        stream: &onestream::Stream,
        make: impl FnOnce() -> PyResult<Bound<'py, PyAny>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let id = (stream.id().get(), onestream::__front::identity(stream));
        let known = self
            .0
            .with(py, |last| last.as_ref().filter(|last| last.0 == id).map(|last| last.1.bind(py).clone()));
        known.map_or_else(|| make().inspect(|made| self.replace(py, Some((id, made.clone().unbind())))), Ok)
    }

    #[inline]
    fn replace(&self, py: Python<'_>, latest: Option<(Key, Py<PyAny>)>) {
        if let Some((_, object)) = self.0.replace(py, latest) {
            discard(object.into_bound(py));
        }
    }
}

/// Call it when the current stream changes, so that no stream is kept alive here.
#[inline(always)]
pub fn forget(py: Python<'_>) {
    for last in [&OURS, &CUPYS] {
        if last.0.with(py, |last| last.is_some()) {
            last.replace(py, None);
        }
    }
}
