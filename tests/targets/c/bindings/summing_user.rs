//! Uses the static crate of `summing` in tests/support/bindings.py.

#![forbid(unsafe_code)]

use summing::{Arena, Error, ErrorKind, Model, Tensor};

fn main() -> Result<(), Error> {
    let mut arena = Arena::new();
    let mut model = Model::new(&mut arena)?;
    let x = Tensor::new(&[1.0, 2.0], [2])?;
    assert_eq!(model.forward(x)?.data(), [3.0]);
    let error = model.forward(Tensor::new(&[1.0], [1])?).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadShape);
    assert!(model.message().to_string_lossy().contains("input 'x'"));
    assert_eq!(model.forward(x)?.data(), [6.0]);
    model.reset();
    assert_eq!(model.forward(x)?.data(), [3.0]);
    Ok(())
}
