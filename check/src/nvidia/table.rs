//! The table in device memory in which the patch notes what one launch touches.
//!
//! A *record* is one bit for each byte of a page, for one sort of access by one kernel. Records are handed out in
//! order, so that reading back and clearing cost what the launch touched, not what the table holds.
//!
//! | Part | What it has |
//! | --- | --- |
//! | Head, 16 bytes | How many records are in use, and whether one more was needed |
//! | Headers, 16 bytes each | A record's key, and how many of its words are full. A full page need not be read back |
//! | Directory, 16 bytes each | A hash table from key to record, with twice as many slots |
//! | Records, 2 KiB each | The bits. One of sort 3 has a tensor map instead |
//!
//! A key is the page in bits 0 to 45, the sort of access in 46 and 47, and the low bits of the grid's number above.
#![allow(unsafe_code)]

use rustc_hash::FxHashMap;

use super::sys::{self, Handle, Sanitizer};
use super::tensor_map::{Bounds, TensorMap};
use crate::bytes;
use crate::trace::{Access, Extent, PAGE};

const RECORD: usize = PAGE as usize / 8;
/// How many records one copy to the host takes. Copying that much costs about as much as starting a copy.
const BATCH: usize = 128;
const BUFFER: usize = BATCH * RECORD;

#[derive(Clone, Copy)]
pub struct Layout {
    records: usize,
}

impl Layout {
    pub fn new(mib: u32) -> Self {
        Self { records: ((mib as usize) << 20) / RECORD }
    }

    fn directory(self) -> usize {
        16 + 16 * self.records
    }

    fn first_record(self) -> usize {
        self.directory() + 32 * self.records
    }

    pub fn patch_source(self) -> String {
        let flags = [
            ("FLAG_READ", sys::FLAG_READ),
            ("FLAG_WRITE", sys::FLAG_WRITE),
            ("FLAG_PREFETCH", sys::FLAG_PREFETCH),
            ("FLAG_ATOMIC_WRITE_ONLY", sys::FLAG_ATOMIC_WRITE_ONLY),
        ];
        let places = [
            ("CAPACITY", self.records),
            ("SLOT_MASK", 2 * self.records - 1),
            ("DIRECTORY", self.directory()),
            ("RECORDS", self.first_record()),
        ];
        let names = places.into_iter().chain(flags.map(|(name, flag)| (name, flag as usize)));
        let code = [
            ("MARK", include_str!("patch/mark.ptx")),
            ("FIND", include_str!("patch/find.ptx")),
            ("WIDEN", include_str!("patch/widen.ptx")),
        ];
        let parts = code
            .map(|(name, code)| (name, code.to_owned()))
            .into_iter()
            .chain(names.map(|(name, value)| (name, value.to_string())));
        parts.fold(include_str!("patch/callbacks.ptx").to_owned(), |source, (name, part)| {
            source.replace(&format!("{{{name}}}"), &part)
        })
    }
}

/// What one kernel touched.
#[derive(Default)]
pub struct Touched {
    pub accesses: Vec<(Access, Extent)>,
    /// Each map that it loaded through, if that could be read, with the bounds of its loads if all were plain tiles.
    pub loads: Vec<Option<(TensorMap, Option<Bounds>)>>,
}

impl Touched {
    /// Ranges must come in order.
    fn add(&mut self, access: Access, extent: Extent) {
        match (self.accesses.last_mut(), &extent) {
            (Some((last, Extent::Range { start, len })), Extent::Range { start: next, len: more })
                if *last == access && *start + *len == *next =>
            {
                *len += more
            }
            _ => self.accesses.push((access, extent)),
        }
    }
}

pub struct Table {
    layout: Layout,
    pub address: u64,
    /// Pinned, and `BUFFER` bytes long.
    buffer: *mut u64,
}

// SAFETY: nobody else has its buffer.
unsafe impl Send for Table {}

impl Table {
    pub fn new(api: &Sanitizer, layout: Layout, context: Handle, stream: Handle) -> Result<Self, String> {
        let (mut table, size) = (
            Self { layout, address: 0, buffer: std::ptr::null_mut() },
            layout.first_record() + RECORD * layout.records,
        );
        // SAFETY: the context is live, and both outputs are fields.
        unsafe {
            api.check(
                (api.sanitizerAlloc)(context, &mut table.address, size),
                "allocate its table: lower --table-mib",
            )?;
            api.check(
                (api.sanitizerAllocHost)(context, &mut table.buffer, BUFFER),
                "allocate pinned memory",
            )?;
        }
        table.clear(api, 0, size, stream).map(|()| table)
    }

