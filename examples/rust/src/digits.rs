//! A safe wrapper for `digits/model.h`. bindgen can write the declarations too.

use std::ffi::{c_char, c_int, CStr, CString};
use std::ptr::{null, null_mut};

pub const SIDE: usize = 28;
pub const CLASSES: usize = 10;

#[repr(C)]
struct Context([u8; 0]);

#[repr(C)]
struct Tensor<const RANK: usize> {
    data: *const f32,
    shape: [i64; RANK],
}

#[repr(C)]
struct Inputs {
    image: Tensor<4>,
}

#[repr(C)]
struct Outputs {
    probabilities: Tensor<2>,
}

extern "C" {
    fn digits_create(context: *mut *mut Context, weights: *const c_char, threads: c_int) -> c_int;
    fn digits_destroy(context: *mut Context);
    fn digits_run(context: *mut Context, inputs: *const Inputs, outputs: *mut Outputs) -> c_int;
    fn digits_message(context: *const Context) -> *const c_char;
    fn digits_status_text(status: c_int) -> *const c_char;
}

pub struct Model(*mut Context);

impl Model {
    pub fn new(weights: &str, threads: u8) -> Result<Self, String> {
        let path = CString::new(weights).map_err(|error| error.to_string())?;
        let mut context = null_mut();
        match unsafe { digits_create(&mut context, path.as_ptr(), threads.into()) } {
            0 => Ok(Self(context)),
            status => Err(unsafe { text(digits_status_text(status)) }),
        }
    }

    /// The result borrows the model, since the next run overwrites it.
    pub fn run(&mut self, images: &[[f32; SIDE * SIDE]]) -> Result<&[[f32; CLASSES]], String> {
        let shape = [images.len(), 1, SIDE, SIDE].map(|size| size as i64);
        let inputs = Inputs { image: Tensor { data: images.as_ptr().cast(), shape } };
        let mut outputs = Outputs { probabilities: Tensor { data: null(), shape: [0; 2] } };
        if unsafe { digits_run(self.0, &inputs, &mut outputs) } != 0 {
            return Err(unsafe { text(digits_message(self.0)) });
        }
        let Tensor { data, shape: [rows, _] } = outputs.probabilities;
        Ok(unsafe { std::slice::from_raw_parts(data.cast(), rows as usize) })
    }
}

impl Drop for Model {
    fn drop(&mut self) {
        unsafe { digits_destroy(self.0) }
    }
}

unsafe fn text(pointer: *const c_char) -> String {
    CStr::from_ptr(pointer).to_string_lossy().into_owned()
}
