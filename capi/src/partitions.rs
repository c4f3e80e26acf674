//! Partitions of a device.
#![allow(unsafe_code)]

use onestream::{Partition, Stream};

use crate::devices::{Backend, resolve};
use crate::status::{Out, export, not_null, put};

export! {
    fn onestream_partition_create(backend: Backend, device: i32, sms: usize, partition: Out<Box<Partition>>) {
        not_null!(partition);
        put(partition, Box::new(onestream::partition(resolve(backend, device)?.name(), sms)?))
    }

    fn onestream_partition_release(partition: Option<Box<Partition>>) {
        not_null!(partition);
        drop(partition);
        Ok(())
    }

    fn onestream_partition_sms(partition: Option<&Partition>, sms: Out<usize>) {
        not_null!(partition, sms);
        put(sms, partition.sms())
    }

    fn onestream_partition_stream(partition: Option<&Partition>, priority: i32, stream: Out<Box<Stream>>) {
        not_null!(partition, stream);
        put(stream, Box::new(partition.builder().priority(priority).build()?))
    }
}
