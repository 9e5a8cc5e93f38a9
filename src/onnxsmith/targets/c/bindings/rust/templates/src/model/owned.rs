//! The tensors that need a heap.

use super::tensor::check_count;
use super::{Error, ErrorKind, Tensor};

/// A tensor that owns its elements. An output that is to outlive the next call must become one.
#[derive(Clone, Debug, PartialEq)]
pub struct TensorBuf<T, const RANK: usize> {
    data: Vec<T>,
    shape: [usize; RANK],
}

impl<T, const RANK: usize> TensorBuf<T, RANK> {
    /// Fails unless `data` has as many elements as `shape` asks for.
    pub fn new(data: Vec<T>, shape: [usize; RANK]) -> Result<Self, Error> {
        check_count(data.len(), &shape)?;
        Ok(Self { data, shape })
    }

    /// Borrows it, to read it or to pass it to the model.
    pub fn view(&self) -> Tensor<'_, T, RANK> {
        Tensor { data: &self.data, shape: self.shape }
    }

    /// The elements, in row-major order.
    pub fn into_vec(self) -> Vec<T> {
        self.data
    }
}

impl<T: Clone, const RANK: usize> Tensor<'_, T, RANK> {
    /// A copy that borrows nothing.
    pub fn to_buf(&self) -> TensorBuf<T, RANK> {
        TensorBuf { data: self.data.to_vec(), shape: self.shape }
    }
}

/// A view whose rank is not part of its type: an element of a sequence, or an output whose rank
/// varies. It converts from and to a [`Tensor`].
#[derive(Clone, Debug, PartialEq)]
pub struct DynTensor<'a, T> {
    pub(super) data: &'a [T],
    pub(super) shape: Vec<usize>,
}

impl<'a, T> DynTensor<'a, T> {
    /// Fails unless `data` has as many elements as `shape` asks for.
    pub fn new(data: &'a [T], shape: &[usize]) -> Result<Self, Error> {
        check_count(data.len(), shape)?;
        Ok(Self { data, shape: shape.to_vec() })
    }

    /// The elements. The last axis varies fastest.
    pub fn data(&self) -> &'a [T] {
        self.data
    }

    /// The size of each axis.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }
}

impl<'a, T, const RANK: usize> From<Tensor<'a, T, RANK>> for DynTensor<'a, T> {
    fn from(tensor: Tensor<'a, T, RANK>) -> Self {
        Self { data: tensor.data, shape: tensor.shape.to_vec() }
    }
}

impl<'a, T, const RANK: usize> TryFrom<DynTensor<'a, T>> for Tensor<'a, T, RANK> {
    type Error = Error;

    fn try_from(DynTensor { data, shape }: DynTensor<'a, T>) -> Result<Self, Error> {
        match shape.try_into() {
            Ok(shape) => Ok(Self { data, shape }),
            Err(shape) => Err(fail!(ErrorKind::BadShape, "{shape:?} does not have {RANK} axes")),
        }
    }
}
