//! `with stream:` and `with device(...):`. Each block ends its own scope, wherever it ends.
//!
//! `__exit__` is told only the object, which many open blocks can share. But Python looks `__exit__` up before
//! it calls `__enter__`, and so does `ExitStack`. So each look-up makes a new [`Exit`], and the `__enter__`
//! that follows on that thread leaves its scope's token with it. Calls that are made by hand have no such
//! pair, and end the thread's innermost scope of the same object.

use std::ffi::CStr;

use onestream::__front::{self as front, Label, Left};
use pyo3::exceptions::{PyGeneratorExit, PyTypeError};
use pyo3::intern;
use pyo3::prelude::*;
use slab::Slab;

use crate::calls::{call, call_python, discard, tell_pyo3};
use crate::devices::{self, Argument};
use crate::errors::Raise;
use crate::fastcall::{self, Callee, Class};
use crate::held::{Held, Shared};
use crate::stream::Stream;
use crate::tasks::{self, Task};
use crate::{current, frames, interrupts, main_thread};

/// Set in the label of a scope that has an `Exit`, so that a call by hand prefers the others. C's labels are odd.
const PAIRED: usize = 2;
/// Set in the label of a stream. A device's label is an address, which never has it.
const OF_STREAM: usize = 4;
const SPARES: usize = 8;

/// The state of one [`Exit`].
struct Block {
    /// The label of the object that it was looked up on, or 0 if that was the class.
    bound_to: usize,
    thread: u64,
    scope: Option<Scope>,
}

struct Scope {
    token: u64,
    label: Label,
    /// What `Blocks::latest` was before.
    earlier: u64,
    /// From `onestream._overlap`: call it at the end, and it warns if other tasks have seen this scope.
    check: Option<Held>,
}

struct Blocks {
    all: Slab<Block>,
    /// Those that no `__enter__` has followed yet, oldest first.
    unpaired: Vec<usize>,
    /// The token of the open block that was entered last. One that ends while it is that is surely in order.
    latest: u64,
    /// How many scopes are open that were entered by hand. A look-up may then be meant for one of those.
    open_by_hand: usize,
    /// The functions and keys of blocks that have ended. Making one would cost as much as the scope itself.
    spares: Vec<(Py<PyAny>, usize)>,
}

impl Blocks {
    #[inline(always)]
    fn keep_spare(&mut self, key: usize, function: &Bound<'_, PyAny>) {
        if self.spares.len() < SPARES {
            self.spares.push((function.clone().unbind(), key));
        }
    }

    /// Nearly every block ends in order, on its own thread, with nothing to check. This gives the token of such a one.
    #[inline]
    fn end_plainly(&mut self, key: usize, thread: u64, function: &Bound<'_, PyAny>) -> Option<u64> {
        let block = &mut self.all[key];
        let Scope { token, label, earlier, check: None } = *block.scope.as_ref()? else { return None };
        if token != self.latest || block.thread != thread || label.object != block.bound_to {
            return None;
        }
        (block.scope, self.latest) = (None, earlier);
        self.keep_spare(key, function);
        Some(token)
    }
}

static BLOCKS: Shared<Blocks> = Shared::new(Blocks {
    all: Slab::new(),
    unpaired: Vec::new(),
    latest: 0,
    open_by_hand: 0,
    spares: Vec::new(),
});

#[inline]
fn blocks<T>(py: Python<'_>, body: impl FnOnce(&mut Blocks) -> T) -> T {
    BLOCKS.with(py, body)
}

#[inline]
fn stream_label(stream: &onestream::Stream) -> usize {
    (stream.id().get() as usize * 8) | OF_STREAM
}

/// A device's context manager has its label as an attribute. It is 0 for one that does nothing.
#[inline(always)]
fn label_of(object: &Bound<'_, PyAny>) -> PyResult<usize> {
    match object.cast_exact::<Stream>() {
        Ok(stream) => Ok(stream_label(&stream.get().0)),
        Err(_) => object.getattr(intern!(object.py(), "_label"))?.extract(),
    }
}

#[cold]
fn warn(py: Python<'_>, function: &str) -> PyResult<()> {
    call_python(py, "_overlap", function, ()).map(drop)
}

/// Takes the `Exit` that was looked up for the scope that is about to be entered, if there is one.
#[inline]
fn take_unpaired(py: Python<'_>, label: usize) -> Option<usize> {
    let thread = main_thread::ident();
    blocks(py, |Blocks { all, unpaired, .. }| {
        let position = unpaired.iter().rposition(|key| all[*key].thread == thread)?;
        [0, label].contains(&all[unpaired[position]].bound_to).then(|| unpaired.swap_remove(position))
    })
}

