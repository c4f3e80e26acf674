//! The layouts by which separately built copies of one ABI number meet, pinned at compile time.
//!
//! A failure here means that the ABI number would have to change. Append to a table instead.

use std::mem::offset_of;

use super::election::Export;
use super::handles::{DeviceRef, SentStream};
use super::seam::EngineTable;
use super::tables::{BackendTable, DriversTable, FrameworkTable};
use super::wire::{Boxed, Epoch, Wire};
use super::{Holding, Label, Left, Traits};
use crate::backend::{
    Adopted, Description, Direction, HostWork, MemoryInfo, MemoryKind, PriorityRange, RawEvent, RawStream,
};
use crate::engine::streams::StreamInfo;
use crate::error::Error;

/// A table is its size in bytes, then one function pointer for each entry, in this order.
macro_rules! entries {
    ($table:ty: $($entry:ident)*) => {
        const _: () = {
            let mut offset = 0;
            $(offset += size_of::<usize>(); assert!(offset_of!($table, $entry) == offset);)*
        };
    };
}

/// The size of a type and the offsets of its fields, where a pointer has 8 bytes.
macro_rules! fields {
    ($($type:ty = $size:literal $({ $($field:ident: $offset:literal),* })?;)*) => {
        #[cfg(target_pointer_width = "64")]
        const _: () = {$(
            assert!(size_of::<$type>() == $size);
            $($(assert!(offset_of!($type, $field) == $offset);)*)?
        )*};
    };
}

entries!(EngineTable: open offer load_plugin plugin_error added_backend new_stream adopt default_stream
    make_immortal release_spares device_handle current_id refuse_read set_for_thread set_for_process enter
    leave leave_labelled innermost new_frame resume suspend drop_frame attach attach_pytorch detach holding
    add_drivers add_log watch_current new_inheriting_frame sent_owner warn current_device set_device while_current
    device_name memory_info min_chunk_size priority_range check_device_wait synchronize_device
    vacant query synchronize is_capturing enqueue wait_stream wait_event new_event record
    query_event synchronize_event elapsed_ms event_handle event_device wait_for_stream wait_for_event
    poll_wait observe_wait block_on_wait allocate claim copy fill launch_on enqueue_on begin_capture
    end_capture launch_graph copy_frame has_choice set_unused note_pytorch_stream borrow_event
    name_stream stream_name new_partition new_partition_stream export_event import_event new_late_frame finish_cpu_work end_process
    new_blocking_stream enter_with_waits order_frame frame_has_streams order_after move_followers recall_followers hold begin_parallel
    new_branch join_branches begin_request requests_in_progress prepare_capture join_capture request_has_task);
entries!(BackendTable: describe current_device switch_device restore_device device_is_started device_name
    memory_info min_chunk_size priority_range synchronize_device create_stream adopt_stream destroy_stream
    query_stream synchronize_stream wait_event enqueue work_mark take_failure create_event destroy_event
    record_event query_event synchronize_event synchronize_event_for elapsed_ms allocate free copy fill
    is_capturing capture_id begin_capture end_capture launch_graph destroy_graph current_partition
    create_partition_stream name_stream default_handle create_partition export_event import_event capture_external
    run_when_graph_is_gone);
entries!(FrameworkTable: traits current owner set enter);
entries!(DriversTable: has open inspect_plugin start_plugin);

fields! {
    Export = 56 { abi: 0, table: 8, this: 16, release: 24 };
    Boxed = 16 { data: 0, release: 8 };
    SentStream = 112 { record: 0, retain: 16, backend: 24, info: 56 };
    StreamInfo = 56 { id: 0, raw: 8, thread: 40, priority: 48, flags_known: 52, blocking: 53 };
    RawStream = 32 { device: 0, handle: 8, context: 16, state: 24 };
    RawEvent = 32 { device: 0, handle: 8, context: 16, state: 24 };
    Adopted = 40 { stream: 0, priority: 32, per_thread: 36 };
    MemoryInfo = 16 { total: 0, free: 8 };
    PriorityRange = 8 { least: 0, greatest: 4 };
    <Label as Wire>::C = 16;
    Traits = 8 { rank: 0, process_wide: 4, holds_reference: 5 };
    Epoch = 16;
    MemoryKind = 4;
    Direction = 4;
    Left = 4;
    <String as Wire>::C = 32;
    <DeviceRef as Wire>::C = 48;
    <Description as Wire>::C = 48;
    <Holding as Wire>::C = 56;
    <HostWork as Wire>::C = 24;
    <Error as Wire>::C = 200;
}

const _: () = {
    assert!(MemoryKind::Device as u32 == 0 && MemoryKind::Host as u32 == 1);
    assert!(
        Direction::ToDevice as u32 == 0 && Direction::ToHost as u32 == 1 && Direction::OnDevice as u32 == 2
    );
    assert!(Left::InOrder as u32 == 0 && Left::OutOfOrder as u32 == 1 && Left::NotFound as u32 == 2);
};
