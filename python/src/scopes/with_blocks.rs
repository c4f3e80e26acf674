//! Every `with` of onestream's. Each block ends its own scope, wherever it ends.
//!
//! `__exit__` is told only the object, which many open blocks can share. But Python looks `__exit__` up before
//! it calls `__enter__`, and so does `ExitStack`. So each look-up makes a new [`Exit`], and the `__enter__`
//! that follows on that thread leaves its scope's token with it. Calls that are made by hand have no such
//! pair, and end the thread's innermost scope of the same object.
//!
//! Both methods are native, so Ctrl-C cannot strike inside them. If it strikes between one of them and the block,
//! Python drops the `Exit` without calling it, and that ends the scope too.

use std::collections::BTreeMap;
use std::ffi::CStr;
use std::marker::PhantomData;

use onestream::__front::{self as front, Label, Labeller, Left};
use pyo3::exceptions::{PyGeneratorExit, PyTypeError};
use pyo3::prelude::*;
use slab::Slab;

use super::fastcall::{self, Callee, Class};
use super::{last_read, tasks};
use crate::interpreter::calls::tell_pyo3;
use crate::interpreter::errors::Raise;
use crate::interpreter::held::GilCell;
use crate::interpreter::hooks::{self, Hook};
use crate::interpreter::{interrupts, main_thread};

/// Tells the objects that can be entered from each other.
pub trait Labels: Send + Sync + 'static {
    /// The default label is that of an object whose `with` does nothing.
    fn of(object: &Bound<'_, PyAny>) -> PyResult<Label>;
}

