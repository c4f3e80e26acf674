//! A launch of a kernel or of a graph. It gets a table as it begins, and is waited for and read back as its call
//! returns, where the driver holds no lock.
#![allow(unsafe_code)]

use std::sync::Mutex;
use std::time::{Duration, Instant};

use super::graph::{self, Passed};
use super::recorder::{Recorder, Stream};
use super::sys::{self, Handle};
use super::table::{MOST_KERNELS, Table, Touched};
use super::tensor_map::{self, TensorMap};
use crate::lock;
use crate::trace::{Access, Message, Node, Operation, Site, Unseen};

/// One operation of a launch.
struct Part {
    operation: Operation,
    node: Handle,
    /// 0 unless it is a kernel.
    function: Handle,
}

pub struct Launch {
    pub stream: Stream,
    context: Handle,
    /// The executable graph, if it is the launch of one.
    graph: Option<Handle>,
    /// `None` while no kernel has needed one.
    table: Option<Table>,
    is_held: bool,
    parts: Vec<Part>,
}

impl Launch {
    pub fn begin(recorder: &Recorder, context: Handle, stream: Handle, graph: Option<Handle>) -> Self {
        let stream = recorder.stream(context, stream);
        let is_held = recorder.state().holds.is_held(stream.holder());
        Self { stream, context, graph, table: None, is_held, parts: Vec::new() }
    }

    pub fn first_symbol(&self) -> &str {
        self.parts.first().map_or("", |part| &part.operation.site.name)
    }

    pub fn add_node(&mut self, node: Handle, operation: Operation) {
        self.parts.push(Part { operation, node, function: 0 });
    }

    /// # Safety
    /// `kernel` must be from the callback that is running.
    pub unsafe fn add_kernel(
        &mut self,
        recorder: &Recorder,
        node: Handle,
        kernel: &sys::Launch,
    ) -> Result<(), String> {
        // SAFETY: the driver gives a C string.
        let name = unsafe { sys::text(kernel.functionName) }.to_owned();
        let unseen = match () {
            () if recorder.skip.iter().any(|pattern| pattern.matches(&name)) => Some(Unseen::Skipped),
            () if recorder.state().unpatched_modules.contains(&kernel.module) => Some(Unseen::NotPatched),
            () if self.is_held => Some(Unseen::Held),
            () => (self.parts.len() >= MOST_KERNELS).then_some(Unseen::TableFull),
        };
        let (number, api) = (self.parts.len(), &recorder.api);
        let argument =
            if unseen.is_none() { self.table(recorder).map(|table| table.argument(number)) } else { Ok(0) };
        // A patched kernel faults without this, so it is set even if there is no table.
        // SAFETY: the handles are from this callback.
        let status = unsafe {
            (api.sanitizerSetLaunchCallbackData)(
                kernel.hLaunch,
                kernel.function,
                kernel.hStream,
                *argument.as_ref().unwrap_or(&0),
            )
        };
        let operation = Operation { site: Site { name, ..Site::default() }, unseen, ..Operation::default() };
        self.parts.push(Part { operation, node, function: kernel.function });
        argument.and_then(|argument| if argument == 0 { Ok(()) } else { api.check(status, "watch a launch") })
    }

    fn table(&mut self, recorder: &Recorder) -> Result<&Table, String> {
        let spare = || recorder.state().contexts.entry(self.context).or_default().spare_tables.pop();
        let table = self.table.take().or_else(spare);
        let table = table
            .map_or_else(|| Table::new(&recorder.api, recorder.layout, self.context, self.stream.key), Ok)?;
        Ok(self.table.insert(table))
    }

    /// Waits for it, and returns the messages that describe it. `site` has the library and the line of its call.
    ///
    /// # Safety
    /// `passed` must be the arguments of that call, if it is one that launches a kernel, and it must not have returned.
    pub unsafe fn finish(
        mut self,
        recorder: &Recorder,
        site: Site,
        passed: Option<Passed>,
    ) -> Result<Vec<Message>, String> {
        let (mut touched, mut is_full) = (Vec::new(), false);
        if let Some(mut table) = self.table.take() {
            let _waiting = Waiting::for_kernel(self.first_symbol());
            (touched, is_full) = table.collect(&recorder.api, self.stream.key, self.parts.len())?;
            recorder
                .understands_tensor_maps
                .get_or_init(|| tensor_map::is_understood(&recorder.driver, table.address));
            recorder.state().contexts.entry(self.context).or_default().spare_tables.push(table);
        }
        touched.resize_with(self.parts.len(), Touched::default);
        for (Part { operation, node, function }, touched) in self.parts.iter_mut().zip(touched) {
            operation.site.library.clone_from(&site.library);
            operation.site.line = site.line.clone().filter(|_| self.graph.is_none());
            if *function == 0 {
                continue;
            }
            // SAFETY: the function and the node are those of a launch whose call has not returned.
            let (function, arguments) = unsafe {
                let kernel = if self.graph.is_some() {
                    graph::kernel_of(&recorder.driver, *node)
                } else {
                    Some(*function).zip(passed)
                };
                kernel.map_or((0, Vec::new()), |(function, passed)| {
                    (function, passed.arguments(&recorder.parameters(function)))
                })
            };
            if let Some(captured) = self.graph.and_then(|_| {
                recorder.state().captured.get(&graph::fingerprint(function, &arguments)).cloned()
            }) {
                (operation.site.library, operation.site.line) = (captured.library, captured.line);
            }
            if operation.unseen.is_none() {
                describe(recorder, operation, touched, &arguments);
                operation.unseen = is_full.then_some(Unseen::TableFull).or(operation.unseen);
            }
        }
        // SAFETY: as above.
        Ok(unsafe { self.into_messages(recorder, site) })
    }

