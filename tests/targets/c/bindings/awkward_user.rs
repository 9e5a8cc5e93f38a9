//! Uses the crate of `awkward` in tests/support/bindings.py, and prints its labels.

#![forbid(unsafe_code)]

use awkward::{DynTensor, Error, ErrorKind, LABEL_LABELS, Model, Tensor, TensorBuf, Weights};

const X: [f32; 6] = [0.0, 1.0, 2.0, 5.0, 4.0, 3.0];

fn call(model: &mut Model, ids: &[i64], items: &[DynTensor<f32>]) -> Result<TensorBuf<f32, 2>, Error> {
    let (x, bits) = (Tensor::new(&X, [2, 3])?, Tensor::new(&[0, 0], [2])?);
    let outputs = model.forward(x, ids.into(), Tensor::scalar(&true), bits, None, items)?;
    assert_eq!(outputs.label.data(), [2, 0]);
    assert_eq!(Tensor::<f32, 2>::try_from(outputs.squeezed)?[[1, 0]], 5.0);
    assert_eq!((outputs.same, outputs.more.len()), (None, items.len() + 1));
    Ok(outputs.self_.to_buf())
}

fn refused<T: std::fmt::Debug>(result: Result<T, Error>, kind: ErrorKind, words: &str) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    assert!(error.to_string().contains(words), "{error}");
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let mut model = Model::new()?;
    let first = call(&mut model, &[0, 1], &[])?;
    refused(call(&mut model, &[0, 5], &[]), ErrorKind::BadIndex, "Gather");
    refused(call(&mut model, &[0], &[]), ErrorKind::BadShape, "has size 1");
    let wide = DynTensor::new(&X, &[2, 3])?;
    refused(call(&mut model, &[0, 1], &[wide]), ErrorKind::BadShape, "element 0");
    refused(Tensor::new(&X, [2, 2]), ErrorKind::BadShape, "6 elements");
    refused(Tensor::<f32, 3>::new(&[], [usize::MAX, 2, 0]), ErrorKind::BadShape, "0 elements");
    assert_eq!(call(&mut model, &[0, 1], &[])?, first);

    // The weights' owner is gone before the model runs, on another thread.
    let mut other = Model::with_weights(&Weights::from_file("model.weights")?, 2)?;
    let again = std::thread::spawn(move || call(&mut other, &[0, 1], &[])).join();
    assert_eq!(again.expect("no panic")?, first);

    let mut bytes = std::fs::read("model.weights")?;
    bytes[0] ^= 1;
    let damaged = Weights::from_bytes(&bytes)?;
    refused(Model::with_weights(&damaged, 1), ErrorKind::DamagedWeights, "damaged");
    refused(Model::with_weights(&Weights::from_bytes(&[])?, 1), ErrorKind::DamagedWeights, "short");
    refused(Model::with_weights(&Weights::embedded(), 0), ErrorKind::BadArgument, "thread");
    refused(Weights::from_file("absent"), ErrorKind::NoWeights, "absent");
    print!("{}", LABEL_LABELS.join("\0"));
    Ok(())
}
