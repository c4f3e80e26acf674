//! What the driver's callbacks leave out: a graph's edges and events, and a kernel's arguments.
//!
//! The nodes that a launch reports are the driver's own copies. They have edges, but no arguments, and nothing says
//! which captured node each one is. So the two are matched by their *signatures*: a hash of what a node is, and of
//! the signatures of the nodes that it waits for.
#![allow(unsafe_code)]

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ptr::null_mut;

use rustc_hash::{FxHashMap, FxHashSet};

use super::sys::{self, Driver, Handle};
use super::tensor_map::TensorMap;
use crate::trace::Site;

/// What a graph does beside its kernels, copies and fills.
#[derive(Clone, Default)]
pub struct Outline {
    /// It has graphs inside it, whose edges cannot be followed out, so its nodes are taken to run in turn.
    pub is_nested: bool,
    pub has_host_function: bool,
    pub waits_for: Vec<Handle>,
    pub records: Vec<Handle>,
    /// Its kernel nodes by signature, with `None` where several have the same and differ.
    pub kernels: FxHashMap<u64, Option<Captured>>,
}

/// What is known of a kernel node from its capture.
#[derive(Clone, Default, PartialEq)]
pub struct Captured {
    pub site: Option<Site>,
    pub maps: Vec<TensorMap>,
}

/// The result of a driver function that is first asked for a count, and then for that many handles.
fn listed(ask: impl Fn(*mut Handle, &mut usize) -> sys::Status) -> Option<Vec<Handle>> {
    let mut count = 0;
    (ask(null_mut(), &mut count) == 0).then_some(())?;
    let mut handles = vec![0; count];
    (count == 0 || ask(handles.as_mut_ptr(), &mut count) == 0).then_some(handles)
}

/// `describe` is given each kernel node, with its function and arguments.
///
/// # Safety
/// `graph` must be live.
pub unsafe fn outline(
    driver: &Driver,
    graph: Handle,
    describe: impl Fn(Handle, Handle, Passed) -> Captured,
) -> Outline {
    let (mut outline, mut reported, mut described) = (Outline::default(), Vec::new(), Vec::new());
    // SAFETY: the graph and its nodes are live, and each output is a local or has room for its count.
    unsafe {
        let nodes = listed(|nodes, count| (driver.cuGraphGetNodes)(graph, nodes, count));
        outline.is_nested = nodes.is_none();
        for node in nodes.unwrap_or_default() {
            let (mut kind, mut event) = (0, 0);
            (driver.cuGraphNodeGetType)(node, &mut kind);
            match kind {
                sys::KERNEL_NODE | sys::COPY_NODE | sys::FILL_NODE => {
                    let kernel = (kind == sys::KERNEL_NODE).then(|| kernel_of(driver, node)).flatten();
                    reported.push((node, kernel.map_or(0, |(function, _)| function)));
                    described.push(kernel.map(|(function, passed)| describe(node, function, passed)));
                }
                sys::CHILD_NODE | sys::CONDITIONAL_NODE => outline.is_nested = true,
                sys::HOST_NODE => outline.has_host_function = true,
                sys::WAIT_NODE if (driver.cuGraphEventWaitNodeGetEvent)(node, &mut event) == 0 => {
                    outline.waits_for.push(event)
                }
                sys::RECORD_NODE if (driver.cuGraphEventRecordNodeGetEvent)(node, &mut event) == 0 => {
                    outline.records.push(event)
                }
                _ => {}
            }
        }
        let signatures = edges(driver, &reported).map(|edges| signatures(&reported, &edges));
        for (signature, captured) in signatures.into_iter().flatten().zip(described) {
            outline
                .kernels
                .entry(signature)
                .and_modify(|twin| *twin = twin.take().filter(|twin| Some(twin) == captured.as_ref()))
                .or_insert(captured);
        }
    }
    outline
}

/// A node, and its function if it is a kernel.
pub type Listed = (Handle, Handle);

/// For each of `nodes`, the positions of those that it waits for, directly or through nodes that are not listed.
/// `None` unless all of those come before it.
///
/// # Safety
/// The nodes must be live.
pub unsafe fn edges(driver: &Driver, nodes: &[Listed]) -> Option<Vec<Vec<usize>>> {
    let positions: FxHashMap<Handle, usize> = nodes.iter().map(|(node, _)| *node).zip(0..).collect();
    let dependencies = |node| {
        listed(|found, count| {
            let mut edges = vec![0; *count];
            let edges = if found.is_null() { null_mut() } else { edges.as_mut_ptr() };
            // SAFETY: the node is live, and both arrays have room for the count.
            unsafe { (driver.cuGraphNodeGetDependencies_v2)(node, found, edges, count) }
        })
    };
    let of_node = |(position, (node, _)): (usize, &Listed)| {
        let (mut after, mut to_visit, mut visited) = (Vec::new(), dependencies(*node)?, FxHashSet::default());
        while let Some(next) = to_visit.pop() {
            match positions.get(&next) {
                Some(earlier) => after.push(Some(*earlier).filter(|earlier| *earlier < position)?),
                None if visited.insert(next) => to_visit.extend(dependencies(next)?),
                None => {}
            }
        }
        Some(after)
    };
    nodes.iter().enumerate().map(of_node).collect()
}