    fn clear(&self, api: &Sanitizer, offset: usize, len: usize, stream: Handle) -> Result<(), String> {
        // SAFETY: the callers' ranges are within the table.
        api.check(
            unsafe { (api.sanitizerMemset)(self.address + offset as u64, 0, len, stream) },
            "clear its table",
        )
    }

    fn read(&mut self, api: &Sanitizer, offset: usize, len: usize, stream: Handle) -> Result<&[u64], String> {
        let len = len.min(BUFFER);
        // SAFETY: the callers' ranges are within the table, the buffer has room, and the copy is done on return.
        unsafe {
            api.check(
                (api.sanitizerMemcpyDeviceToHost)(self.buffer, self.address + offset as u64, len, stream),
                "read its table",
            )?;
            Ok(std::slice::from_raw_parts(self.buffer, len / 8))
        }
    }

    /// Waits for the launch, and leaves the table empty. Returns what each grid of a graph touched, or all under 0, and whether the
    /// table was too small for that.
    pub fn collect(
        &mut self,
        api: &Sanitizer,
        stream: Handle,
        is_graph: bool,
    ) -> Result<(FxHashMap<u16, Touched>, bool), String> {
        let wait = || {
            // SAFETY: the stream is that of the launch, whose call has not returned yet.
            let status = unsafe { (api.sanitizerStreamSynchronize)(stream) };
            api.check(status, "wait for a kernel, which may have faulted")
        };
        wait()?;
        let layout = self.layout;
        let mut headers = self.read(api, 0, 8192, stream)?.to_vec();
        let (used, is_full) = ((headers[0] as u32 as usize).min(layout.records), headers[0] >> 32 != 0);
        while headers.len() < 2 + 2 * used {
            let more = self.read(api, 8 * headers.len(), 8 * (2 + 2 * used - headers.len()), stream)?;
            headers.extend_from_slice(more);
        }
        let headers = &headers[2..].as_chunks::<2>().0[..used];

        let (mut touched, mut found) = (FxHashMap::<u16, Touched>::default(), Vec::with_capacity(used));
        let grid_of = |key: u64| if is_graph { (key >> 48) as u16 } else { 0 };
        let page_of = |key: u64| key & ((1 << 46) - 1);
        for (batch, headers) in headers.chunks(BATCH).enumerate() {
            let is_partial = |[_, words]: &[u64; 2]| *words != PAGE / 64;
            let records = match headers.iter().rposition(is_partial) {
                Some(last) => {
                    self.read(api, layout.first_record() + batch * BUFFER, (last + 1) * RECORD, stream)?
                }
                None => &[],
            };
            for (index, header @ &[key, _]) in headers.iter().enumerate() {
                let record = || &records[index * RECORD / 8..][..RECORD / 8];
                match key >> 46 & 3 {
                    3 => touched.entry(grid_of(key)).or_default().loads.push(tensor_load(record())),
                    _ if is_partial(header) => found.push((key, bytes::describe(page_of(key), record()))),
                    _ => found.push((key, Extent::Range { start: page_of(key) * PAGE, len: PAGE })),
                }
            }
        }
        found.sort_unstable_by_key(|(key, _)| *key);
        for (key, extent) in found {
            let access = [Access::Read, Access::Atomic, Access::Write][(key >> 46 & 3).min(2) as usize];
            touched.entry(grid_of(key)).or_default().add(access, extent);
        }
        if used > 0 {
            // The headers, the directory and the records in use lie side by side.
            self.clear(api, 0, layout.first_record() + used * RECORD, stream).and_then(|()| wait())?;
        }
        Ok((touched, is_full))
    }
}

fn tensor_load(record: &[u64]) -> Option<(TensorMap, Option<Bounds>)> {
    let bounds = std::array::from_fn(|axis| {
        let (up, down) = (record[8 + axis] as u32, (record[8 + axis] >> 32) as u32);
        ((!down ^ 1 << 31) as i32, (up ^ 1 << 31) as i32)
    });
    Some((TensorMap::decode(record.first_chunk()?)?, (record[13] == 0).then_some(bounds)))
}