#[inline]
fn enter(
    py: Python<'_>,
    label: usize,
    task: Option<Task>,
    open: impl FnOnce(Label) -> onestream::Result<u64>,
) -> PyResult<()> {
    let key = take_unpaired(py, label);
    let check = match task.filter(|task| !frames::isolates(task.id)) {
        Some(task) => look_for_overlap(py, task, label, key)?,
        None => None,
    };
    let object = if key.is_some() { label | PAIRED } else { label };
    let task = task.map_or(0, |task| task.id);
    let token = open(Label { object, task }).raise()?;
    if let Err(interrupt) = interrupts::raise_deferred(py) {
        return front::leave(token).raise().and(Err(interrupt));
    }
    let _dropped_unborrowed = blocks(py, |Blocks { all, latest, open_by_hand, .. }| {
        *open_by_hand += usize::from(key.is_none());
        let (block, label) = (all.get_mut(key?)?, Label { object: label, task });
        block.scope.replace(Scope { token, label, earlier: std::mem::replace(latest, token), check })
    });
    Ok(())
}

/// For a task that is not isolated, so that other tasks see its scope if it awaits inside.
#[inline(never)]
fn look_for_overlap(py: Python<'_>, task: Task, label: usize, key: Option<usize>) -> PyResult<Option<Held>> {
    let (_, open) = front::innermost().raise()?;
    if ![0, task.id].contains(&open.task) && open.object & !PAIRED != label && frames::running_frame() == 0 {
        warn(py, "warn_of_tasks")?;
    }
    if !(task.is_asyncio && key.is_some()) {
        return Ok(None);
    }
    let check = call_python(py, "_overlap", "watch", ())?;
    Ok((!check.is_none()).then(|| Held::new(check.unbind())))
}

/// `stream.__enter__`. It holds `None` for `Stream.__enter__`, which takes the stream as its argument.
pub struct Enter(Option<Py<Stream>>);

impl Callee for Enter {
    const NAME: &CStr = c"onestream._native.__enter__";

    #[inline(always)]
    fn bind<'py>(class: Class<'py, Self>, object: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let stream = object.map(|object| object.cast_exact::<Stream>()).transpose()?;
        class.function(Self(stream.map(|stream| stream.clone().unbind())))
    }

    #[inline(always)]
    fn call<'py>(
        &self,
        function: &Bound<'py, PyAny>,
        arguments: &[Bound<'py, PyAny>],
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = function.py();
        let object = match (&self.0, arguments) {
            (Some(object), []) => object.bind(py),
            (None, [object]) => object.cast_exact()?,
            _ => return Err(PyTypeError::new_err("__enter__ takes only its stream")),
        };
        let stream = &object.get().0;
        enter(py, stream_label(stream), tasks::current(py)?, |label| front::enter(stream, label))?;
        Ok(object.clone().into_any())
    }

    #[inline(always)]
    fn release(self, py: Python<'_>) {
        if let Some(stream) = self.0 {
            discard(stream.into_bound(py).into_any());
        }
    }
}

#[pyfunction]
pub fn enter_device(py: Python<'_>, device: Argument, label: usize) -> PyResult<()> {
    let device = devices::resolve(py, device)?;
    enter(py, label, None, |label| device.enter_labelled(label))
}

#[inline]
fn leave(py: Python<'_>, scope: &Scope, for_main_thread: bool) -> onestream::Result<()> {
    blocks(py, |blocks| {
        if blocks.latest == scope.token {
            blocks.latest = scope.earlier;
        }
    });
    let left = front::leave(scope.token);
    current::forget_last_read(py);
    if for_main_thread {
        // Its frameworks go back at its next call of onestream, which it might never make.
        main_thread::soon(|_| front::innermost().map(drop).raise());
    }
    left
}

fn leave_by_hand(py: Python<'_>, label: usize) -> PyResult<()> {
    let left = match front::leave_labelled(label) {
        Ok(Left::NotFound) => front::leave_labelled(label | PAIRED),
        left => blocks(py, |blocks| {
            blocks.open_by_hand = blocks.open_by_hand.saturating_sub(1);
            left
        }),
    };
    current::forget_last_read(py);
    match left.raise()? {
        Left::InOrder => Ok(()),
        Left::OutOfOrder => warn(py, "warn_of_generators"),
        Left::NotFound => warn(py, "warn_not_entered"),
    }
}

/// The warning for a block whose last lines may have run under another scope, or on another thread.
#[cold]
fn misplaced(scope: &Scope, is_own_thread: bool) -> Option<&'static str> {
    let (_, innermost) = front::innermost().ok()?;
    let is_of_stream = |label: usize| label & OF_STREAM != 0;
    match innermost.object & !PAIRED {
        _ if !is_of_stream(scope.label.object) => None,
        label if label == scope.label.object => None,
        _ if !is_own_thread => Some("warn_of_threads"),
        // Tasks that overlap have had a warning of their own.
        _ if ![0, scope.label.task].contains(&innermost.task) => None,
        label => is_of_stream(label).then_some("warn_of_generators"),
    }
}