/// The two ways in which a launch can be given its arguments, as in `cuLaunchKernel`.
#[derive(Clone, Copy)]
pub struct Passed {
    pub each: *const *const u8,
    pub extra: *const usize,
}

/// The offset and the size of each parameter.
///
/// # Safety
/// `function` must be live.
pub unsafe fn parameters(driver: &Driver, function: Handle) -> Vec<(usize, usize)> {
    let parameter = |index| {
        let (mut offset, mut size) = (0, 0);
        // SAFETY: the function is live, and the outputs are locals.
        (unsafe { (driver.cuFuncGetParamInfo)(function, index, &mut offset, &mut size) } == 0)
            .then_some((offset, size))
    };
    (0..).map_while(parameter).collect()
}

impl Passed {
    /// # Safety
    /// These must be the arguments of a launch that the driver has accepted, for a function with `parameters`.
    pub unsafe fn arguments<'a>(self, parameters: &[(usize, usize)]) -> Vec<&'a [u8]> {
        const BUFFER_POINTER: usize = 1;
        const BUFFER_SIZE: usize = 2;
        // SAFETY: `each` has a pointer for every parameter. `extra` is pairs of a key and a value, up to a key of 0.
        unsafe {
            if !self.each.is_null() {
                let argument = |(index, (_, size)): (usize, &(usize, usize))| {
                    std::slice::from_raw_parts(*self.each.add(index), *size)
                };
                return parameters.iter().enumerate().map(argument).collect();
            }
            let pairs = (0..)
                .map(|pair| self.extra.wrapping_add(2 * pair))
                .take_while(|pair| !self.extra.is_null() && **pair != 0);
            let value = |key| pairs.clone().find(|pair| **pair == key).map(|pair| *pair.add(1));
            let Some((start, size)) = value(BUFFER_POINTER).zip(value(BUFFER_SIZE)) else {
                return Vec::new();
            };
            let buffer = std::slice::from_raw_parts(start as *const u8, *(size as *const usize));
            parameters.iter().filter_map(|(offset, size)| buffer.get(*offset..offset + size)).collect()
        }
    }
}

/// A kernel node's function and arguments, which are valid as long as the node.
///
/// # Safety
/// `node` must be live.
unsafe fn kernel_of(driver: &Driver, node: Handle) -> Option<(Handle, Passed)> {
    // SAFETY: all zeros are valid for the struct, and the node is live.
    unsafe {
        let mut found: sys::KernelParameters = std::mem::zeroed();
        let is_found = (driver.cuGraphKernelNodeGetParams_v2)(node, &mut found) == 0 && found.func != 0;
        is_found.then_some((found.func, Passed { each: found.kernelParams, extra: found.extra }))
    }
}

pub fn signatures(nodes: &[Listed], edges: &[Vec<usize>]) -> Vec<u64> {
    let mut signatures = Vec::<u64>::new();
    for ((_, function), after) in nodes.iter().zip(edges) {
        let mut hash = DefaultHasher::new();
        (
            function,
            after.iter().map(|earlier| signatures[*earlier]).collect::<std::collections::BTreeSet<_>>(),
        )
            .hash(&mut hash);
        signatures.push(hash.finish());
    }
    signatures
}

/// `None` if the stream does not capture. Otherwise the node that its next one would come after, if there is one.
///
/// # Safety
/// `stream` must be live.
pub unsafe fn last_captured(driver: &Driver, stream: Handle) -> Option<Option<Handle>> {
    let (mut status, mut nodes, mut edges, mut count) = (0, std::ptr::null(), std::ptr::null(), 0);
    // SAFETY: the outputs are locals, and the driver's list is valid until the next call on the stream.
    unsafe {
        let asked = (driver.cuStreamGetCaptureInfo_v3)(
            stream,
            &mut status,
            null_mut(),
            null_mut(),
            &mut nodes,
            &mut edges,
            &mut count,
        );
        (asked != 0 || status != 0).then(|| (asked == 0 && count == 1).then(|| *nodes))
    }
}