    unsafe fn into_messages(self, recorder: &Recorder, site: Site) -> Vec<Message> {
        let stream = self.stream.key();
        let Some(graph) = self.graph else {
            return self
                .parts
                .into_iter()
                .map(|part| Message::Run { stream, operation: part.operation, current: None })
                .collect();
        };
        let outline = recorder.state().graphs.get(&graph).cloned();
        let outline = outline.unwrap_or(graph::Outline { is_nested: true, ..Default::default() });
        let nodes: Vec<_> = self.parts.iter().map(|part| part.node).collect();
        // SAFETY: by the caller's contract, the nodes are live.
        let edges = (!outline.is_nested).then(|| unsafe { graph::edges(&recorder.driver, &nodes) }).flatten();
        let edges = edges.unwrap_or_else(|| {
            (0..nodes.len()).map(|node| node.checked_sub(1).into_iter().collect()).collect()
        });
        let nodes = self
            .parts
            .into_iter()
            .zip(edges)
            .map(|(part, after)| Node { operation: part.operation, after })
            .collect();
        // Its waits count from its start and its records from its end, which can hide a race but not invent one.
        let waits = outline.waits_for.iter().map(|event| Message::Wait { event: *event as u64, stream });
        let records = outline.records.iter().map(|event| Message::Record { event: *event as u64, stream });
        let to_host = outline.has_host_function.then_some(Message::HostSawStream { stream });
        waits
            .chain([Message::RunGraph { stream, line: site.line, nodes }])
            .chain(records)
            .chain(to_host)
            .collect()
    }
}

/// Gives a kernel its accesses: those that were seen, and those that its tensor maps imply.
fn describe(
    recorder: &Recorder,
    operation: &mut Operation,
    Touched { accesses, loads }: Touched,
    arguments: &[&[u8]],
) {
    let is_real = |map: &TensorMap| {
        [map.address, map.end() - 1].into_iter().all(|address| recorder.state().is_allocated(address))
    };
    let mut unloaded: Vec<_> =
        arguments.iter().flat_map(|argument| TensorMap::find_in(argument)).filter(is_real).collect();
    // One each, since a kernel that updates a matrix in place has two equal maps of it.
    for (loaded, _) in loads.iter().flatten() {
        unloaded.iter().position(|map| map == loaded).map(|position| unloaded.swap_remove(position));
    }
    let wrote = accesses.iter().any(|(access, _)| *access != Access::Read);
    operation.accesses = accesses;
    if loads.is_empty() && unloaded.is_empty() {
        operation.unseen = (!wrote).then_some(Unseen::NoWrite);
        return;
    }
    // In a kernel that does all else the plain way, what looks like a map is too likely to be something else.
    if recorder.understands_tensor_maps.get() != Some(&true) || (loads.is_empty() && wrote) {
        operation.unseen = Some(Unseen::TensorMap);
        return;
    }
    let reads = loads
        .iter()
        .map(|load| (Access::Read, load.as_ref().and_then(|(map, bounds)| map.extents(bounds.as_ref()))));
    for (access, extents) in reads.chain(unloaded.iter().map(|map| (Access::Write, map.extents(None)))) {
        operation.unseen = operation.unseen.or(extents.is_none().then_some(Unseen::TensorMap));
        operation.accesses.extend(extents.into_iter().flatten().map(|extent| (access, extent)));
    }
    operation.unseen = operation.unseen.or(unloaded.is_empty().then_some(Unseen::TensorMap));
    operation.is_estimate = true;
}

/// A kernel that waits for a later one never ends under the checker. This says so, since it cannot be mended.
struct Waiting(Instant);

static WAITS: Mutex<Vec<(Instant, String)>> = Mutex::new(Vec::new());

impl Waiting {
    const LONG: Duration = Duration::from_secs(30);

    fn for_kernel(symbol: &str) -> Self {
        static WATCHER: std::sync::Once = std::sync::Once::new();
        WATCHER.call_once(|| {
            _ = std::thread::Builder::new().name("onestream-check".to_owned()).spawn(Self::watch)
        });
        let since = Instant::now();
        lock(&WAITS).push((since, symbol.to_owned()));
        Self(since)
    }

    fn watch() {
        loop {
            std::thread::sleep(Duration::from_secs(5));
            for (_, symbol) in lock(&WAITS).extract_if(.., |(since, _)| since.elapsed() > Self::LONG) {
                let advice = format!(
                    "If it waits for work that is launched later, press Ctrl-C and pass --skip '{symbol}'"
                );
                let _ = std::io::Write::write_all(
                    &mut std::io::stderr(),
                    format!("onestream check: a kernel has run for 30 s. {advice}\n").as_bytes(),
                );
            }
        }
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        lock(&WAITS).retain(|(since, _)| *since != self.0);
    }
}
