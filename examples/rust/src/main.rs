//! Classifies a black image, a grey one and a white one, as a batch.

mod digits;

use digits::{Model, SIDE};

fn main() -> Result<(), String> {
    let mut model = Model::new("digits/model.weights", 2)?;
    let images = [0.0, 0.5, 1.0].map(|shade| [shade; SIDE * SIDE]);
    for probabilities in model.run(&images)? {
        println!("{probabilities:.5?}");
    }
    Ok(())
}