/// The `__exit__` of streams and devices. Each look-up makes a new [`Exit`].
#[pyfunction]
pub fn exit_method(py: Python<'_>) -> PyResult<Bound<'_, PyAny>> {
    fastcall::method::<Exit>(py)
}

#[inline(never)]
fn new_exit(class: Class<'_, Exit>) -> PyResult<(Bound<'_, PyAny>, usize)> {
    let key = blocks(class.py, |blocks| blocks.all.insert(Block { bound_to: 0, thread: 0, scope: None }));
    Ok((class.function(Exit(key))?, key))
}

/// What `__exit__` is for one `with` block.
struct Exit(usize);

impl Callee for Exit {
    const NAME: &CStr = c"onestream._native.__exit__";

    #[inline(always)]
    fn bind<'py>(class: Class<'py, Self>, object: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let (py, bound_to) = (class.py, object.map_or(Ok(0), label_of)?);
        let (spare, open_by_hand) = blocks(py, |blocks| (blocks.spares.pop(), blocks.open_by_hand));
        let spare = spare.map(|(function, key)| (function.into_bound(py), key));
        let (function, key) = match spare.filter(|(function, _)| fastcall::is_unshared(function)) {
            Some(spare) => spare,
            None => new_exit(class)?,
        };
        let may_pair =
            open_by_hand == 0 || call_python(py, "_scopes", "is_about_to_enter", ())?.is_truthy()?;
        blocks(py, |Blocks { all, unpaired, .. }| {
            (all[key].bound_to, all[key].thread) = (bound_to, main_thread::ident());
            unpaired.extend(may_pair.then_some(key));
        });
        Ok(function)
    }

    #[inline(always)]
    fn call<'py>(
        &self,
        function: &Bound<'py, PyAny>,
        arguments: &[Bound<'py, PyAny>],
    ) -> PyResult<Bound<'py, PyAny>> {
        self.end(function, arguments).map(|()| function.py().None().into_bound(function.py()))
    }

    fn release(self, py: Python<'_>) {
        tell_pyo3(py, || {
            let block = blocks(py, |blocks| {
                blocks.unpaired.retain(|key| *key != self.0);
                blocks.all.remove(self.0)
            });
            // With an exception under way, an interrupt has struck between `__enter__` and the block. Without
            // one, an `ExitStack` has been dropped on purpose, and its scopes stay.
            if let Some(scope) = block.scope
                && let Some(under_way) = PyErr::take(py)
            {
                if let Err(error) = leave(py, &scope, main_thread::is(block.thread)) {
                    front::warn("leave a scope", &error);
                }
                under_way.restore(py);
            }
        });
    }
}

impl Exit {
    #[inline(always)]
    fn end(&self, function: &Bound<'_, PyAny>, arguments: &[Bound<'_, PyAny>]) -> PyResult<()> {
        let (py, thread) = (function.py(), main_thread::ident());
        let plain = blocks(py, |blocks| {
            (arguments.len() == 3).then(|| blocks.end_plainly(self.0, thread, function))?
        });
        let Some(token) = plain else { return tell_pyo3(py, || self.end_any(function, arguments)) };
        let left = front::leave(token);
        current::forget_last_read(py);
        left.raise().and_then(|()| interrupts::raise_deferred(py))
    }

    #[inline(never)]
    fn end_any(&self, function: &Bound<'_, PyAny>, arguments: &[Bound<'_, PyAny>]) -> PyResult<()> {
        let py = function.py();
        let (bound_to, thread) = blocks(py, |Blocks { all, .. }| (all[self.0].bound_to, all[self.0].thread));
        let (label, kind) = match arguments {
            [kind, _, _] => (bound_to, kind),
            [object, kind, _, _] if bound_to == 0 => (label_of(object)?, kind),
            _ => return Err(PyTypeError::new_err("__exit__ takes an exception's type, value and traceback")),
        };
        let taken = blocks(py, |blocks| {
            let scope = blocks.all[self.0].scope.take_if(|scope| scope.label.object == label)?;
            blocks.keep_spare(self.0, function);
            Some((blocks.latest == scope.token, scope))
        });
        let Some((is_latest, scope)) = taken else {
            return if label == 0 { Ok(()) } else { leave_by_hand(py, label) };
        };
        let is_own_thread = thread == main_thread::ident();
        // A generator that is closed runs no more of its block.
        let is_right = (is_latest && is_own_thread) || kind.is(py.get_type::<PyGeneratorExit>());
        let warning = if is_right { None } else { misplaced(&scope, is_own_thread) };
        leave(py, &scope, !is_own_thread && main_thread::is(thread)).raise()?;
        interrupts::raise_deferred(py)?;
        if let Some(check) = &scope.check {
            call(check.bind(py), ())?;
        }
        warning.map_or(Ok(()), |warning| warn(py, warning))
    }
}
