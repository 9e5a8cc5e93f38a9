//! Uses the static crate of `summing` in tests/support/bindings.py.

#![forbid(unsafe_code)]

use summing::{Arena, Error, ErrorKind, Model, Tensor};

fn main() -> Result<(), Error> {
    assert_eq!((summing::INPUT_CODES_SCALE, summing::INPUT_CODES_ZERO_POINT), (0.5, -3));
    let mut arena = Arena::new();
    let mut model = Model::new(&mut arena)?;
    let x = Tensor::new(&[-1, 1], [2])?;
    assert_eq!(model.forward(x)?.data(), [3.0]);
    let error = model.forward(Tensor::new(&[1], [1])?).unwrap_err();
    assert_eq!(error.kind(), ErrorKind::BadShape);
    assert!(model.message().to_string_lossy().contains("input 'codes'"));
    assert_eq!(model.forward(x)?.data(), [6.0]);
    model.reset();
    assert_eq!(model.forward(x)?.data(), [3.0]);
    Ok(())
}
