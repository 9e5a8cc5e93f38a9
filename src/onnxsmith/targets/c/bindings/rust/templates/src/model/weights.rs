//! The weights in memory, aligned as the kernels want them.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;
use std::{fmt, slice};

use super::{Error, ErrorKind};

const LINE: usize = 64;

#[derive(Clone, Copy)]
#[repr(C, align(64))]
struct Aligned<Bytes: ?Sized>(Bytes);

/// The contents of `model.weights`. Clones share them, and so do the models that are made of them.
#[derive(Clone)]
pub struct Weights(Storage);

#[derive(Clone)]
enum Storage {
    #[cfg(feature = "embedded-weights")]
    Embedded(&'static [u8]),
    Heap { lines: Arc<Vec<Aligned<[u8; LINE]>>>, length: usize },
}

impl Weights {
    /// Those in the program itself.
    #[cfg(feature = "embedded-weights")]
    pub fn embedded() -> Self {
        static BYTES: &Aligned<[u8]> = &Aligned(*include_bytes!("../../model.weights"));
        Self(Storage::Embedded(&BYTES.0))
    }

    /// Reads the file. It is not mapped, since a write to it could then break a running model.
    pub fn from_file(path: impl AsRef<Path>) -> Result<Self, Error> {
        let path = path.as_ref();
        let read = |file: File| Self::read(&file, file.metadata()?.len());
        File::open(path).and_then(read).map_err(|cause| {
            fail!(ErrorKind::NoWeights, "cannot read {}: {cause}", path.display())
        })
    }

    /// Copies the bytes.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        Self::read(bytes, bytes.len() as u64).map_err(|cause| fail!(ErrorKind::NoMemory, "{cause}"))
    }

    fn read(mut source: impl Read, length: u64) -> io::Result<Self> {
        let length = usize::try_from(length).map_err(io::Error::other)?;
        let mut lines = Vec::new();
        lines.try_reserve_exact(length.div_ceil(LINE))?;
        lines.resize(length.div_ceil(LINE), Aligned([0; LINE]));
        // SAFETY: The lines have no padding, and hold at least `length` bytes.
        source.read_exact(unsafe { slice::from_raw_parts_mut(lines.as_mut_ptr().cast(), length) })?;
        Ok(Self(Storage::Heap { lines: Arc::new(lines), length }))
    }

    /// They stay in place for as long as any clone lives.
    pub(super) fn bytes(&self) -> &[u8] {
        match &self.0 {
            #[cfg(feature = "embedded-weights")]
            Storage::Embedded(bytes) => bytes,
            // SAFETY: As in `read`.
            Storage::Heap { lines, length } => unsafe {
                slice::from_raw_parts(lines.as_ptr().cast(), *length)
            },
        }
    }
}

impl fmt::Debug for Weights {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "Weights({} bytes)", self.bytes().len())
    }
}