/// What a block does once its scope has ended, on every way out. It is given the block's exception, or None.
pub type Ending = Box<dyn FnOnce(&Bound<'_, PyAny>) -> PyResult<()> + Send>;

const SPARES: usize = 8;

/// The state of one [`Exit`].
struct Pairing {
    /// The label of the object that it was looked up on, or the default if that was the class.
    bound_to: Label,
    thread: u64,
    scope: Option<Scope>,
}

struct Scope {
    token: u64,
    label: Label,
    /// What `Blocks::latest` was before.
    earlier: u64,
    has_ending: bool,
}

struct Blocks {
    all: Slab<Pairing>,
    /// Those that no `__enter__` has followed yet, oldest first.
    unpaired: Vec<usize>,
    /// The token of the open block that was entered last. One that ends while it is that is surely in order.
    latest: u64,
    /// How many scopes are open that were entered by hand. A look-up may then be meant for one of those.
    open_by_hand: usize,
    /// The functions and keys of blocks that have ended. Making one would cost as much as the scope itself.
    spares: Vec<(Py<PyAny>, usize)>,
    /// Those of the open blocks that have one. An object with an ending is entered only once at a time.
    endings: BTreeMap<Label, Ending>,
}

impl Blocks {
    #[inline(always)]
    fn keep_spare(&mut self, key: usize, function: &Bound<'_, PyAny>) {
        if self.spares.len() < SPARES {
            self.spares.push((function.clone().unbind(), key));
        }
    }

    /// Nearly every block ends in order, on its own thread, with nothing more to do. This gives the token of such a one.
    #[inline]
    fn end_plainly(&mut self, key: usize, thread: u64, function: &Bound<'_, PyAny>) -> Option<u64> {
        let block = &mut self.all[key];
        let Scope { token, label, earlier, has_ending: false } = *block.scope.as_ref()? else { return None };
        if token != self.latest || block.thread != thread || label != block.bound_to {
            return None;
        }
        (block.scope, self.latest) = (None, earlier);
        self.keep_spare(key, function);
        Some(token)
    }
}

static BLOCKS: GilCell<Blocks> = GilCell::new(Blocks {
    all: Slab::new(),
    unpaired: Vec::new(),
    latest: 0,
    open_by_hand: 0,
    spares: Vec::new(),
    endings: BTreeMap::new(),
});

#[inline(always)]
fn blocks<T>(py: Python<'_>, body: impl FnOnce(&mut Blocks) -> T) -> T {
    BLOCKS.with(py, body)
}

#[cold]
fn warn(py: Python<'_>, warning: Hook) -> PyResult<()> {
    hooks::call(py, warning, ()).map(drop)
}

/// Takes the `Exit` that was looked up for the scope that is about to be entered, if there is one.
#[inline]
fn take_unpaired(py: Python<'_>, label: Label) -> Option<usize> {
    let thread = main_thread::ident();
    blocks(py, |Blocks { all, unpaired, .. }| {
        let position = unpaired.iter().rposition(|key| all[*key].thread == thread)?;
        [Label::default(), label]
            .contains(&all[unpaired[position]].bound_to)
            .then(|| unpaired.swap_remove(position))
    })
}

/// For an `__enter__`. `open` opens the scope with the label that it is given, and returns its token.
#[inline(always)]
pub fn enter(
    py: Python<'_>,
    label: Label,
    open: impl FnOnce(Label) -> PyResult<(u64, Option<Ending>)>,
) -> PyResult<()> {
    let key = take_unpaired(py, label);
    tasks::isolate_running(py)?;
    let (token, ending) = open(Label { is_paired: key.is_some(), ..label })?;
    let has_ending = ending.is_some();
    if let Some(ending) = ending {
        let _dropped_unborrowed = blocks(py, |blocks| blocks.endings.insert(label, ending));
    }
    if let Err(interrupt) = interrupts::raise_deferred(py) {
        let left = front::leave(token).raise();
        return left.and(run_ending(label, interrupt.value(py))).and(Err(interrupt));
    }
    blocks(py, |Blocks { all, latest, open_by_hand, .. }| {
        *open_by_hand += usize::from(key.is_none());
        all.get_mut(key?)?.scope.replace(Scope {
            token,
            label,
            earlier: std::mem::replace(latest, token),
            has_ending,
        })
    });
    Ok(())
}

fn run_ending(label: Label, exception: &Bound<'_, PyAny>) -> PyResult<()> {
    blocks(exception.py(), |blocks| blocks.endings.remove(&label)).map_or(Ok(()), |ending| ending(exception))
}

#[inline]
fn leave(py: Python<'_>, scope: &Scope, for_main_thread: bool) -> onestream::Result<()> {
    blocks(py, |blocks| {
        if blocks.latest == scope.token {
            blocks.latest = scope.earlier;
        }
    });
    let left = front::leave(scope.token);
    last_read::forget(py);
    if for_main_thread {
        // Its frameworks go back at its next call of onestream, which it might never make.
        main_thread::soon(|_| front::innermost().map(drop).raise());
    }
    left
}

fn leave_by_hand(label: Label, exception: &Bound<'_, PyAny>) -> PyResult<()> {
    let py = exception.py();
    let left = match front::leave_labelled(label) {
        Ok(Left::NotFound) => front::leave_labelled(Label { is_paired: true, ..label }),
        left => blocks(py, |blocks| {
            blocks.open_by_hand = blocks.open_by_hand.saturating_sub(1);
            left
        }),
    };
    last_read::forget(py);
    if !matches!(left, Ok(Left::NotFound)) {
        run_ending(label, exception)?;
    }
    match left.raise()? {
        Left::InOrder => Ok(()),
        Left::OutOfOrder => warn(py, |hooks| &hooks.warn_of_generators),
        Left::NotFound => warn(py, |hooks| &hooks.warn_not_entered),
    }
}

/// The warning for a block whose last lines may have run under another scope, or on another thread.
#[cold]
fn misplaced(scope: &Scope, is_own_thread: bool) -> Option<Hook> {
    let innermost = Label { is_paired: false, ..front::innermost().ok()?.1 };
    if scope.label.by != Labeller::PythonStream || innermost == scope.label {
        None
    } else if !is_own_thread {
        Some(|hooks| &hooks.warn_of_threads)
    } else {
        (innermost.by == Labeller::PythonStream).then_some(|hooks| &hooks.warn_of_generators)
    }
}

#[inline(never)]
fn new_exit<L: Labels>(class: Class<'_, Exit<L>>) -> PyResult<(Bound<'_, PyAny>, usize)> {
    let key = blocks(class.py, |blocks| {
        blocks.all.insert(Pairing { bound_to: Label::default(), thread: 0, scope: None })
    });
    Ok((class.function(Exit(key, PhantomData))?, key))
}

/// What `__exit__` is for one `with` block.
pub struct Exit<L>(usize, PhantomData<L>);

impl<L: Labels> Callee for Exit<L> {
    const NAME: &CStr = c"onestream._native.__exit__";

    #[inline(always)]
    fn bind<'py>(class: Class<'py, Self>, object: Option<&Bound<'py, PyAny>>) -> PyResult<Bound<'py, PyAny>> {
        let (py, bound_to) = (class.py, object.map_or(Ok(Label::default()), L::of)?);
        let (spare, open_by_hand) = blocks(py, |blocks| (blocks.spares.pop(), blocks.open_by_hand));
        let spare = spare.map(|(function, key)| (function.into_bound(py), key));
        let (function, key) = match spare.filter(|(function, _)| fastcall::is_unshared(function)) {
            Some(spare) => spare,
            None => new_exit(class)?,
        };
        let may_pair =
            open_by_hand == 0 || hooks::call(py, |hooks| &hooks.is_about_to_enter, ())?.is_truthy()?;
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
                run_ending(scope.label, under_way.value(py))
                    .unwrap_or_else(|error| error.write_unraisable(py, None));
                under_way.restore(py);
            }
        });
    }
}

