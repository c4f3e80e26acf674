//! A launch of a kernel or of a graph. It gets a table as it begins, and is waited for and read back as its call
//! returns, where the driver holds no lock.
#![allow(unsafe_code)]

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::graph::{self, Passed};
use super::recorder::{Recorder, Stream};
use super::sys::{self, Handle};
use super::table::{Table, Touched};
use super::tensor_map::{self, TensorMap};
use crate::lock;
use crate::trace::{Access, Message, Node, Operation, Site, Unseen};

/// One operation of a launch.
struct Part {
    operation: Operation,
    node: Handle,
    /// 0 unless it is a kernel.
    function: Handle,
    /// What the patch knows a kernel of a graph by.
    grid: u16,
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
        self.parts.push(Part { operation, node, function: 0, grid: 0 });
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
            () => self.is_held.then_some(Unseen::Held),
        };
        let (api, grid) = (&recorder.api, self.graph.map_or(0, |_| kernel.gridId as u16));
        // A graph's kernels cannot be left out one by one.
        let is_watched = unseen.is_none() || (self.graph.is_some() && !self.is_held);
        let argument = if is_watched { self.table(recorder).map(|table| table.address) } else { Ok(0) };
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
        self.parts.push(Part { operation, node, function: kernel.function, grid });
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
        let (mut touched, mut is_full) = Default::default();
        if let Some(mut table) = self.table.take() {
            let _waiting = Waiting::for_kernel(self.first_symbol());
            (touched, is_full) = table.collect(&recorder.api, self.stream.key, self.graph.is_some())?;
            recorder
                .understands_tensor_maps
                .get_or_init(|| tensor_map::is_understood(&recorder.driver, table.address));
            recorder.state().contexts.entry(self.context).or_default().spare_tables.push(table);
        }
        let mut complete = |Part { mut operation, function, grid, .. }, site: Site, maps| {
            operation.site = Site { name: operation.site.name, ..site };
            if function != 0 && operation.unseen.is_none() {
                describe(recorder, &mut operation, touched.remove(&grid).unwrap_or_default(), maps);
                operation.unseen = is_full.then_some(Unseen::TableFull).or(operation.unseen);
            }
            operation
        };
        let stream = self.stream.key();
        let Some(graph) = self.graph else {
            let run = |part: Part| {
                // SAFETY: by this function's contract.
                let maps = passed.map(|passed| unsafe { recorder.tensor_maps(part.function, passed) });
                Message::Run {
                    stream,
                    operation: complete(part, site.clone(), maps.unwrap_or_default()),
                    current: None,
                }
            };
            return Ok(self.parts.into_iter().map(run).collect());
        };

        let outline = recorder.state().graphs.get(&graph).cloned();
        let outline =
            outline.unwrap_or_else(|| Arc::new(graph::Outline { is_nested: true, ..Default::default() }));
        let listed: Vec<_> = self.parts.iter().map(|part| (part.node, part.function)).collect();
        // SAFETY: the nodes are those of a launch whose call has not returned.
        let edges = unsafe { graph::edges(&recorder.driver, &listed) };
        let signatures = edges.as_ref().map(|edges| graph::signatures(&listed, edges)).unwrap_or_default();
        let in_turn = || (0..listed.len()).map(|node| node.checked_sub(1).into_iter().collect()).collect();
        let edges = edges.filter(|_| !outline.is_nested && listed.len() <= 1 << 16).unwrap_or_else(in_turn);
        let node = |((part, after), position): ((Part, Vec<usize>), usize)| {
            let captured = signatures
                .get(position)
                .and_then(|signature| outline.kernels.get(signature).cloned().flatten());
            let graph::Captured { site: captured_at, maps } = captured.unwrap_or_default();
            Node {
                operation: complete(
                    part,
                    captured_at.unwrap_or_else(|| Site { line: None, ..site.clone() }),
                    maps,
                ),
                after,
            }
        };
        let nodes = self.parts.into_iter().zip(edges).zip(0..).map(node).collect();
        // Its waits count from its start and its records from its end, which can hide a race but not invent one.
        let waits = outline.waits_for.iter().map(|event| Message::Wait { event: *event as u64, stream });
        let records = outline.records.iter().map(|event| Message::Record { event: *event as u64, stream });
        let to_host = outline.has_host_function.then_some(Message::HostSawStream { stream });
        Ok(waits
            .chain([Message::RunGraph { stream, line: site.line, nodes }])
            .chain(records)
            .chain(to_host)
            .collect())
    }
}

/// Gives a kernel its accesses: those that were seen, and those that the tensor maps among its arguments imply.
fn describe(
    recorder: &Recorder,
    operation: &mut Operation,
    Touched { accesses, loads }: Touched,
    mut unloaded: Vec<TensorMap>,
) {
    let loaded = || loads.iter().map(|load| load.as_ref().map(|(map, _)| map));
    let maps_from_elsewhere = loaded().filter(|map| map.is_none_or(|map| !unloaded.contains(map))).count();
    // cuBLAS passes spare maps of its inputs, so no map of a tensor that was loaded counts as an output.
    unloaded.retain(|map| !loaded().flatten().any(|input| input.address == map.address));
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
    let mut is_whole = maps_from_elsewhere == 0 && (wrote || !unloaded.is_empty());
    let reads = loads
        .iter()
        .map(|load| (Access::Read, load.as_ref().and_then(|(map, bounds)| map.extents(bounds.as_ref()))));
    for (access, extents) in reads.chain(unloaded.iter().map(|map| (Access::Write, map.extents(None)))) {
        is_whole &= extents.is_some();
        operation.accesses.extend(extents.into_iter().flatten().map(|extent| (access, extent)));
    }
    (operation.unseen, operation.is_estimate) = ((!is_whole).then_some(Unseen::TensorMap), true);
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
