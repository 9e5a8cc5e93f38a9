//! Classifies a black image, a grey one and a white one, as a batch.

#[allow(dead_code, unused_imports)] // A program uses only some of it.
mod digits {
    include!(concat!(env!("OUT_DIR"), "/digits/src/model/mod.rs"));
}

use digits::{Error, Model, Tensor};

fn main() -> Result<(), Error> {
    let mut model = Model::new()?;
    let images = [0.0, 0.5, 1.0].map(|shade| [shade; 28 * 28]);
    let probabilities = model.forward(Tensor::new(images.as_flattened(), [3, 1, 28, 28])?)?;
    let [_, classes] = probabilities.shape();
    for row in probabilities.data().chunks(classes) {
        println!("{row:.5?}");
    }
    Ok(())
}