impl<L: Labels> Exit<L> {
    #[inline(always)]
    fn end(&self, function: &Bound<'_, PyAny>, arguments: &[Bound<'_, PyAny>]) -> PyResult<()> {
        let (py, thread) = (function.py(), main_thread::ident());
        let plain = blocks(py, |blocks| {
            (arguments.len() == 3).then(|| blocks.end_plainly(self.0, thread, function))?
        });
        let Some(token) = plain else { return tell_pyo3(py, || self.end_any(function, arguments)) };
        let left = front::leave(token);
        last_read::forget(py);
        left.raise().and_then(|()| interrupts::raise_deferred(py))
    }

    #[inline(never)]
    fn end_any(&self, function: &Bound<'_, PyAny>, arguments: &[Bound<'_, PyAny>]) -> PyResult<()> {
        let py = function.py();
        let (bound_to, thread) = blocks(py, |Blocks { all, .. }| (all[self.0].bound_to, all[self.0].thread));
        let (label, kind, exception) = match arguments {
            [kind, exception, _] => (bound_to, kind, exception),
            [object, kind, exception, _] if bound_to == Label::default() => (L::of(object)?, kind, exception),
            _ => return Err(PyTypeError::new_err("__exit__ takes an exception's type, value and traceback")),
        };
        let taken = blocks(py, |blocks| {
            let scope = blocks.all[self.0].scope.take_if(|scope| scope.label == label)?;
            blocks.keep_spare(self.0, function);
            Some((blocks.latest == scope.token, scope))
        });
        let Some((is_latest, scope)) = taken else {
            return if label == Label::default() { Ok(()) } else { leave_by_hand(label, exception) };
        };
        let is_own_thread = thread == main_thread::ident();
        // A generator that is closed runs no more of its block.
        let is_right = (is_latest && is_own_thread) || kind.is(py.get_type::<PyGeneratorExit>());
        let warning = if is_right { None } else { misplaced(&scope, is_own_thread) };
        let left = leave(py, &scope, !is_own_thread && main_thread::is(thread)).raise();
        left.and(run_ending(label, exception))?;
        interrupts::raise_deferred(py)?;
        warning.map_or(Ok(()), |warning| warn(py, warning))
    }
}
