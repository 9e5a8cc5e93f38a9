//! Conversions to and from the arrays of `ndarray`.

/// Defines the traits `AsTensor` and `AsNdarray` in the calling module, for whichever version of
/// `ndarray` the calling crate depends on. Neither copies.
///
/// ```ignore
/// model::ndarray_traits!();
///
/// let image = ndarray::Array4::<f32>::zeros((1, 3, 224, 224));
/// let scores: ndarray::ArrayView2<f32> = model.forward(image.as_tensor()?)?.as_ndarray();
/// ```
#[macro_export]
macro_rules! ndarray_traits {
    () => {
        /// Views an array as a model's input.
        pub trait AsTensor<T, const RANK: usize> {
            /// Fails unless the array is row-major, as `as_standard_layout` makes it.
            fn as_tensor(
                &self,
            ) -> ::core::result::Result<$crate::Tensor<'_, T, RANK>, $crate::Error>;
        }

        impl<T, S, const RANK: usize> AsTensor<T, RANK>
            for ::ndarray::ArrayBase<S, ::ndarray::Dim<[usize; RANK]>>
        where
            S: ::ndarray::Data<Elem = T>,
            ::ndarray::Dim<[usize; RANK]>: ::ndarray::Dimension,
        {
            fn as_tensor(
                &self,
            ) -> ::core::result::Result<$crate::Tensor<'_, T, RANK>, $crate::Error> {
                let data = self.as_slice().ok_or($crate::Error::new(
                    $crate::ErrorKind::BadShape,
                    "the array is not row-major: call as_standard_layout on it",
                ))?;
                $crate::Tensor::new(data, ::core::array::from_fn(|axis| self.shape()[axis]))
            }
        }

        /// Views a model's output as an array.
        pub trait AsNdarray<'a, T, D> {
            /// The same elements, with the same shape.
            fn as_ndarray(&self) -> ::ndarray::ArrayView<'a, T, D>;
        }

        impl<'a, T, const RANK: usize> AsNdarray<'a, T, ::ndarray::Dim<[usize; RANK]>>
            for $crate::Tensor<'a, T, RANK>
        where
            ::ndarray::Dim<[usize; RANK]>: ::ndarray::Dimension,
        {
            fn as_ndarray(&self) -> ::ndarray::ArrayView<'a, T, ::ndarray::Dim<[usize; RANK]>> {
                ::ndarray::ArrayView::from_shape(::ndarray::IxDyn(&self.shape()), self.data())
                    .and_then(|view| view.into_dimensionality())
                    .expect("a tensor's shape fits its elements")
            }
        }
    };
}
