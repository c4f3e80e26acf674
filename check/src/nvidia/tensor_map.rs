//! Tensor maps, through which the matmuls and convolutions of Hopper and later GPUs move their data.
//!
//! NVIDIA's library reports a load through a map, but never a store. So a map among a kernel's arguments that no
//! load has used is taken to be an output. A map's layout is not published: it was found by encoding known
//! tensors, and [`is_understood`] repeats that on the driver at hand.
#![allow(unsafe_code)]

use super::sys::{self, Driver};
use crate::trace::Extent;

/// A map is 128 bytes, of which the first half describes the tensor.
pub const BYTES: usize = 128;
const MOST_EXTENTS: u64 = 1 << 16;

#[derive(Clone, Debug, PartialEq)]
struct Axis {
    len: u64,
    /// In bytes.
    stride: u64,
    /// How many elements one load spans.
    tile: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct TensorMap {
    pub address: u64,
    /// The innermost comes first, and is contiguous.
    axes: Vec<Axis>,
}

/// The least and the greatest coordinate at which a tile was loaded, for each axis.
pub type Bounds = [(i32, i32); 5];

impl TensorMap {
    /// `None` unless it looks like a map in every respect, since most arguments are something else.
    pub fn decode(words: &[u64; 8]) -> Option<Self> {
        let half = |index: usize| words[index / 2] >> (index % 2 * 32) & 0xFFFF_FFFF;
        let byte = |index: usize| words[index / 8] >> (index % 8 * 8) & 0xFF;
        let (address, flags) = (words[0], half(2));
        let (rank, is_interleaved) = ((flags >> 4 & 7) as usize + 1, flags >> 11 & 3 != 0);
        let element = *[1, 2, 4, 4, 8, 8, 2, 4, 4, 8, 2].get((flags >> 7 & 15) as usize)?;
        if address == 0 || !address.is_multiple_of(16) || rank > 5 || is_interleaved {
            return None;
        }
        let stride = |axis: usize| (half(2 + axis) | (half(7) >> (4 * (axis - 1)) & 15) << 32) << 4;
        let axis = |axis| Axis {
            len: half(8 + axis) + 1,
            stride: if axis == 0 { element } else { stride(axis) },
            tile: byte(55 + axis) + 1,
        };
        let axes: Vec<_> = (0..rank).map(axis).collect();
        let is_plausible =
            (axes[0].tile * element).is_multiple_of(16) && (rank..5).all(|unused| half(8 + unused) == 0);
        is_plausible.then_some(Self { address, axes })
    }

    /// All that look like maps in a kernel's argument. They are aligned within all of the launch's arguments.
    pub fn find_in(argument: &[u8]) -> impl Iterator<Item = Self> {
        argument.windows(BYTES).step_by(16).filter_map(|window| {
            let words = window.as_chunks().0;
            Self::decode(&std::array::from_fn(|index| u64::from_le_bytes(words[index])))
        })
    }

    /// The address after its last byte.
    pub fn end(&self) -> u64 {
        let last = self.axes.iter().map(|axis| (axis.len - 1).saturating_mul(axis.stride));
        last.fold(self.address.saturating_add(self.axes[0].stride), u64::saturating_add)
    }

    /// The box around the tiles at `bounds`, or without them the whole tensor. `None` if it is in too many pieces.
    pub fn extents(&self, bounds: Option<&Bounds>) -> Option<Vec<Extent>> {
        let (mut start, mut steps) = (self.address, Vec::new());
        for (index, axis) in self.axes.iter().enumerate() {
            let clamp = |coordinate: i64| coordinate.clamp(0, axis.len as i64) as u64;
            let edges = |bounds: &Bounds| {
                (clamp(bounds[index].0.into()), clamp(i64::from(bounds[index].1) + axis.tile as i64))
            };
            let (from, to) = bounds.map_or((0, axis.len), edges);
            if from >= to {
                return Some(Vec::new());
            }
            start = start.saturating_add(from.saturating_mul(axis.stride));
            steps.extend((to - from > 1 && axis.stride > 0).then_some((axis.stride, to - from)));
        }
        // Axes that continue the ones inside them make one longer row.
        steps.sort_unstable();
        let (mut len, mut apart) = (self.axes[0].stride, Vec::new());
        for (stride, count) in steps {
            if stride <= len && apart.is_empty() {
                len = len.saturating_add(stride.saturating_mul(count - 1))
            } else {
                apart.push((stride, count))
            }
        }
        let Some((&(pitch, count), outer)) = apart.split_first() else {
            return Some(vec![Extent::Range { start, len }]);
        };
        outer.iter().try_fold(1_u64, |pieces, (_, count)| {
            pieces.checked_mul(*count).filter(|pieces| *pieces <= MOST_EXTENTS)
        })?;
        let spread = |starts: Vec<u64>, &(stride, count): &(u64, u64)| {
            starts
                .iter()
                .flat_map(|start| (0..count).map(move |step| start.saturating_add(step * stride)))
                .collect()
        };
        Some(
            outer
                .iter()
                .fold(vec![start], spread)
                .into_iter()
                .map(|start| Extent::Rows { start, len, pitch, count })
                .collect(),
        )
    }
}

/// Whether a map that this driver encodes comes out as it went in. `address` must be device memory.
pub fn is_understood(driver: &Driver, address: u64) -> bool {
    #[repr(align(128))]
    struct Aligned([u64; 16]);
    let (lens, strides, tiles, mut map) =
        ([273, 34, 7], [0x4440, 0x55_0000_0000], [32, 19, 3], Aligned([0; 16]));
    // SAFETY: the arrays have as many elements as the rank asks for, and nothing is read at `address`.
    let status = unsafe {
        let (lens, strides, tiles, steps) = (lens.as_ptr(), strides.as_ptr(), tiles.as_ptr(), [1; 3]);
        (driver.cuTensorMapEncodeTiled)(
            map.0.as_mut_ptr(),
            sys::FLOAT16,
            3,
            address,
            lens,
            strides,
            tiles,
            steps.as_ptr(),
            0,
            0,
            0,
            0,
        )
    };
    let axes = (0..3).map(|axis| Axis {
        len: lens[axis],
        stride: [2, strides[0], strides[1]][axis],
        tile: tiles[axis].into(),
    });
    status == 0
        && map.0.first_chunk().and_then(TensorMap::decode)
            == Some(TensorMap { address, axes: axes.collect() })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What cuBLAS gave its kernel on an H100 for 768 rows of 1,280 halves.
    const MATRIX: [u64; 8] =
        [0x7f6f_c7c0_0000, 0xa0_0004_6322, 1 << 60, 0, 0x2ff_0000_04ff, 0, 0x3f << 56, 0x3f];

    #[test]
    fn a_whole_matrix_is_one_range_and_some_tiles_are_rows() {
        let (map, start) = (TensorMap::decode(&MATRIX).unwrap(), MATRIX[0]);
        assert_eq!(map.extents(None).unwrap(), [Extent::Range { start, len: 768 * 2560 }]);
        assert_eq!(map.end(), start + 768 * 2560);
        let tiles = map.extents(Some(&[(64, 128), (-10, 0), (0, 0), (0, 0), (0, 0)])).unwrap();
        assert_eq!(tiles, [Extent::Rows { start: start + 128, len: 256, pitch: 2560, count: 64 }]);
    }

    #[test]
    fn a_pointer_with_sizes_is_no_map() {
        assert_eq!(TensorMap::decode(&[MATRIX[0], 1024, 1, 0, 0, 0, 0, 0]), None);
        assert_eq!(TensorMap::find_in(&[0; 256]).count(), 0);
    }
}
