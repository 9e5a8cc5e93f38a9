//! Borrowed tensors, whose rank is part of their type.

use core::ops::Index;

use super::{Error, ErrorKind};

/// A dense, row-major view of `RANK` axes. Element types that Rust lacks, such as float16, are
/// unsigned integers that hold the bits.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Tensor<'a, T, const RANK: usize> {
    // The C code relies on the shape's product being the length.
    pub(super) data: &'a [T],
    pub(super) shape: [usize; RANK],
}

impl<'a, T, const RANK: usize> Tensor<'a, T, RANK> {
    /// Fails unless `data` has as many elements as `shape` asks for.
    pub fn new(data: &'a [T], shape: [usize; RANK]) -> Result<Self, Error> {
        check_count(data.len(), &shape)?;
        Ok(Self { data, shape })
    }

    /// The elements. The last axis varies fastest.
    pub fn data(&self) -> &'a [T] {
        self.data
    }

    /// The size of each axis.
    pub fn shape(&self) -> [usize; RANK] {
        self.shape
    }
}

impl<'a, T> Tensor<'a, T, 0> {
    /// One element, with no axes.
    pub fn scalar(element: &'a T) -> Self {
        Self { data: core::slice::from_ref(element), shape: [] }
    }
}

impl<'a, T> From<&'a [T]> for Tensor<'a, T, 1> {
    fn from(data: &'a [T]) -> Self {
        Self { data, shape: [data.len()] }
    }
}

impl<T, const RANK: usize> Index<[usize; RANK]> for Tensor<'_, T, RANK> {
    type Output = T;

    fn index(&self, place: [usize; RANK]) -> &T {
        let offset = place.iter().zip(self.shape).fold(0, |offset, (&index, size)| {
            assert!(index < size, "{place:?} is outside a tensor of shape {:?}", self.shape);
            offset * size + index
        });
        &self.data[offset]
    }
}

pub(super) fn check_count(count: usize, shape: &[usize]) -> Result<(), Error> {
    // Even beside a size of 0, the others must stay within what C counts in.
    let product = shape.iter().try_fold(1_isize, |product, &size| {
        product.checked_mul(size.max(1).try_into().ok()?)
    });
    match product {
        Some(_) if count == shape.iter().product() => Ok(()),
        _ => Err(fail!(ErrorKind::BadShape, "{count} elements do not make a tensor of {shape:?}")),
    }
}
